"""Settle the results that torch leaves open."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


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
