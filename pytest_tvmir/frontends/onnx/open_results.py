"""Copies of a model that settle, each in another way, a result that ONNX leaves open."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The place of the output's scale among the operands.
_OUTPUT_SCALES = {"QLinearConv": 6, "QLinearMatMul": 6}
ROUNDING_OPS = {"QuantizeLinear", *_OUTPUT_SCALES}
_SUM_ERROR = 2.0**-18  # Of a tensor's largest value: what float32 may lose in a sum.
_DEFINES_WIDE_SHIFTS = 28  # From this opset on, a shift by the width or more has a result.
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


class _Nodes:
    """Appends nodes to a graph's new list."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __call__(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"tvmir.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: str) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def leaning(model: Any, sign: int) -> Any:
    """Round up, or down, each computed value that lies all but half way between two steps."""
    types = _types(model)
    # ONNX says how a tie is rounded, so only an error in an earlier op leaves that open.
    computed = (name for node in model.graph.node if node.input for name in node.output)
    inexact = {name for name in computed if types.get(name) in (None, TensorProto.FLOAT)}

    def change(node: Any, emit: _Nodes) -> None:
        if place := _OUTPUT_SCALES.get(node.op_type):
            factor = emit.constant(1 - sign * _SUM_ERROR, "float32")
            node.input[place] = emit("Mul", node.input[place], factor)
        elif node.op_type == "QuantizeLinear" and node.input[0] in inexact:
            largest = emit("ReduceMax", emit("Abs", node.input[0]), keepdims=0)
            error = emit("Mul", largest, emit.constant(sign * _SUM_ERROR, "float32"))
            node.input[0] = emit("Add", node.input[0], error)

    return _changed(model, change)


def with_choice(model: Any, choice: int) -> Any:
    """Give None if the model has no op whose result may be open."""
    types = _types(model)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)

    def change(node: Any, emit: _Nodes) -> None:
        if node.op_type in ("Cast", "CastLike") and types.get(node.input[0]) in _FLOATS:
            _settle_a_cast(node, emit, types.get(node.output[0], TensorProto.FLOAT), choice)
        elif node.op_type == "BitShift" and opset < _DEFINES_WIDE_SHIFTS:
            _settle_a_shift(node, emit, types.get(node.input[1], TensorProto.UINT8), choice)
        elif node.op_type in ("Scatter", "ScatterElements", "ScatterND") and choice % 2:
            _reverse_the_updates(node, emit, model)

    changed = _changed(model, change)
    return changed if len(changed.graph.node) > len(model.graph.node) else None


def _settle_a_cast(node: Any, emit: _Nodes, to: int, choice: int) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind in "iu":
        x, limits = emit("Cast", node.input[0], to=TensorProto.DOUBLE), np.iinfo(dtype)
        above = emit("Greater", x, emit.constant(limits.min - 1, "float64"))
        below = emit("Less", x, emit.constant(limits.max + 1, "float64"))
        node.input[0] = emit(
            "Where", emit("And", above, below), x, emit.constant(choice, "float64")
        )


def _settle_a_shift(node: Any, emit: _Nodes, dtype: int, choice: int) -> None:
    width = 8 * helper.tensor_dtype_to_np_dtype(dtype).itemsize
    count = emit("Cast", node.input[1], to=TensorProto.DOUBLE)
    fits = emit("Less", count, emit.constant(width, "float64"))
    settled = emit("Where", fits, count, emit.constant(choice % width, "float64"))
    node.input[1] = emit("Cast", settled, to=dtype)


def _reverse_the_updates(node: Any, emit: _Nodes, model: Any) -> None:
    """Where indices repeat, a scatter may keep any of their values."""
    if node.op_type == "ScatterND":
        axes = list(range(_rank(model, node.input[1]) - 1))
    else:
        axes = [next((a.i for a in node.attribute if a.name == "axis"), 0)]
    if not axes:
        return
    last, before_the_first = [-1] * len(axes), [np.iinfo("int64").min] * len(axes)
    backwards = [emit.constant(each, "int64") for each in (last, before_the_first, axes, last)]
    for place in (1, 2):
        node.input[place] = emit("Slice", node.input[place], *backwards)


def _rank(model: Any, name: str) -> int:
    graph = onnx.shape_inference.infer_shapes(model).graph
    ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in (*graph.input, *graph.value_info)}
    ranks |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    return ranks.get(name) or 2


def spread(outputs: Sequence[Any], others: Sequence[Sequence[Any]]) -> dict[int, Any]:
    """Give how far each element of the outputs lies from its like in the other runs."""
    found = {}
    for place, (output, *alike) in enumerate(zip(outputs, *others, strict=True)):
        if isinstance(output, np.ndarray) and all(np.shape(a) == output.shape for a in alike):
            with np.errstate(all="ignore"):
                distances = [abs(a.astype("float64") - output.astype("float64")) for a in alike]
            found[place] = np.nan_to_num(np.max(distances, axis=0), posinf=0)
    return found


def _types(model: Any) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in typed}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: code for name, code in types.items() if code}


def _changed(model: Any, change: Callable[[Any, _Nodes], None]) -> Any:
    changed, emit = copy.deepcopy(model), _Nodes()
    for node in map(copy.deepcopy, model.graph.node):
        change(node, emit)
        emit.nodes.append(node)
    del changed.graph.node[:]
    changed.graph.node.extend(emit.nodes)
    return changed
