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
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


class _Nodes:
    """Appends nodes to a graph's new list."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __call__(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"tvmir.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def constant(self, value: float, dtype: str) -> str:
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


def with_undefined_casts(model: Any, result: int) -> Any:
    """Give None if the model casts no float to an integer."""
    types = _types(model)

    def change(node: Any, emit: _Nodes) -> None:
        if node.op_type not in ("Cast", "CastLike") or types.get(node.input[0]) not in _FLOATS:
            return
        dtype = helper.tensor_dtype_to_np_dtype(types.get(node.output[0], TensorProto.FLOAT))
        if dtype.kind in "iu":
            x, limits = emit("Cast", node.input[0], to=TensorProto.DOUBLE), np.iinfo(dtype)
            above = emit("Greater", x, emit.constant(limits.min - 1, "float64"))
            below = emit("Less", x, emit.constant(limits.max + 1, "float64"))
            fits = emit("And", above, below)
            node.input[0] = emit("Where", fits, x, emit.constant(result, "float64"))

    changed = _changed(model, change)
    return changed if len(changed.graph.node) > len(model.graph.node) else None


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
