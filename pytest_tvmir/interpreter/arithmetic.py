"""The scalar operations of TIR. Each gives its result in the dtype of its node."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter.lanes import InLane, Lanes
from pytest_tvmir.interpreter.reading import Tir

Operation = Callable[..., Any]
"""It takes the lanes, the node and the values of the operands."""


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"  # numpy gives bfloat16 no kind of its own.


def plain(function: Callable[..., Any]) -> Operation:
    """Make an operation that is defined for all operands."""
    return lambda lanes, node, *operands: function(*operands)


def _may_overflow(function: Callable[[Any, Any], Any]) -> Operation:
    """Make an operation in which, as in C, int32 and int64 must not overflow. Others wrap."""

    def operation(lanes: Lanes, node: Tir, a: Any, b: Any) -> Any:
        result = function(a, b)
        # An index that overflows goes out of bounds, and checking each would double the time.
        if lanes.is_in_an_index or node.dtype.kind != "i" or node.dtype.itemsize < 4:
            return result
        wide = function(a.astype("float64"), b.astype("float64"))
        has_wrapped = abs(wide - result) > 2.0 ** (8 * node.dtype.itemsize - 1)
        text = f"overflows {node.dtype}"
        return lanes.open_result(Kind.OPEN, node, has_wrapped, result, lambda in_lane: text)

    return operation


def _division(of_integers: Callable[..., Any], of_floats: Callable[..., Any]) -> Operation:
    def operation(lanes: Lanes, node: Tir, a: Any, b: Any) -> Any:
        if is_float(node.dtype):
            return of_floats(a, b)
        lanes.fault(Kind.INVALID, b == 0, lambda in_lane: "divides an integer by zero")
        return of_integers(a, b)

    return operation


def truncating_division(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _floor_of_quotient(a: Any, b: Any) -> Any:
    return np.floor(a / b)


def _floor_remainder(a: Any, b: Any) -> Any:
    return a - _floor_of_quotient(a, b) * b


def _extreme(prefers_first: Callable[[Any, Any], Any]) -> Operation:
    """Make Min or Max. TIR does not say what comes of a NaN, and llvm gives the second operand."""

    def operation(lanes: Lanes, node: Tir, a: Any, b: Any) -> Any:
        result = np.where(prefers_first(a, b), a, b)
        if not is_float(node.dtype):
            return result
        has_one_nan = (a != a) ^ (b != b)
        text = f"takes the {node.kind.lower()}imum of a NaN"
        return lanes.open_result(Kind.OPEN, node, has_one_nan, result, lambda in_lane: text)

    return operation


def _shift(function: Callable[[Any, Any], Any]) -> Operation:
    def operation(lanes: Lanes, node: Tir, a: Any, b: Any) -> Any:
        width = 8 * node.dtype.itemsize
        # x86 uses the low bits of the amount.
        result = function(a, (b.astype("int64") % max(width, 32)).astype(a.dtype))

        def describe(in_lane: InLane) -> str:
            return f"shifts {node.dtype} by {in_lane(b)} bits"

        return lanes.open_result(Kind.OPEN, node, (b < 0) | (b >= width), result, describe)

    return operation


def _cast(lanes: Lanes, node: Tir, value: Any) -> Any:
    dtype = node.dtype
    if dtype.kind == "b":
        return value != 0
    if is_float(dtype) or not is_float(value.dtype):
        return value.astype(dtype)
    whole = np.trunc(value.astype("float64"))
    limits = np.iinfo(dtype)
    fits = (whole >= limits.min) & (whole < float(limits.max + 1))
    # A value that does not fit goes through the next signed type, as it does on x86.
    through = "int64" if dtype.name in ("uint32", "int64", "uint64") else "int32"
    result = np.where(fits, whole.astype(dtype), whole.astype(through).astype(dtype))

    def describe(in_lane: InLane) -> str:
        return f"casts {in_lane(whole)} to {dtype}, which cannot hold it"

    return lanes.open_result(Kind.OPEN, node, ~fits, result, describe)


# The keys are kinds of node.
OPERATIONS: dict[str, Operation] = {
    "Add": _may_overflow(operator.add),
    "Sub": _may_overflow(operator.sub),
    "Mul": _may_overflow(operator.mul),
    "Div": _division(truncating_division, operator.truediv),
    "Mod": _division(np.fmod, np.fmod),
    "FloorDiv": _division(operator.floordiv, _floor_of_quotient),
    "FloorMod": _division(operator.mod, _floor_remainder),
    "Min": _extreme(operator.lt),
    "Max": _extreme(operator.gt),
    "EQ": plain(operator.eq),
    "NE": plain(operator.ne),
    "LT": plain(operator.lt),
    "LE": plain(operator.le),
    "GT": plain(operator.gt),
    "GE": plain(operator.ge),
    # Unlike C, llvm evaluates the second operand whatever the first is.
    "And": plain(np.logical_and),
    "Or": plain(np.logical_or),
    "Not": plain(np.logical_not),
    "LShift": _shift(operator.lshift),
    "RShift": _shift(operator.rshift),
    "BitwiseAnd": plain(operator.and_),
    "BitwiseOr": plain(operator.or_),
    "BitwiseXor": plain(operator.xor),
    "BitwiseNot": plain(operator.invert),
    "Cast": _cast,
}
