"""Make private copies of a user's torch model, which tracing and running may then change."""

from __future__ import annotations

import copy
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from pytest_tvmir.core.foreign_errors import Attempt


def private_module(model: Callable[..., Any], share_parameters: bool = False) -> nn.Module:
    """A copy of a module, or a module around a callable with copies of the state that it uses.

    Tracing does not write to parameters, so a copy for that can share them.
    """
    if isinstance(model, nn.Module):
        return _copy({"model": model}, share_parameters)["model"]
    held = _copy(_state(model), share_parameters)
    forward = _as_function(_rebound(model, held))
    # A class of its own, so that tracers see the callable's parameter names.
    module = type("Function", (nn.Module,), {"forward": staticmethod(forward)})()
    for name, value in held.items():
        if isinstance(value, nn.Module | nn.Parameter):
            setattr(module, f"{name}_" if hasattr(module, name) else name, value)
    return module


def _as_function(model: Callable[..., Any]) -> Callable[..., Any]:
    """fx refuses builtins, partials and methods."""
    if inspect.isfunction(model):
        return model

    def forward(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    forward.__wrapped__ = model  # type: ignore[attr-defined]
    return forward


def _state(function: Callable[..., Any]) -> dict[str, Any]:
    """The modules and tensors that a callable refers to by name."""
    if inspect.ismethod(function) and isinstance(function.__self__, nn.Module):
        return {"self": function.__self__}
    if not inspect.isfunction(function):
        return {}
    names = inspect.getclosurevars(function)
    visible = {**names.globals, **names.nonlocals}
    return {
        k: visible[k] for k in sorted(visible) if isinstance(visible[k], nn.Module | torch.Tensor)
    }


def _rebound(function: Any, held: dict[str, Any]) -> Callable[..., Any]:
    """The same code over the copies."""
    if not held:
        return function
    if inspect.ismethod(function):
        return types.MethodType(function.__func__, held["self"])
    enclosed = function.__code__.co_freevars
    cells = [
        types.CellType(held[name]) if name in held else cell
        for name, cell in zip(enclosed, function.__closure__ or (), strict=True)
    ]
    replaced = {name: value for name, value in held.items() if name not in enclosed}
    scope = {**function.__globals__, **replaced} if replaced else function.__globals__
    rebound = types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, tuple(cells)
    )
    rebound.__kwdefaults__ = function.__kwdefaults__
    rebound.__dict__.update(function.__dict__)
    return rebound


def _copy(state: dict[str, Any], share_parameters: bool) -> dict[str, Any]:
    modules = [
        m for value in state.values() if isinstance(value, nn.Module) for m in value.modules()
    ]
    shared = {}
    if share_parameters:
        shared = {id(p): p for module in modules for p in module.parameters(recurse=False)}
    with Attempt():
        return copy.deepcopy(state, dict(shared))
    return copy.deepcopy(state, shared | _uncopyable(state, modules))


def _uncopyable(state: dict[str, Any], modules: list[nn.Module]) -> dict[int, Any]:
    """Locks, files, and tensors computed from parameters, as weight_norm leaves."""
    memo = {id(module): module for module in modules}
    found = {}
    for attributes in (state, *map(vars, modules)):
        for name, value in attributes.items():
            with Attempt() as attempt:
                copy.deepcopy(None if name == "_parameters" else value, dict(memo))
            if attempt.error:
                found[id(value)] = value
    return found
