"""What the common operators of Relax mean, in numpy.

A module is normally interpreted after TVM has legalized it. This table is for the questions that a
legalizer cannot answer about itself. Each function takes the call's attributes and its operands.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.interpreter.arithmetic import is_float, truncating_division
from pytest_tvmir.interpreter.buffers import Tensor
from pytest_tvmir.interpreter.errors import CannotInterpret
from pytest_tvmir.interpreter.intrinsics import REAL_FUNCTIONS
from pytest_tvmir.interpreter.lanes import Lanes
from pytest_tvmir.interpreter.layers import LAYERS
from pytest_tvmir.interpreter.reading import parse_dtype
from pytest_tvmir.ir.releases import Node, dtype_name, identity, kind_of
from pytest_tvmir.tensors.comparison import Shape

Function = Callable[..., Any]
_ELEMENTS_FOR_AN_ITERATION = 8  # numpy is that much quicker on whole arrays.


def apply(name: str, call: Node, lanes: Lanes, operands: Sequence[Any]) -> Any:
    """Compute a call of an operator. Floats are computed in float64, and rounded once."""
    if name not in OPERATORS:
        raise CannotInterpret(f"the interpreter knows relax.{name} only once it is legalized")
    columns = _for_each_input(tuple(operands), identity(call.obj), lanes)
    results = []
    for arguments in columns:
        with Attempt() as attempt:
            results.append(OPERATORS[name](call["attrs"], *arguments))
        if attempt.error:
            raise CannotInterpret(f"the interpreter does not know this call of relax.{name}")
    if name in _DIVISIONS and not is_float(np.asarray(columns[0][1]).dtype):
        has_zero = np.array([[np.any(divisor == 0)] for _, divisor in columns])
        lanes.fault(Kind.INVALID, has_zero, lambda in_lane: "divides an integer by zero")
    return _as_tensors(call["ty"], results, lanes)


def _for_each_input(value: Any, site: int, lanes: Lanes) -> list[Any]:
    if isinstance(value, Tensor):
        arrays = value.values(lanes, site, "computes with a tensor")
        lanes.run.spend(arrays.size // _ELEMENTS_FOR_AN_ITERATION)
        if is_float(arrays.dtype):
            arrays = arrays.astype("float64")
        return [np.asarray(array) for array in arrays]
    if isinstance(value, tuple) and value and not isinstance(value, Shape):
        return list(zip(*(_for_each_input(item, site, lanes) for item in value), strict=True))
    return [value] * lanes.run.count


def _as_tensors(ty: Any, results: Sequence[Any], lanes: Lanes) -> Any:
    if kind_of(ty) == "TupleType":
        columns = zip(ty.fields, zip(*results, strict=True), strict=True)
        return tuple(_as_tensors(field, column, lanes) for field, column in columns)
    dtype, _ = parse_dtype(dtype_name(ty.dtype) if kind_of(ty) == "TensorType" else None)
    if dtype is None:
        raise CannotInterpret("the interpreter does not know the dtype of a result")
    return Tensor.of(lanes, [np.asarray(result).astype(dtype) for result in results])


def _plain(function: Function) -> Function:
    return lambda attrs, *operands: function(*operands)


def _axes(axes: Any) -> Any:
    if axes is None:
        return None
    return tuple(map(int, axes)) if hasattr(axes, "__iter__") else int(axes)


def _reduction(function: Function) -> Function:
    return lambda attrs, x: function(x, axis=_axes(attrs.axis), keepdims=bool(attrs.keepdims))


def _of_floats(function: Function) -> Function:
    """Refuse integers, for which Relax does not define the operator."""

    def checked(attrs: Any, x: Any, *others: Any) -> Any:
        if not is_float(x.dtype):
            raise ValueError("it is defined for floats")
        return function(attrs, x, *others)

    return checked


def _divide(a: Any, b: Any) -> Any:
    return a / b if is_float(np.asarray(a).dtype) else truncating_division(a, b)


def _gelu_tanh(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _log_softmax(attrs: Any, x: Any) -> Any:
    shifted = x - x.max(int(attrs.axis), keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(int(attrs.axis), keepdims=True))


def _matmul(attrs: Any, a: Any, b: Any) -> Any:
    # Narrow integers are widened first, since `out_dtype` may be wider.
    return a @ b if is_float(a.dtype) else a.astype("int64") @ b.astype("int64")


def _along(axes: tuple[int, ...], weights: Any, rank: int) -> Any:
    """Lay out weights so that they broadcast along some axes."""
    letters = "".join(string.ascii_letters[axis % rank] for axis in axes)
    ordered = np.einsum(f"{letters}->{''.join(sorted(letters))}", weights)
    others = set(range(rank)) - {axis % rank for axis in axes}
    return np.expand_dims(ordered, tuple(others))


def _layer_norm(attrs: Any, x: Any, gamma: Any, beta: Any) -> Any:
    axes = _axes(attrs.axes)
    if not (attrs.scale and attrs.center):
        raise ValueError("Relax does not say what becomes of the unused operands")
    spread = np.sqrt(x.var(axes, keepdims=True) + attrs.epsilon)
    normalized = (x - x.mean(axes, keepdims=True)) / spread
    return normalized * _along(axes, gamma, x.ndim) + _along(axes, beta, x.ndim)


def _rms_norm(attrs: Any, x: Any, weight: Any) -> Any:
    axes = _axes(attrs.axes)
    spread = np.sqrt((x * x).mean(axes, keepdims=True) + attrs.epsilon)
    return x / spread * _along(axes, weight, x.ndim)


def _squeeze(attrs: Any, x: Any) -> Any:
    # An axis that is longer than 1 stays.
    axes = _axes(attrs.axis)
    if axes:
        axes = tuple(axis for axis in axes if x.shape[axis] == 1)
    return np.squeeze(x, axes)


def _without_nan(function: Function) -> Function:
    def checked(attrs: Any, x: Any) -> Any:
        if np.any(x != x):
            raise ValueError("Relax does not say where NaN sorts")
        return function(attrs, x)

    return checked


def _split(attrs: Any, x: Any) -> Any:
    cuts = _axes(attrs.indices_or_sections)
    if isinstance(cuts, int):
        length = -(-x.shape[int(attrs.axis)] // cuts)
        cuts = range(length, length * cuts, length)
    return np.split(x, list(cuts), int(attrs.axis)) if cuts else x


def _strided_slice(attrs: Any, x: Any, axes: Any, begin: Any, end: Any, strides: Any = None) -> Any:
    slices = [slice(None)] * x.ndim
    for axis, *span in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        slices[axis] = slice(*span)
    return x[tuple(slices)]


def _take(attrs: Any, x: Any, indices: Any) -> Any:
    if attrs.mode in ("wrap", "clip"):
        return np.take(x, indices, _axes(attrs.axis), mode=attrs.mode)
    if np.any(np.asarray(indices) < 0):
        raise ValueError("a negative index means something else in each mode")
    return np.take(x, indices, _axes(attrs.axis))


def _gather_elements(attrs: Any, x: Any, indices: Any) -> Any:
    if np.any(indices < 0):
        raise ValueError("Relax does not say what a negative index means")
    axis = int(attrs.axis) % x.ndim
    kept = (slice(None if n == axis else size) for n, size in enumerate(indices.shape))
    return np.take_along_axis(x[tuple(kept)], indices, axis)


def _collapse_sum(x: Any, shape: Sequence[int]) -> Any:
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def _scan(function: Function, identity: int) -> Function:
    def operator(attrs: Any, x: Any) -> Any:
        if attrs.axis is None:
            x = x.ravel()
        axis = _axes(attrs.axis) or 0
        if attrs.exclusive:
            x = np.delete(np.insert(x, 0, identity, axis), -1, axis)
        return function(x, axis)

    return operator


_SAME_IN_NUMPY = (
    *("add", "subtract", "multiply", "floor_divide", "maximum", "minimum", "negative", "square"),
    *("abs", "sign", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite", "clip", "where"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "broadcast_to"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "tril", "triu"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "zeros", "ones", "zeros_like", "ones_like"),
    *("full", "full_like"),
)
_SAME_IN_TIR = (
    *("exp", "log", "sqrt", "rsqrt", "erf", "sigmoid", "round"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
_DIVISIONS = ("divide", "floor_divide", "mod", "floor_mod")
_erf = REAL_FUNCTIONS["erf"]
_sigmoid = REAL_FUNCTIONS["sigmoid"]

OPERATORS: dict[str, Function] = {
    **{name: _plain(getattr(np, name)) for name in _SAME_IN_NUMPY},
    **{name: _of_floats(_plain(REAL_FUNCTIONS[name])) for name in _SAME_IN_TIR},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min")},
    **{name: _without_nan(_reduction(getattr(np, name))) for name in ("argmax", "argmin")},
    "mean": _of_floats(_reduction(np.mean)),
    "variance": _of_floats(_reduction(np.var)),
    "std": _of_floats(_reduction(np.std)),
    "divide": _plain(_divide),
    "floor_mod": _plain(np.mod),
    "power": _of_floats(_plain(np.power)),
    "bitwise_not": _plain(np.invert),
    "astype": _plain(np.asarray),
    "matmul": _matmul,
    "flatten": _plain(np.ravel),
    "permute_dims": lambda attrs, x: np.transpose(x, _axes(attrs.axes)),
    "expand_dims": lambda attrs, x: np.expand_dims(x, _axes(attrs.axis)),
    "squeeze": _squeeze,
    "flip": lambda attrs, x: np.flip(x, _axes(attrs.axis)),
    "concat": lambda attrs, parts: np.concatenate(parts, _axes(attrs.axis)),
    "stack": lambda attrs, parts: np.stack(parts, _axes(attrs.axis) or 0),
    "split": _split,
    "tile": lambda attrs, x: np.tile(x, _axes(attrs.repeats)),
    "repeat": lambda attrs, x: np.repeat(x, int(attrs.repeats), _axes(attrs.axis)),
    "strided_slice": _strided_slice,
    "take": _take,
    "nn.relu": _plain(lambda x: np.maximum(x, 0)),
    "nn.leakyrelu": _of_floats(lambda attrs, x: np.where(x > 0, x, x * attrs.alpha)),
    "nn.silu": _of_floats(_plain(lambda x: x * _sigmoid(x))),
    "nn.gelu": _of_floats(_plain(lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))))),
    "nn.gelu_tanh": _of_floats(_plain(_gelu_tanh)),
    "nn.softmax": _of_floats(lambda attrs, x: np.exp(_log_softmax(attrs, x))),
    "nn.log_softmax": _of_floats(_log_softmax),
    "nn.layer_norm": _of_floats(_layer_norm),
    "nn.rms_norm": _of_floats(_rms_norm),
    "reshape": _plain(np.reshape),
    "mod": _plain(np.fmod),
    "atan2": _of_floats(_plain(np.arctan2)),
    "log_add_exp": _of_floats(_plain(np.logaddexp)),
    "outer": _plain(np.outer),
    "size": _plain(np.size),
    "eye_like": _plain(lambda x, diagonal: np.eye(len(x), x.shape[1], diagonal)),
    "collapse_sum_to": _plain(_collapse_sum),
    "collapse_sum_like": _plain(lambda x, target: _collapse_sum(x, target.shape)),
    "gather_elements": _gather_elements,
    "cumsum": _scan(np.cumsum, 0),
    "cumprod": _scan(np.cumprod, 1),
    **{f"grad.{n}": _plain(np.asarray) for n in ("no_grad", "start_checkpoint", "end_checkpoint")},
    **{name: _of_floats(layer) for name, layer in LAYERS.items()},
    # These layers only move elements, so they take integers too.
    **{name: LAYERS[name] for name in ("nn.pad", "nn.batch_flatten", "layout_transform")},
}
