"""A second opinion on a quantized op: the same op in float32, rounded once at its end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pytest_tvmir.frontends.tflite.interpreter import interpret
from pytest_tvmir.frontends.tflite.model import TfliteModel, buffer_of
from pytest_tvmir.frontends.tflite.reading import dtype_of
from pytest_tvmir.tensors.comparison import Array


def in_floats(model: TfliteModel, inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives quantized values. Raises SourceError if an op has no float kernel."""
    return [
        np.asarray(np.round(array), dtype_of(model.tensors[index])) if model.step(index) else array
        for index, array in zip(model.outputs, unrounded(model, inputs), strict=True)
    ]


def unrounded(model: TfliteModel, inputs: Sequence[Array]) -> list[Array]:
    """Do the same, but leave each quantized output as a real number of steps."""

    def real(index: int, array: Array) -> Array:
        if not model.step(index):
            return array
        scale, zero = _scale_and_zero(model.tensors[index], array.ndim)
        return np.asarray((array - zero) * scale, "float32")

    def in_steps(index: int, array: Array) -> Array:
        if not model.step(index):
            return array
        scale, zero = _scale_and_zero(model.tensors[index], array.ndim)
        limits = np.iinfo(dtype_of(model.tensors[index]))
        return np.asarray(np.clip(np.nan_to_num(array / scale + zero), limits.min, limits.max))

    kept = range(len(model.tensors))  # As outputs, so that each keeps its position.
    twin = model.part(range(len(model.ops)), model.inputs, kept)
    twin.tables.subgraphs[0].outputs = model.outputs
    for index, tensor in enumerate(twin.tensors):
        if model.step(index):
            if (array := twin.constant(tensor)) is not None:
                twin.tables.buffers[tensor.buffer] = buffer_of(real(index, array))
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    cast = schema.OperatorCodeT()
    cast.builtinCode = cast.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    for place, op in enumerate(twin.ops):
        if model.kind(place) in ("QUANTIZE", "DEQUANTIZE"):  # Between floats, they do nothing.
            twin.tables.operatorCodes[op.opcodeIndex] = cast
    outputs = interpret(twin, list(map(real, model.inputs, inputs)))
    return list(map(in_steps, model.outputs, outputs))


def _scale_and_zero(tensor: Any, rank: int) -> tuple[Array, Array]:
    quantization = tensor.quantization
    channels = min(quantization.quantizedDimension, rank - 1)  # A bias may have its kernel's.
    shape = [-1 if axis == channels else 1 for axis in range(rank)]
    zero = 0 if quantization.zeroPoint is None else quantization.zeroPoint
    return np.reshape(quantization.scale, shape), np.reshape(zero, shape).astype("float64")
