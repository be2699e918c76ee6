"""TVM's symbolic sizes as plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pytest_tvmir.core.signature import Formula, Size, Symbol
from pytest_tvmir.ir.releases import identity, kind_of, name_of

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


def sizes_of(values: Any, rank: int = -1) -> tuple[Size, ...] | None:
    if values is None:
        return None if rank < 0 else (None,) * rank
    return tuple(map(_size, values))


def _size(size: Any) -> Size:
    kind = kind_of(size)
    if kind in (None, "IntImm"):
        return int(getattr(size, "value", size))
    if kind == "Any":
        return None
    if kind == "Var":
        return Symbol(name_of(size), identity(size))
    if kind == "Cast":
        return _size(size.value)
    if kind not in _OPERATIONS:
        return Formula(str(size))
    return Formula(str(size), _OPERATIONS[kind], (_size(size.a), _size(size.b)))
