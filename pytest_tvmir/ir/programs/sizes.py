"""TVM's types and symbolic sizes as plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pytest_tvmir.core.signature import Formula, Parameter, Size, Symbol
from pytest_tvmir.ir import releases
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


def parameter_of(name: str, ty: Any) -> Parameter:
    """From a type of Relax."""
    kind = kind_of(ty)
    if kind == "TupleType":
        fields = (parameter_of(f"{name}[{i}]", field) for i, field in enumerate(ty.fields))
        return Parameter(name, "tuple", fields=tuple(fields))
    if kind == "PrimType":
        return Parameter(name, "scalar", releases.dtype_name(ty.dtype))
    if kind == "ShapeType":
        return Parameter(name, "shape", "int64", sizes_of(ty.values, ty.ndim))
    if kind == "TensorType":
        values = ty.shape.values if kind_of(ty.shape) == "ShapeExpr" else None
        return Parameter(name, "tensor", releases.dtype_name(ty.dtype), sizes_of(values, ty.ndim))
    return Parameter(name, "other")
