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

_SIZES_ONLY = ("SHAPE", "RANK")
_ABOUT_THE_INPUTS = ("shape_dict", "dtype_dict")
_CUSTOM_OPS = {"TFLite_Detection_PostProcess": "DETECTION_POSTPROCESS"}


class TfliteGraph(Graph):
    def __init__(
        self,
        model: TfliteModel,
        inputs: Sequence[Array],
        importer: Callable[..., Any],
        options: Mapping[str, Any],
    ) -> None:
        self._model, self._inputs, self._importer, self._options = model, inputs, importer, options
        self._every = range(len(model.ops))
        live = self._needed(model.outputs, lambda index: True)
        self._values = [i for i in model.makers if i in live and model.is_numeric(i)]

    def __len__(self) -> int:
        return len(self._every)

    @functools.cached_property
    def _reference(self) -> dict[int, Array]:
        """The inputs alone, if LiteRT lacks an op."""
        model, values = self._model, self._values
        known = dict(zip(model.inputs, self._inputs, strict=True))
        with suppress(SourceError):
            computed = interpret(model.part(self._every, model.inputs, values), self._inputs)
            known.update(zip(values, computed, strict=True))
        return known

    def _needed(self, tensors: Iterable[int], follows: Callable[[int], bool]) -> set[int]:
        """These tensors, their operands, and so on through the tensors that `follows` accepts."""
        model, wanted = self._model, set(tensors)
        found = set(wanted)
        for op in reversed(self._every):
            results = found.intersection(model.results(op))
            if not model.results(op) or results & wanted or any(map(follows, results)):
                found.update(model.operands(op))
        return found

    def convert(self, count: int) -> tuple[Any, list[str]]:
        model = self._model
        values = [index for index in self._values if model.makers[index] < count]
        part = model.part(self._every[:count], model.inputs, values)
        return self._importer(part.parsed(), **self._options), list(map(str, values))

    def replay(self, observed: Observed) -> Iterator[Replayed]:
        known = dict(self._reference)
        for op in self._every:
            results = [index for index in self._model.results(op) if str(index) in observed]
            if not results:
                continue
            part, operands = self._alone(op, results)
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
                    expected = expected if compare(leaves, exact, Tolerance()) else exact
            real = functools.partial(_real, part, inputs)
            if leaves and is_biased([Rounded(leaves[0], expected[0], real)]):
                expected[0] = np.asarray(expected[0])
            for index, got, wanted in zip(results, actual, expected, strict=True):
                yield Replayed(op, got, [wanted])
                if [np.shape(leaf) for leaf in got] == [wanted.shape]:
                    known[index] = np.asarray(got[0]).astype(wanted.dtype)

    def outputs(self, observed: Observed) -> list[Any]:
        places = enumerate(self._model.outputs)
        whole = _expected(self._model, self._inputs)
        return [
            leaf for place, index in places for leaf in observed.get(str(index), [whole[place]])
        ]

    def describe(self, op: int) -> tuple[str, str]:
        model = self._model
        made = "".join(f", which makes {model.name(index)!r}" for index in model.results(op)[:1])
        converter = converters(model, self._importer, self._options).get(model.kind(op))
        return f"{model.kind(op)}, from op {op}{made}", converted_by(converter)

    @functools.cached_property
    def _static(self) -> set[int]:
        """The tensors that the importer works out itself, and that many converters must know."""
        model = self._model
        static = set(range(len(model.tensors))) - {*model.inputs, *model.makers}
        for op in self._every:
            is_plain = all(map(model.is_numeric, model.results(op)))  # Or it cannot be an input.
            if model.kind(op) in _SIZES_ONLY or static >= set(model.operands(op)) or not is_plain:
                static.update(model.results(op))
        return static - random_tensors(model)

    def _alone(self, op: int, results: Sequence[int]) -> tuple[TfliteModel, list[int]]:
        """A model of one op and of its static operands, and the tensors that are its inputs."""
        model = self._model
        needed = self._needed([*results, *model.results(op)], self._static.__contains__)
        static = needed & self._static
        # An op with no result sets a variable or a table.
        earlier = (n for n in range(op) if not model.results(n) or static & set(model.results(n)))
        ops = [*earlier, op]
        made = {index for n in ops for index in model.results(n)}
        used = {index for n in ops for index in model.operands(n)}
        inputs = sorted((used - made) & {*model.inputs, *model.makers})
        return model.part(ops, inputs, results), inputs

    def alone(self, op: int) -> LoneOp | None:
        model = self._model
        results = [index for index in model.results(op) if index in self._values]
        if not results:
            return None
        part, operands = self._alone(op, results)
        inputs = tuple(self._value_of(index) for index in operands)
        options = {k: v for k, v in self._options.items() if k not in _ABOUT_THE_INPUTS}
        options["shape_dict"] = _other_shapes(part, inputs)
        case = Case(part.content, inputs, frontend="tflite", options=options)
        static = self._needed(results, self._static.__contains__) & self._static
        needed = sorted({model.makers[index] for index in static if index in model.makers} - {op})
        call = _without_names(part), tuple(array.shape for array in inputs)
        return LoneOp(op, case, call, needed, results[0] in self._static)

    def _value_of(self, index: int) -> Array:
        """If LiteRT lacks an op of the model, it may still compute the values before that."""
        if index not in self._reference:
            model = self._model
            ops = self._every[: model.makers[index] + 1]
            (value,) = interpret(model.part(ops, model.inputs, [index]), self._inputs)
            self._reference[index] = value
        return self._reference[index]

    def part(self, op: int | None) -> Part:
        model, options = self._model, dict(self._options)
        if op is None:
            part, inputs = model.part(self._every, model.inputs, model.outputs), self._inputs
        else:
            live = [index for index in model.results(op) if index in self._values]
            part, operands = self._alone(op, live or model.results(op))
            if not self._reference.keys() >= set(operands):
                return self.part(None)
            inputs = [self._reference[index] for index in operands]
        options["shape_dict"] = _other_shapes(part, inputs)

        def write(arrays: Sequence[Array], *how: Any) -> Any:
            if [array.shape for array in arrays] != [array.shape for array in inputs]:
                raise ValueError("converters go by the shapes in the file, so none is cropped")
            return script.write(part, options, arrays, *how)

        return Part(inputs, write)


def converters(model: TfliteModel, importer: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The importer's table, by the names of ops."""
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
    outputs = interpret(model, inputs)
    amounts = slack(model, inputs, outputs)
    return [loosened(output, amounts.get(place, 0)) for place, output in enumerate(outputs)]


def _real(model: TfliteModel, inputs: Sequence[Array]) -> Array | None:
    with suppress(SourceError):
        return unrounded(model, inputs)[0]
    return None


def _other_shapes(model: TfliteModel, inputs: Sequence[Array]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for index, array in zip(model.inputs, inputs, strict=True):
        tensor = model.tensors[index]
        shape = array.shape[:-1] if "complex" in dtype_of(tensor) else array.shape
        if list(shape) != ints(tensor.shape):
            shapes[model.name(index)] = shape
    return shapes
