"""The scalar operations of TIR. Each gives its result in the dtype of its node."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter.errors import CannotInterpret
from pytest_tvmir.interpreter.lanes import InLane, Lanes
from pytest_tvmir.interpreter.reading import Tir

Operation = Callable[..., Any]
"""Takes the lanes, the node and the values of the operands."""


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"  # numpy gives bfloat16 no kind of its own.


def _plain(function: Callable[..., Any]) -> Operation:
    return lambda lanes, node, *operands: function(*operands)


def _may_overflow(function: Callable[[Any, Any], Any]) -> Operation:
    """As in C, int32 and int64 must not overflow. The other integers wrap around."""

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
    """TIR does not say what comes of a NaN. llvm gives the second operand."""

    def operation(lanes: Lanes, node: Tir, a: Any, b: Any) -> Any:
        result = np.where(prefers_first(a, b), a, b)
        if not is_float(node.dtype):
            return result
        text = f"takes the {node.kind.lower()}imum of a NaN"
        return lanes.open_result(Kind.OPEN, node, (a != a) ^ (b != b), result, lambda _: text)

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


def cast(lanes: Lanes, node: Tir, value: Any) -> Any:
    dtype = node.dtype
    if dtype.kind == "b":
        return value != 0
    if is_float(dtype) or not is_float(value.dtype):
        return value.astype(dtype)
    whole, limits = np.trunc(value.astype("float64")), np.iinfo(dtype)
    fits = (whole >= limits.min) & (whole < float(limits.max + 1))
    # A value that does not fit goes through the next signed type, as it does on x86.
    through = "int64" if dtype.name in ("uint32", "int64", "uint64") else "int32"
    result = np.where(fits, whole.astype(dtype), whole.astype(through).astype(dtype))

    def describe(in_lane: InLane) -> str:
        return f"casts {in_lane(whole)} to {dtype}, which cannot hold it"

    return lanes.open_result(Kind.OPEN, node, ~fits, result, describe)


def _in_float64(function: Callable[..., Any]) -> Operation:
    """Rounding the float64 result once is at least as exact as any target's library."""

    def operation(lanes: Lanes, node: Tir, *operands: Any) -> Any:
        if not is_float(node.dtype):
            raise CannotInterpret(f"the interpreter does not know {node.op.name} of {node.dtype}")
        return np.asarray(function(*(operand.astype("float64") for operand in operands)))

    return operation


def _bits(value: Any) -> Any:
    """Give the bits of each element along a new last axis, the highest first."""
    shifts = np.arange(8 * value.dtype.itemsize, dtype="uint64")[::-1]
    return (np.asarray(value).astype("uint64")[..., None] >> shifts) & np.uint64(1)


def _leading_zeros(lanes: Lanes, node: Tir, value: Any) -> Any:
    count = (np.cumsum(_bits(value), axis=-1) == 0).sum(axis=-1).astype(node.dtype)
    return lanes.open_result(Kind.OPEN, node, value == 0, count, lambda _: "takes T.clz of 0")


def _reinterpret(lanes: Lanes, node: Tir, value: Any) -> Any:
    if node.dtype is None and not isinstance(value, np.ndarray | np.generic):
        return value
    (operand,) = node.args
    if node.dtype is None or operand.dtype is None:
        raise CannotInterpret("the interpreter does not know the address that a pointer holds")
    elements = np.broadcast_to(value, (*value.shape[:-1], operand.lanes))
    return np.ascontiguousarray(elements).view(node.dtype)


def _large_unsigned(low: Any, high: Any) -> Any:
    return (np.uint64(high) << np.uint64(32)) | np.uint64(low)


REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "fabs", "fmod")},
    **{name: getattr(np, name) for name in ("hypot", "copysign")},
    "pow": np.power,
    "round": np.rint,
    "nearbyint": np.rint,
    "erf": np.vectorize(math.erf, otypes=["float64"]),
    "exp10": functools.partial(np.power, 10.0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ldexp": lambda x, exponent: x * np.exp2(exponent),
    "fma": lambda a, b, c: a * b + c,
}

# By the kind of node.
OPERATORS: dict[str, Operation] = {
    "Add": _may_overflow(operator.add),
    "Sub": _may_overflow(operator.sub),
    "Mul": _may_overflow(operator.mul),
    "Div": _division(truncating_division, operator.truediv),
    "Mod": _division(np.fmod, np.fmod),
    "FloorDiv": _division(operator.floordiv, _floor_of_quotient),
    "FloorMod": _division(operator.mod, _floor_remainder),
    "Min": _extreme(operator.lt),
    "Max": _extreme(operator.gt),
    "EQ": _plain(operator.eq),
    "NE": _plain(operator.ne),
    "LT": _plain(operator.lt),
    "LE": _plain(operator.le),
    "GT": _plain(operator.gt),
    "GE": _plain(operator.ge),
    # Unlike C, llvm evaluates the second operand whatever the first is.
    "And": _plain(np.logical_and),
    "Or": _plain(np.logical_or),
    "Not": _plain(np.logical_not),
    "LShift": _shift(operator.lshift),
    "RShift": _shift(operator.rshift),
    "BitwiseAnd": _plain(operator.and_),
    "BitwiseOr": _plain(operator.or_),
    "BitwiseXor": _plain(operator.xor),
    "BitwiseNot": _plain(operator.invert),
    "Cast": cast,
}

# By the name of the op. Older releases have the bit operations as intrinsics.
INTRINSICS: dict[str, Operation] = {
    **{name: _in_float64(function) for name, function in REAL_FUNCTIONS.items()},
    "shift_left": OPERATORS["LShift"],
    "shift_right": OPERATORS["RShift"],
    "bitwise_and": OPERATORS["BitwiseAnd"],
    "bitwise_or": OPERATORS["BitwiseOr"],
    "bitwise_xor": OPERATORS["BitwiseXor"],
    "bitwise_not": OPERATORS["BitwiseNot"],
    "isnan": _plain(np.isnan),
    "isinf": _plain(np.isinf),
    "isfinite": _plain(np.isfinite),
    "nextafter": _plain(np.nextafter),
    "popcount": _plain(lambda value: _bits(value).sum(axis=-1)),
    "clz": _leading_zeros,
    "reinterpret": _reinterpret,
    "large_uint_imm": _plain(_large_unsigned),
    "likely": _plain(lambda value: value),
    "ignore_loop_partition": _plain(lambda value: value),
    "tvm_thread_invariant": _plain(lambda value: value),
}
