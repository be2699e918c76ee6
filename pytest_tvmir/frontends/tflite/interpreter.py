"""Run a model on LiteRT's interpreter. Its kernels may abort, so that is in a child."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends.tflite.model import TfliteModel, as_pairs
from pytest_tvmir.frontends.tflite.reading import ints
from pytest_tvmir.isolation.child import ChildDied, run_in_child
from pytest_tvmir.isolation.forking import CAN_FORK, NoChild
from pytest_tvmir.tensors.comparison import Array

# The reference kernels define how a quantized op rounds, and are the same on every CPU.
REFERENCE_KERNELS = "BUILTIN_REF"
# A delegate would fuse ops, and compute some of them less precisely.
OPTIMIZED_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
_CANNOT = "LiteRT cannot run the model"


def interpret(
    model: TfliteModel, inputs: Sequence[Array], is_optimized: bool = False, forks: bool = True
) -> list[Array]:
    """Complex values come and go as pairs."""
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
            with suppress(NoChild):
                return run_in_child(in_child, lambda topic, value: None, None, quiet=True)
    except ChildDied as died:
        code = died.exit_code or 0
        ending = f"died of {signal.Signals(-code).name}" if code < 0 else "exited"
        raise SourceError(f"{_CANNOT}: the interpreter {ending}") from None
    return _invoke(content, inputs, kernels)


def _refuse_known_faults(model: TfliteModel) -> None:
    for index, op in model.makers.items():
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
        outputs = [_output(interpreter, details) for details in interpreter.get_output_details()]
    except (ValueError, RuntimeError, MemoryError) as error:
        raise SourceError(f"{_CANNOT}: {' '.join(str(error).split())}") from None
    return outputs


def _output(interpreter: Interpreter, details: dict[str, Array]) -> Array:
    if 0 in details["shape"]:  # It has no memory, which `get_tensor` takes for an error.
        return as_pairs(np.zeros(details["shape"], details["dtype"]))
    return as_pairs(np.asarray(interpreter.get_tensor(details["index"])))
