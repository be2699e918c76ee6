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

aten = torch.ops.aten

# These return memory that nothing has written.
_ALLOCATORS = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}

# Each returns values and indices. `max` and `argmax` promise the first of equal elements.
_ORDERING_OPS = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode"}


def why_unspecified(run: Callable[[], list[Any]]) -> Reason | None:
    """Say whether the flat outputs that `run` gives are random or uninitialised memory.

    Simply running it twice would not do, since junk can repeat.
    """
    with Attempt():  # If the model cannot run, the check itself will say so.
        with _NondeterminismWatch(junk=0) as watch:
            first = run()
        if watch.drew:
            return Reason.RANDOM
        if watch.allocated:
            with _NondeterminismWatch(junk=1):
                differs = comparison.compare(run(), first, comparison.Tolerance())
            if differs or not any(getattr(output, "size", 1) for output in first):
                return Reason.UNINITIALISED
    return None


class _NondeterminismWatch(TorchDispatchMode):
    """Fills fresh memory with a given value, and notices random numbers being drawn."""

    def __init__(self, junk: int) -> None:
        super().__init__()
        self._junk = junk
        self.allocated = False
        self.drew = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # By the generator's state, since some ops are tagged random and draw only in training.
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        result = op(*args, **(kwargs or {}))
        if before is not None and not torch.equal(before, torch.get_rng_state()):
            self.drew = True
        if op.overloadpacket.__name__ in _ALLOCATORS:
            self.allocated = True
            result.fill_(self._junk)
        return result


class SettlingOpenResults(TorchDispatchMode):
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
    """Mark the floats that an integer dtype cannot hold. C++ leaves their cast undefined."""
    is_integer = not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
    if not (operand.is_floating_point() and is_integer):
        return torch.tensor(False)
    limits = torch.iinfo(dtype)
    whole = operand.double().trunc()
    return ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))


def _count_writes(op: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
    """Count a scatter's writes to each element. Of several, it may keep any."""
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
    """One call of an op that orders elements, with the indices that torch gave."""

    operand: torch.Tensor
    axis: int
    indices: torch.Tensor

    def adopting(self, expected: Any, actual: Any) -> Any:
        """Return `actual` if it stands for these indices and is as right, and else `expected`."""
        is_indices = isinstance(expected, torch.Tensor) and expected.dtype == self.indices.dtype
        is_ours = is_indices and torch.equal(expected, self.indices)
        if not (is_ours and isinstance(actual, np.ndarray)):
            return expected
        operand, right = values.numpy_view(self.operand), values.numpy_view(self.indices)
        is_valid = picks_the_same(operand, self.axis, actual, right)
        return values.to_torch(actual).to(expected.dtype) if is_valid else expected


class OrderingWatch(TorchDispatchMode):
    """Sees the operator itself, whatever the function, method or layer that calls it."""

    found: Ordering | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ in _ORDERING_OPS and isinstance(result, tuple):
            names = (argument.name for argument in op._schema.arguments)
            given = {**dict(zip(names, args, strict=False)), **(kwargs or {})}
            if not given.get("stable"):
                self.found = Ordering(args[0], given.get("dim", -1), result[1])
        return result
