"""Let a torch op that sorts or selects take over TVM's order of ties, if it is a valid one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.ties import picks_the_same

# Each returns values and indices. `max` and `argmax` promise the first of equal elements.
_OPS = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode"}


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
