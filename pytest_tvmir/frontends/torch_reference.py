"""A torch module, or a method of one, that a test gives as `reference=`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import nearest
from pytest_tvmir.tensors.comparison import Array


def module_of(reference: Any) -> Any:
    """Give the torch module behind a reference, or None if it is something else."""
    owner = reference.__self__ if inspect.ismethod(reference) else reference
    return owner if isinstance(owner, torch.nn.Module) else None


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a reference. A torch module is copied first, since TVM too starts each run afresh."""
    if module_of(function) is not None:
        (function,) = fresh_copies([function])
    return call_as_it_is(function, args, kwargs)


def call_as_it_is(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a torch module with tensors, and any other callable with the inputs as they are."""
    if module_of(function) is not None:
        args, kwargs = pytree.tree_map_only(np.ndarray, values.as_torch, (args, kwargs))
    return function(*args, **kwargs)


def fresh_copies(functions: list[Any]) -> list[Any]:
    """Copy callables but not their torch parameters. Methods of one object share its copy."""
    modules = (module for module in map(module_of, functions) if module is not None)
    with Attempt():
        return copy.deepcopy(functions, {id(p): p for m in modules for p in m.parameters()})
    return functions


def weights_for(named: Sequence[tuple[str, Any]], module: Any) -> list[Array]:
    """Return the values of TVM's `nn.Parameter`s: their own, or the module's of that name."""
    theirs = values.weights_of(module)
    return [_weight(name, parameter, theirs) for name, parameter in named]


def _weight(name: str, parameter: Any, theirs: Mapping[str, Array]) -> Array:
    if parameter.data is not None:
        return values.to_numpy(parameter.data)
    if name not in theirs:
        known = nearest(name, theirs) if theirs else "it has none"
        raise SourceError(f"the weight {name} is unset, and the reference lacks it; {known}")
    array = theirs[name]
    shape = tuple(parameter.shape)
    if not values.sizes_fit(shape, array.shape) or array.dtype.name != str(parameter.dtype):
        raise SourceError(
            f"the weight {name} is {parameter.dtype} {shape}, "
            f"but the reference's is {array.dtype.name} {array.shape}"
        )
    return values.to_numpy(array)
