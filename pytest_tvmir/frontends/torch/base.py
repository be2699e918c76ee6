"""What the frontends that start from PyTorch share. They work on private copies of the model."""

from __future__ import annotations

import copy
import inspect
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import TINY_TENSOR, Frontend
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.open_results import SettlingOpenResults, why_unspecified
from pytest_tvmir.tensors.effects import has_the_same_bits

_NAN_TESTS = {"isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num"}


class TorchFrontend(Frontend):
    """`model` is the user's own, and is never traced or run: copies are."""

    framework = "PyTorch"
    framework_version = "torch " + ".".join(torch.__version__.split(".")[:2])
    has_effects = True
    has_open_results = True

    @property
    def checks_its_inputs(self) -> bool:
        return True

    def prepare(self, share_parameters: bool = True) -> tuple[nn.Module, FlatCall]:
        """Check the model against all its inputs, and give a copy of it and a call to trace."""
        model = self.model
        if isinstance(model, type):
            raise SourceError(f"the model is the class {model.__name__}; pass an instance of it")
        if not callable(model):
            raise SourceError(
                f"the {self.name} frontend cannot take a {type(model).__name__} as the model; "
                "pass an nn.Module or a callable, and then its inputs"
            )
        with failing_as(SourceError, "the model cannot be copied"):
            module = private_module(model, share_parameters)
        first, *others = (FlatCall(sample, module.forward) for sample in self.samples)
        any_size = self.case.dynamic_shapes is not None
        for index, other in enumerate(others):
            first.require_same_form(other, f"more_inputs[{index}]", any_size)
        return module, first

    def graph_module(self) -> Any:
        """Return the captured fx module, where the frontend has one."""
        return None

    def constants(self) -> Iterator[float]:
        if (module := self.graph_module()) is None:
            return
        for owner in module.modules():
            if isinstance(owner, torch.fx.GraphModule):
                yield from _constants_of(owner.graph)
            else:
                settings = [value for name, value in vars(owner).items() if name[0] != "_"]
                yield from _numbers_in(settings)
        for tensor in self.own_tensors():
            if isinstance(tensor, torch.Tensor) and tensor.numel() <= TINY_TENSOR:
                yield from filter(math.isfinite, values.numpy_view(tensor).real.astype(float).flat)

    def own_tensors(self) -> Iterable[Any]:
        """Give the weights, and the tensors that the model makes of literals."""
        return self.graph_module().state_dict().values()

    def arguments(self, sample: Sample) -> list[Any]:
        return [values.numpy_view(tensor) for tensor in FlatCall(sample).tensors]

    def made_inputs(self) -> list[Sample]:
        return self.samples[:1]  # A torch model has no signature, and may take nothing.

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model), Sample(inputs, keywords))

    def run_in_float64(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model).double(), Sample(inputs, keywords))

    def run_with_choice(self, choice: int, sample: Sample) -> Any:
        module = private_module(self.model)
        copies = _copied(sample)
        with SettlingOpenResults(choice):
            return _called(module, copies)

    def run_twice(self, sample: Sample) -> tuple[Any, list[str]]:
        module = private_module(self.model)
        before = values.weights_of(private_module(self.model, share_parameters=True))
        _called(module, _copied(sample))
        outputs = _called(module, _copied(sample))
        after = values.weights_of(module)
        names = sorted(after.keys() & before.keys())
        return outputs, [name for name in names if not has_the_same_bits(after[name], before[name])]

    def why_unspecified(self) -> Reason | None:
        def outputs() -> list[Any]:
            first = _copied(self.samples[0])
            return values.flat_outputs(self.run(*first.args, **first.kwargs))

        return why_unspecified(outputs)


def _constants_of(graph: torch.fx.Graph) -> Iterator[float]:
    for node in graph.nodes:
        if node.op == "placeholder" and any(_name(u.target) in _NAN_TESTS for u in node.users):
            yield math.nan
        yield from _numbers_in((node.args, node.kwargs))


def _numbers_in(nest: Any) -> list[float]:
    return [leaf for leaf in pytree.tree_leaves(nest) if type(leaf) in (int, float)]


def _copied(sample: Sample) -> Sample:
    return Sample(*values.copied((sample.args, dict(sample.kwargs))))


def _called(module: nn.Module, sample: Sample) -> Any:
    call = FlatCall(sample)
    args, kwargs = call.rebuilt(call.tensors)
    with torch.no_grad():
        return module(*args, **kwargs)


def _name(target: Any) -> str:
    return getattr(getattr(target, "overloadpacket", target), "__name__", str(target))


def private_module(model: Callable[..., Any], share_parameters: bool = False) -> nn.Module:
    """Copy a module, or wrap a callable in a module with copies of the state that it uses.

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
    """Wrap a builtin, a partial or a method in a function, since fx refuses those."""
    if inspect.isfunction(model):
        return model

    def forward(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    forward.__wrapped__ = model  # type: ignore[attr-defined]
    return forward


def _state(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the modules and tensors that a callable refers to by name."""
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
    """Return a function with the same code, which refers to the copies in `held`."""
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
    """Copy modules and tensors deeply, and share what cannot be copied."""
    modules: list[nn.Module] = []
    for value in state.values():
        if isinstance(value, nn.Module):
            modules += value.modules()
    shared = {}
    if share_parameters:
        shared = {id(p): p for module in modules for p in module.parameters(recurse=False)}
    with Attempt():
        return copy.deepcopy(state, dict(shared))
    return copy.deepcopy(state, shared | _uncopyable(state, modules))


def _uncopyable(state: dict[str, Any], modules: list[nn.Module]) -> dict[int, Any]:
    """Find locks, files, and tensors computed from parameters as weight_norm leaves, by id."""
    memo = {id(module): module for module in modules}
    found = {}
    for attributes in (state, *map(vars, modules)):
        for name, value in attributes.items():
            with Attempt() as attempt:
                copy.deepcopy(None if name == "_parameters" else value, dict(memo))
            if attempt.error:
                found[id(value)] = value
    return found
