"""Settle the casts that C++ leaves undefined: those of a float that an integer cannot hold."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class UndefinedCasts(TorchDispatchMode):
    def __init__(self, result: int) -> None:
        super().__init__()
        self._result = result

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        cast = op(*args, **(kwargs or {}))
        if op is not torch.ops.aten._to_copy.default or not args[0].is_floating_point():
            return cast
        if cast.is_floating_point() or cast.is_complex() or cast.dtype is torch.bool:
            return cast
        limits, whole = torch.iinfo(cast.dtype), args[0].double().trunc()
        fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
        return cast.masked_fill(~fits, self._result)
