"""The intrinsics of TIR. To add one, add a row to a table at the end of this file.

The key is the op's name without `tir.` or `tirx.`. A function of floats goes in `REAL_FUNCTIONS`,
and any other in `INTRINSICS`, as in `"isnan": _numpy(np.isnan)`. A row that needs more than the
values of its operands is a function of the call's node and the lanes.

An operand has the axes (loops..., samples, elements of a vector), and any of them may have length
1. A row must keep them all, so a sum over a vector needs `keepdims=True`. `evaluate_vector` gives
an operand with all its elements. `lanes` explains that layout.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter import statements, threads
from pytest_tvmir.interpreter.arithmetic import OPERATIONS, Operation, is_float, plain
from pytest_tvmir.interpreter.buffers import Tensor, call_packed
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge
from pytest_tvmir.interpreter.expressions import (
    Evaluation,
    evaluate,
    evaluate_choice,
    evaluate_indices,
    evaluate_pointer,
    evaluate_vector,
    join_vectors,
    view_of,
)
from pytest_tvmir.interpreter.lanes import Lanes
from pytest_tvmir.interpreter.memory import Pointer
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.tensors.comparison import Shape


def _on_values(operation: Operation) -> Evaluation:
    """Make an intrinsic that evaluates all its operands first."""
    return lambda node, lanes: operation(lanes, node, *[evaluate(arg, lanes) for arg in node.args])


def _numpy(function: Callable[..., Any]) -> Evaluation:
    """Make an intrinsic of a function that takes and returns arrays."""
    return _on_values(plain(function))


def _in_float64(function: Callable[..., Any]) -> Evaluation:
    """Make an intrinsic that rounds a float64 result once, so it is as exact as any target's."""

    def operation(lanes: Lanes, node: Tir, *operands: Any) -> Any:
        if not is_float(node.dtype):
            raise CannotInterpret(f"the interpreter does not know {node.op.name} of {node.dtype}")
        return np.asarray(function(*(operand.astype("float64") for operand in operands)))

    return _on_values(operation)


def _bits(value: Any) -> Any:
    """Return the bits of each element along a new last axis, the highest first."""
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


def _if_then_else(node: Tir, lanes: Lanes) -> Any:
    condition, if_true, if_false = node.args
    return evaluate_choice(condition, if_true, if_false, lanes)


def _vector_half(node: Tir, lanes: Lanes) -> Any:
    low, high = np.split(evaluate_vector(node.args[0], lanes), 2, axis=-1)
    return low if node.op.name == "vectorlow" else high


def _vector_combine(node: Tir, lanes: Lanes) -> Any:
    return join_vectors([evaluate_vector(vector, lanes) for vector in node.args])


def _assume(node: Tir, lanes: Lanes) -> Any:
    holds = evaluate(node.args[0], lanes)
    lanes.fault(Kind.INVALID, ~holds, lambda in_lane: "assumes what does not hold")
    return holds


def _undef(node: Tir, lanes: Lanes) -> Any:
    zero = node.dtype.type(0)
    return lanes.open_result(Kind.OPEN, node, np.True_, zero, lambda in_lane: "uses T.undef()")


def _buffer_data(node: Tir, lanes: Lanes) -> Pointer:
    return view_of(node.args[0], lanes).data


def _address_of(node: Tir, lanes: Lanes) -> Pointer:
    (element,) = node.args
    if element.kind != "BufferLoad":
        raise CannotInterpret(f"the interpreter does not know the address of a {element.kind}")
    return view_of(element.buffer, lanes).pointer_to(evaluate_indices(element.indices, lanes))


def _access_pointer(node: Tir, lanes: Lanes) -> Pointer:
    annotation, data, offset = node.args[:3]
    start = evaluate_pointer(data, lanes)
    size = annotation.dtype.itemsize * annotation.lanes
    return Pointer(start.memory, start.offset + evaluate(offset, lanes).astype("int64") * size)


def _add_byte_offset(node: Tir, lanes: Lanes) -> Pointer:
    start = evaluate_pointer(node.args[0], lanes)
    return Pointer(start.memory, start.offset + evaluate(node.args[1], lanes).astype("int64"))


def _call_by_variable(node: Tir, lanes: Lanes) -> Any:
    return statements.call_from_tir(node.op.name_hint, node.args, lanes)


def _call_by_name(node: Tir, lanes: Lanes) -> Any:
    name, *operands = node.args
    if name.kind == "StringImm" and name.value in lanes.run.code.functions:
        return statements.call_from_tir(name.value, operands, lanes)
    if name.kind != "StringImm" or node.op.name != "tvm_call_packed":
        raise CannotInterpret(f"the interpreter does not know the function {name.text}")
    lanes.require_one_lane(f"a call of {name.value}")
    result = call_packed(lanes, name.value, [evaluate(operand, lanes) for operand in operands])
    return np.asarray(result if isinstance(result, int | float) else 0)[()]


def _make_shape(node: Tir, lanes: Lanes) -> Shape:
    lanes.require_one_lane("a tensor that is made on the stack")
    return Shape(evaluate(size, lanes).item() for size in node.args)


def _make_tensor(node: Tir, lanes: Lanes) -> Tensor:
    data, shape, strides, _, element, offset = node.args
    start = evaluate_pointer(data, lanes)
    dtype = element.dtype
    if strides.kind == "Call" and strides.op.name == "tvm_stack_make_shape":
        raise CannotInterpret("the interpreter cannot pass on a tensor that has strides")
    if start.memory.rows.size > 1:
        raise InputsDiverge
    place = Pointer(start.memory, start.offset + evaluate(offset, lanes) * dtype.itemsize)
    return Tensor(place, tuple(evaluate(shape, lanes)), dtype)


_SAME_IN_NUMPY = (
    *("exp", "exp2", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("sqrt", "floor", "ceil", "trunc", "fabs", "fmod", "hypot", "copysign"),
)
# These intrinsics take only floats. `operators` lists the operators of Relax that use them too.
REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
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

INTRINSICS: dict[str, Evaluation] = {
    # Numbers
    **{name: _in_float64(function) for name, function in REAL_FUNCTIONS.items()},
    "isnan": _numpy(np.isnan),
    "isinf": _numpy(np.isinf),
    "isfinite": _numpy(np.isfinite),
    "nextafter": _numpy(np.nextafter),
    "large_uint_imm": _numpy(_large_unsigned),
    "undef": _undef,
    # Bits. Newer releases have nodes for the first six.
    "shift_left": _on_values(OPERATIONS["LShift"]),
    "shift_right": _on_values(OPERATIONS["RShift"]),
    "bitwise_and": _on_values(OPERATIONS["BitwiseAnd"]),
    "bitwise_or": _on_values(OPERATIONS["BitwiseOr"]),
    "bitwise_xor": _on_values(OPERATIONS["BitwiseXor"]),
    "bitwise_not": _on_values(OPERATIONS["BitwiseNot"]),
    "popcount": _numpy(lambda value: _bits(value).sum(axis=-1)),
    "clz": _on_values(_leading_zeros),
    "reinterpret": _on_values(_reinterpret),
    # Hints
    "likely": _numpy(lambda value: value),
    "ignore_loop_partition": _numpy(lambda value: value),
    "tvm_thread_invariant": _numpy(lambda value: value),
    "assume": _assume,
    # Vectors
    "vectorlow": _vector_half,
    "vectorhigh": _vector_half,
    "vectorcombine": _vector_combine,
    # Pointers
    "buffer_data": _buffer_data,
    "address_of": _address_of,
    "tvm_access_ptr": _access_pointer,
    "handle_add_byte_offset": _add_byte_offset,
    "ptr_byte_offset": _add_byte_offset,
    # Control flow
    "if_then_else": _if_then_else,
    "break_loop": statements.break_loop,
    "continue_loop": statements.continue_loop,
    "ret": statements.return_value,
    # Calls. The first row is for a call whose callee is a GlobalVar in place of an op.
    "GlobalVar": _call_by_variable,
    "call_extern": _call_by_name,
    "call_ffi_kernel": _call_by_name,
    "tvm_call_packed": _call_by_name,
    "tvm_stack_make_shape": _make_shape,
    "tvm_stack_make_array": _make_tensor,
    # GPU threads
    "tvm_storage_sync": threads.storage_sync,
    "tvm_thread_allreduce": threads.allreduce,
}
