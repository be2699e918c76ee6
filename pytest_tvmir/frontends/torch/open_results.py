"""What torch leaves open: random results, undefined casts and the order of ties."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.open_results import picks_the_same

_ALLOCATORS = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
aten = torch.ops.aten

# Each returns values and indices. `max` and `argmax` promise the first of equal elements.
_OPS = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode"}


class _Watch(TorchDispatchMode):
    """Fills fresh memory with a given value, and notices random numbers being drawn."""

    def __init__(self, junk: int) -> None:
        super().__init__()
        self._junk, self.allocated, self.drew = junk, False, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # By the generator's state, since some ops are tagged random and draw only in training.
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        result = op(*args, **(kwargs or {}))
        self.drew |= before is not None and not torch.equal(before, torch.get_rng_state())
        if op.overloadpacket.__name__ in _ALLOCATORS:
            self.allocated = True
            result.fill_(self._junk)
        return result


def why_unspecified(run: Callable[[], list[Any]]) -> Reason | None:
    """`run` gives the model's flat outputs. Running it twice would not do: junk can repeat."""
    with Attempt():  # If the model cannot run, the check itself will say so.
        with _Watch(junk=0) as watch:
            first = run()
        if watch.drew:
            return Reason.RANDOM
        if watch.allocated:
            with _Watch(junk=1):
                differs = comparison.compare(run(), first, comparison.Tolerance())
            if differs or not any(getattr(output, "size", 1) for output in first):
                return Reason.UNINITIALISED
    return None


class Choosing(TorchDispatchMode):
    """Puts one number in place of each element whose value is open."""

    def __init__(self, choice: int) -> None:
        super().__init__()
        self._choice = choice

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op is aten._to_copy.default:
            return result.masked_fill_(_does_not_fit(args[0], result.dtype), self._choice)
        if (writes := _count_writes(op, args, kwargs or {})) is not None:
            return result.masked_fill_(writes > 1, self._choice)
        return result


def _does_not_fit(operand: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """C++ leaves undefined the cast of a float that an integer cannot hold."""
    is_integer = not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
    if not (operand.is_floating_point() and is_integer):
        return torch.tensor(False)
    limits, whole = torch.iinfo(dtype), operand.double().trunc()
    return ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))


def _count_writes(op: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
    """Where indices repeat, a scatter may keep any of their values."""
    if op in (aten.scatter.src, aten.scatter_.src):
        target, axis, index, _ = args
        return torch.zeros(target.shape).scatter_add(axis, index, torch.ones(index.shape))
    if op in (aten.index_copy.default, aten.index_copy_.default):
        target, axis, index, source = args
        return torch.zeros(target.shape).index_add(axis, index, torch.ones(source.shape))
    if op in (aten.index_put.default, aten.index_put_.default):
        target, indices, source, *accumulates = args
        if not any([*accumulates, kwargs.get("accumulate")]) and source.numel() > 1:
            return aten.index_put(torch.zeros(target.shape), indices, torch.ones(()), True)
    return None


@dataclass(frozen=True)
class Ordering:
    operand: torch.Tensor
    axis: int
    indices: torch.Tensor

    def adopting(self, expected: Any, actual: Any) -> Any:
        """`actual` if it stands for these indices and is as right as they are, else `expected`."""
        is_indices = isinstance(expected, torch.Tensor) and expected.dtype == self.indices.dtype
        if not (
            is_indices and torch.equal(expected, self.indices) and isinstance(actual, np.ndarray)
        ):
            return expected
        operand, right = values.numpy_view(self.operand), values.numpy_view(self.indices)
        is_valid = picks_the_same(operand, self.axis, actual, right)
        return values.to_torch(actual).to(expected.dtype) if is_valid else expected


class OrderingWatch(TorchDispatchMode):
    """Sees the operator itself, whatever the function, method or layer that calls it."""

    found: Ordering | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ in _OPS and isinstance(result, tuple):
            names = (argument.name for argument in op._schema.arguments)
            given = {**dict(zip(names, args, strict=False)), **(kwargs or {})}
            if not given.get("stable"):
                self.found = Ordering(args[0], given.get("dim", -1), result[1])
        return result
