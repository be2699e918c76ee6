"""Work out symbolic sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.ir.releases import kind_of

_OPERATIONS: dict[str | None, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
}


def evaluate_size(size: Any, value_of: Callable[[Any], int]) -> int:
    """`value_of` gives the value of a variable, of a name, or of None for an unknown size."""
    kind = kind_of(size)
    if isinstance(size, int) or kind == "IntImm":
        return int(getattr(size, "value", size))
    if kind in (None, "Var"):
        return value_of(size)
    if kind == "Cast":
        return evaluate_size(size.value, value_of)
    if kind not in _OPERATIONS:
        raise SourceError(f"cannot work out the size {size}; pass all inputs")
    return _OPERATIONS[kind](evaluate_size(size.a, value_of), evaluate_size(size.b, value_of))
