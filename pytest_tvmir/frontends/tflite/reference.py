"""Run a model on LiteRT, and say what it leaves open: rounding, random values and ties.

LiteRT's kernels may abort, so they run in a child process.
"""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends.tflite.model import TfliteModel, as_pairs, buffer_of, dtype_of, ints
from pytest_tvmir.process.fork import CAN_FORK, ChildDied, NoChild, run_in_child
from pytest_tvmir.tensors.comparison import Array, as_steps

# The reference kernels define how a quantized op rounds, and are the same on every CPU.
REFERENCE_KERNELS = "BUILTIN_REF"
# A delegate would fuse ops, and compute some of them less precisely.
OPTIMIZED_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
_CANNOT = "LiteRT cannot run the model"
_RANDOM_OPS = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
# Their last result counts the entries of the others that are valid, along this axis.
_PADDED_AXES = {
    "NON_MAX_SUPPRESSION_V4": 0,
    "NON_MAX_SUPPRESSION_V5": 0,
    "TFLite_Detection_PostProcess": 1,
}
# They move values about, so a step stays a step.
_MOVING_OPS = {"EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"}
_PADDINGS = (0, 1, 2)  # These are tried past a valid count. Being small, they may do as indices.
_LARGEST_FLOAT = np.finfo("float32").max


def interpret(
    model: TfliteModel, inputs: Sequence[Array], is_optimized: bool = False, forks: bool = True
) -> list[Array]:
    """Run a model, or raise SourceError. Complex values come and go as pairs."""
    _refuse_known_faults(model)
    if model.is_quantized and not is_optimized:
        with suppress(SourceError):  # Some ops have only an optimized kernel.
            return _interpret(model.content, inputs, REFERENCE_KERNELS, forks)
    return _interpret(model.content, inputs, OPTIMIZED_KERNELS, forks)


def _interpret(content: bytes, inputs: Sequence[Array], kernels: str, forks: bool) -> list[Array]:
    def in_child(report: object) -> list[Array]:
        return _invoke(content, inputs, kernels)

    try:
        if CAN_FORK and forks:
            with suppress(NoChild):  # Without a child, it runs here.
                return run_in_child(in_child, lambda topic, value: None, None, quiet=True)
    except ChildDied as died:
        code = died.exit_code or 0
        ending = f"died of {signal.Signals(-code).name}" if code < 0 else "exited"
        raise SourceError(f"{_CANNOT}: the interpreter {ending}") from None
    return _invoke(content, inputs, kernels)


def _refuse_known_faults(model: TfliteModel) -> None:
    for index, op in model.producers.items():
        if model.kind(op) == "RFFT2D" and ints(model.tensors[index].shape)[-1:] == [1]:
            raise SourceError(f"{_CANNOT}: its RFFT2D is wrong for a width of 1. Pass reference=")


def _invoke(content: bytes, inputs: Sequence[Array], kernels: str) -> list[Array]:
    try:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType[kernels],
        )
        feeds = {}
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            if np.dtype(details["dtype"]).kind == "c":
                array = np.ascontiguousarray(array).view(details["dtype"])[..., 0]
            if array.shape != tuple(details["shape"]):
                interpreter.resize_tensor_input(details["index"], array.shape)
            feeds[details["index"]] = array
        interpreter.allocate_tensors()
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [_output(interpreter, details) for details in interpreter.get_output_details()]
    except (ValueError, RuntimeError, MemoryError) as error:
        raise SourceError(f"{_CANNOT}: {' '.join(str(error).split())}") from None


def _output(interpreter: Interpreter, details: dict[str, Array]) -> Array:
    if 0 in details["shape"]:  # It has no memory, which `get_tensor` takes for an error.
        return as_pairs(np.zeros(details["shape"], details["dtype"]))
    return as_pairs(np.asarray(interpreter.get_tensor(details["index"])))


def in_floats(model: TfliteModel, inputs: Sequence[Array]) -> list[Array]:
    """Run a quantized model with float kernels, and round its outputs. Raise if one is missing."""
    return [
        np.asarray(np.round(array), dtype_of(model.tensors[index])) if model.step(index) else array
        for index, array in zip(model.outputs, unrounded(model, inputs), strict=True)
    ]


def unrounded(model: TfliteModel, inputs: Sequence[Array]) -> list[Array]:
    """Run a quantized model with float kernels, and give its outputs as real numbers of steps."""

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


def slack(model: TfliteModel, inputs: Sequence[Array], outputs: Sequence[Any]) -> dict[int, Any]:
    """Return how far each output may be off, by position, for those that have any slack."""
    random = random_tensors(model)
    found: dict[int, Any] = {
        place: math.inf if index in random else _rounding(model, index)
        for place, index in enumerate(model.outputs)
    }
    with suppress(SourceError):  # With `reference=`, LiteRT need not be able to run the model.
        for place, is_padding in _from_padding(model, inputs):
            found[place] = np.where(is_padding, math.inf, found[place])
    for place, output in enumerate(outputs[: len(found)]):
        # Most kernels clamp an overflow to the largest float, which the format does not ask for.
        is_clamped = np.asarray(output).dtype == "float32" and abs(output) == _LARGEST_FLOAT
        if np.any(is_clamped) and np.shape(found[place]) in ((), np.shape(output)):
            found[place] = np.where(is_clamped, math.inf, found[place])
    return {place: as_steps(amount) for place, amount in found.items() if np.any(amount)}


def random_tensors(model: TfliteModel) -> set[int]:
    """Return the tensors whose values depend on a random op."""
    ops = (op for op in range(len(model.ops)) if model.kinds_under(op) & _RANDOM_OPS)
    return model.reached_from(index for op in ops for index in model.results(op))


def _rounding(model: TfliteModel, index: int) -> float:
    """Return one step in the tensor's own unit if an op has rounded it, and else 0."""
    op = model.producers.get(index)
    if op is None:
        return 0
    if model.step(index):
        return 1
    if model.kind(op) == "FAKE_QUANT" and (options := model.ops[op].builtinOptions):
        return (options.max - options.min) / max(2**options.numBits - 1 - options.narrowRange, 1)
    if model.kind(op) not in (*_MOVING_OPS, "DEQUANTIZE"):
        return 0
    operand = model.operands(op)[0]
    return _rounding(model, operand) * (model.step(operand) or 1)


def _from_padding(model: TfliteModel, inputs: Sequence[Array]) -> Iterator[tuple[int, Array]]:
    """Yield outputs by position, with the elements that change with what lies past a count."""
    every = range(len(model.ops))
    for op in every:
        axis = _PADDED_AXES.get(model.kind(op))
        if axis is None:
            continue
        results = model.results(op)
        *padded, count = interpret(model.part(every[: op + 1], model.inputs, results), inputs)
        rest = model.part([*every[:op], *every[op + 1 :]], model.inputs + results, model.outputs)
        runs = []
        for padding in _PADDINGS:
            for array in padded:
                array.swapaxes(0, axis)[int(count.item()) :] = padding
            with suppress(SourceError):  # As an index, it may be out of range.
                runs.append(interpret(rest, [*inputs, *padded, count]))
        for place, (first, *others) in enumerate(zip(*runs, strict=True)):
            for other in others:
                if other.shape == first.shape:
                    yield place, (first != other) & (first == first)  # NaN is no change.
