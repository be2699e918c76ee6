"""What TFLite leaves open: the rounding of quantized values, random ones, and padding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends.tflite.interpreter import interpret
from pytest_tvmir.frontends.tflite.model import TfliteModel
from pytest_tvmir.tensors.comparison import Array, as_steps

_RANDOM_OPS = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
# Their last result counts the entries of the others that are valid, along this axis.
_PADDED_AXES = {
    "NON_MAX_SUPPRESSION_V4": 0,
    "NON_MAX_SUPPRESSION_V5": 0,
    "TFLite_Detection_PostProcess": 1,
}
# They move values about, so a step stays a step.
_MOVING_OPS = {"EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"}
_PADDINGS = (0, 1, 2)
_LARGEST_FLOAT = np.finfo("float32").max


def slack(model: TfliteModel, inputs: Sequence[Array], outputs: Sequence[Any]) -> dict[int, Any]:
    """For each output that has any, by position."""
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
    ops = (op for op in range(len(model.ops)) if model.kinds_under(op) & _RANDOM_OPS)
    return model.reached_from(index for op in ops for index in model.results(op))


def _rounding(model: TfliteModel, index: int) -> float:
    """One step, in the tensor's own unit, if an op has rounded it."""
    op = model.makers.get(index)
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
    """The elements of outputs that change with what lies past a valid count."""
    every = range(len(model.ops))
    for op in (op for op in every if model.kind(op) in _PADDED_AXES):
        results, axis = model.results(op), _PADDED_AXES[model.kind(op)]
        *padded, count = interpret(model.part(every[: op + 1], model.inputs, results), inputs)
        rest = model.part([*every[:op], *every[op + 1 :]], model.inputs + results, model.outputs)
        runs = []
        for padding in _PADDINGS:
            for array in padded:
                array.swapaxes(0, axis)[int(count.item()) :] = padding
            with suppress(SourceError):  # As an index, it may be out of range.
                runs.append(interpret(rest, [*inputs, *padded, count]))
        for place, (first, *others) in enumerate(zip(*runs, strict=True)):
            for other in (other for other in others if other.shape == first.shape):
                yield place, (first != other) & (first == first)
