"""The ops of a TFLite model's main graph."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends.graph import (
    SMALL_CONSTANT,
    Graph,
    LoneOp,
    Observed,
    Part,
    Replayed,
    converted_by,
    without_input_options,
)
from pytest_tvmir.frontends.tflite import script
from pytest_tvmir.frontends.tflite.model import TfliteModel, dtype_of, ints
from pytest_tvmir.frontends.tflite.reference import (
    in_floats,
    interpret,
    random_tensors,
    slack,
    unrounded,
)
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, loosened
from pytest_tvmir.tensors.open_results import Rounded, is_biased

_SIZES_ONLY = ("SHAPE", "RANK")  # These ops do not read the values of their operand.
# The importer's table has other names for custom ops than a file has.
_CUSTOM_OPS = {"TFLite_Detection_PostProcess": "DETECTION_POSTPROCESS"}


class TfliteGraph(Graph):
    """An op and a tensor each go by their position in the main graph."""

    def __init__(
        self,
        model: TfliteModel,
        inputs: Sequence[Array],
        importer: Callable[..., Any],
        options: Mapping[str, Any],
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._importer = importer
        self._options = options
        self._ops = range(len(model.ops))
        live = self._needed(model.outputs, lambda index: True)
        self._values = [i for i in model.producers if i in live and model.is_numeric(i)]

    def __len__(self) -> int:
        return len(self._ops)

    @functools.cached_property
    def _reference(self) -> dict[int, Array]:
        """Return LiteRT's value of each live tensor, or only the inputs if it lacks an op."""
        model = self._model
        known = dict(zip(model.inputs, self._inputs, strict=True))
        with suppress(SourceError):
            computed = interpret(model.part(self._ops, model.inputs, self._values), self._inputs)
            known.update(zip(self._values, computed, strict=True))
        return known

    def _needed(self, tensors: Iterable[int], follows: Callable[[int], bool]) -> set[int]:
        """Return these tensors, their operands, and so on through those that `follows` accepts."""
        model = self._model
        wanted = set(tensors)
        found = set(wanted)
        for op in reversed(self._ops):
            results = found.intersection(model.results(op))
            if not model.results(op) or results & wanted or any(map(follows, results)):
                found.update(model.operands(op))
        return found

    def convert(self, count: int) -> tuple[Any, list[str]]:
        model = self._model
        values = [index for index in self._values if model.producers[index] < count]
        part = model.part(self._ops[:count], model.inputs, values)
        return self._importer(part.parsed(), **self._options), list(map(str, values))

    def replay(self, observed: Observed) -> Iterator[Replayed]:
        known = dict(self._reference)
        for op in self._ops:
            results = [index for index in self._model.results(op) if str(index) in observed]
            if not results:
                continue
            part, operands = self._slice_for(op, results)
            if not known.keys() >= set(operands):
                continue
            inputs = [known[index] for index in operands]
            try:
                expected = _expected(part, inputs)
            except SourceError:  # An earlier wrong value, such as an index out of range.
                continue
            actual = [observed[str(index)] for index in results]
            leaves = [leaf for value in actual for leaf in value]
            if self._model.step(results[0]) and compare(leaves, expected, Tolerance()):
                # Some of LiteRT's integer kernels are many steps off, which is no fault of TVM's.
                with suppress(SourceError):
                    exact = [loosened(array, 1) for array in in_floats(part, inputs)]
                    if not compare(leaves, exact, Tolerance()):
                        expected = exact
            real = functools.partial(_real, part, inputs)
            if leaves and is_biased([Rounded(leaves[0], expected[0], real)]):
                expected[0] = np.asarray(expected[0])  # This drops the slack of one step.
            for index, got, wanted in zip(results, actual, expected, strict=True):
                yield Replayed(op, got, [wanted])
                if [np.shape(leaf) for leaf in got] == [wanted.shape]:
                    known[index] = np.asarray(got[0]).astype(wanted.dtype)

    def outputs(self, observed: Observed) -> list[Any]:
        whole = _expected(self._model, self._inputs)
        outputs = []
        for place, index in enumerate(self._model.outputs):
            outputs += observed.get(str(index), [whole[place]])
        return outputs

    def describe(self, op: int) -> tuple[str, str]:
        model = self._model
        name = f"{model.kind(op)}, from op {op}"
        if results := model.results(op):
            name += f", which makes {model.name(results[0])!r}"
        converter = converters(model, self._importer, self._options).get(model.kind(op))
        return name, converted_by(converter)

    @functools.cached_property
    def _static(self) -> set[int]:
        """Return the tensors that the importer works out itself, as many converters need."""
        model = self._model
        static = set(range(len(model.tensors))) - {*model.inputs, *model.producers}
        for op in self._ops:
            is_plain = all(map(model.is_numeric, model.results(op)))  # Or it cannot be an input.
            if model.kind(op) in _SIZES_ONLY or static >= set(model.operands(op)) or not is_plain:
                static.update(model.results(op))
        return static - random_tensors(model)

    def _slice_for(self, op: int, results: Sequence[int]) -> tuple[TfliteModel, list[int]]:
        """Make a model of one op and its static operands. Also return its input tensors."""
        model = self._model
        needed = self._needed([*results, *model.results(op)], self._static.__contains__)
        static = needed & self._static
        # An op with no result sets a variable or a table.
        earlier = (n for n in range(op) if not model.results(n) or static & set(model.results(n)))
        ops = [*earlier, op]
        made = {index for n in ops for index in model.results(n)}
        used = {index for n in ops for index in model.operands(n)}
        inputs = sorted((used - made) & {*model.inputs, *model.producers})
        return model.part(ops, inputs, results), inputs

    def alone(self, op: int) -> LoneOp | None:
        model = self._model
        results = [index for index in model.results(op) if index in self._values]
        if not results:
            return None
        part, operands = self._slice_for(op, results)
        inputs = tuple(self._value_of(index) for index in operands)
        options = without_input_options(self._options)
        options["shape_dict"] = _other_shapes(part, inputs)
        case = Case(part.content, inputs, frontend="tflite", options=options)
        static = self._needed(results, self._static.__contains__) & self._static
        needed = sorted(
            {model.producers[index] for index in static if index in model.producers} - {op}
        )
        call = _without_names(part), tuple(array.shape for array in inputs)
        return LoneOp(op, case, call, needed, results[0] in self._static)

    def _value_of(self, index: int) -> Array:
        """Return a tensor's value. If LiteRT lacks an op, it may still compute the ones before."""
        if index not in self._reference:
            model = self._model
            ops = self._ops[: model.producers[index] + 1]
            (value,) = interpret(model.part(ops, model.inputs, [index]), self._inputs)
            self._reference[index] = value
        return self._reference[index]

    def part(self, op: int | None) -> Part:
        model = self._model
        if op is None:
            part = model.part(self._ops, model.inputs, model.outputs)
            inputs = self._inputs
        else:
            live = [index for index in model.results(op) if index in self._values]
            part, operands = self._slice_for(op, live or model.results(op))
            if not self._reference.keys() >= set(operands):
                return self.part(None)
            inputs = [self._reference[index] for index in operands]
        options = {**self._options, "shape_dict": _other_shapes(part, inputs)}

        def write(arrays: Sequence[Array], *how: Any) -> Any:
            if [array.shape for array in arrays] != [array.shape for array in inputs]:
                raise ValueError("converters go by the shapes in the file, so none is cropped")
            return script.write(part, options, arrays, *how)

        return Part(inputs, write)


def converters(model: TfliteModel, importer: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the importer's table of converters, by the names of ops."""
    default = inspect.signature(importer).parameters["op_converter"].default
    parsed = model.parsed()
    table = options.get("op_converter", default)(parsed, parsed.Subgraphs(0), None, None)
    return table.convert_map | {name: table.convert_map.get(k) for name, k in _CUSTOM_OPS.items()}


def _without_names(model: TfliteModel) -> bytes:
    """Describe what a model computes. Large weights of one shape are alike."""
    described: list[Any] = []
    for op, operator in enumerate(model.ops):
        tensors = [*model.operands(op), *model.results(op)]
        described += [model.kind(op), operator.builtinOptions, operator.builtinOptions2]
        for index in tensors:
            tensor = model.tensors[index]
            described += [
                tensors.index(index),
                tensor.type,
                ints(tensor.shape),
                tensor.quantization,
            ]
            constant = model.constant(tensor)
            if constant is not None and constant.size <= SMALL_CONSTANT:
                described.append(constant.tolist())
    return b"".join(map(pickle.dumps, described))


def _expected(model: TfliteModel, inputs: Sequence[Array]) -> list[Any]:
    """Return LiteRT's outputs with their slack."""
    outputs = interpret(model, inputs)
    amounts = slack(model, inputs, outputs)
    return [loosened(output, amounts.get(place, 0)) for place, output in enumerate(outputs)]


def _real(model: TfliteModel, inputs: Sequence[Array]) -> Array | None:
    """Return the first output as a real number of steps, if it can be computed in floats."""
    with suppress(SourceError):
        return unrounded(model, inputs)[0]
    return None


def _other_shapes(model: TfliteModel, inputs: Sequence[Array]) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the inputs that differ from those in the file, by name."""
    shapes = {}
    for index, array in zip(model.inputs, inputs, strict=True):
        tensor = model.tensors[index]
        shape = array.shape[:-1] if "complex" in dtype_of(tensor) else array.shape
        if list(shape) != ints(tensor.shape):
            shapes[model.name(index)] = shape
    return shapes
