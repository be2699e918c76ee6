"""The ops of an ONNX graph."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends import values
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
from pytest_tvmir.frontends.onnx import script
from pytest_tvmir.frontends.onnx.model import graphs_under
from pytest_tvmir.frontends.onnx.reference import OnnxReference, opset_of
from pytest_tvmir.ir.overlay import in_frontend
from pytest_tvmir.tensors.comparison import as_array


class OnnxGraph(Graph):
    """An op is a position in the list of nodes, and a value goes by its name."""

    def __init__(
        self,
        model: Any,
        feeds: Mapping[str, Any],
        importer: Callable[[Any], Any],
        options: Mapping[str, Any],
    ) -> None:
        self._model = model
        self._importer = importer
        self._options = options
        self._nodes = list(model.graph.node)
        self._runner = functools.partial(OnnxReference, like=OnnxReference(model))
        self._feeds = dict(feeds)
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self._producers: dict[str, int] = {}
        for op, node in enumerate(self._nodes):
            self._producers |= {name: op for name in node.output if name}
        self._results = [value.name for value in model.graph.output]
        self._live = self._needed(self._results, lambda name: True)
        names = [name for name in self._producers if name in self._live]
        self._reference = dict(feeds)
        if names:
            whole = self._model_of(self._nodes, model.graph.input, names)
            self._reference.update(zip(names, self._runner(whole).run(feeds), strict=True))

    def __len__(self) -> int:
        return len(self._nodes)

    def _needed(self, names: Iterable[str], follows: Callable[[str], bool]) -> set[str]:
        """Return these values, their operands, and so on through those that `follows` accepts."""
        found = set(names)
        pending = [name for name in names if name in self._producers]
        while pending:
            fresh = set(_operands(self._nodes[self._producers[pending.pop()]])) - found
            found |= fresh
            pending += [name for name in fresh if name in self._producers and follows(name)]
        return found

    def _model_of(self, nodes: Sequence[Any], inputs: Iterable[Any], outputs: Sequence[str]) -> Any:
        """Make a model of some nodes, with the initializers that they use."""
        inputs = list(inputs)
        used = {name for node in nodes for name in _operands(node)} | {v.name for v in inputs}
        graph = helper.make_graph(
            nodes,
            "part",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [tensor for name, tensor in self._initializers.items() if name in used],
        )
        model = self._model
        return helper.make_model(
            graph,
            opset_imports=model.opset_import,
            ir_version=model.ir_version,
            functions=model.functions,
        )

    def _typed(self, model: Any) -> Any:
        """Declare the outputs, without which the checker and some importers refuse a model."""
        for value in model.graph.output:
            if isinstance(array := self._reference.get(value.name), np.ndarray):
                value.CopyFrom(_value_info(value.name, array, [None] * array.ndim))
        return model

    def convert(self, count: int) -> tuple[Any, list[str]]:
        names = [
            name
            for name, producer in self._producers.items()
            if producer < count and isinstance(self._reference.get(name), np.ndarray)
        ]
        names = names or list(self._feeds)[:1]  # A model must have an output.
        part = self._model_of(self._nodes[:count], self._model.graph.input, names)
        return self._importer(self._typed(part)), names

    def replay(self, observed: Observed) -> Iterator[Replayed]:
        known = dict(self._reference)
        for index, node in enumerate(self._nodes):
            names = [name for name in node.output if name in observed]
            feeds = {name: known[name] for name in _operands(node) if name in known}
            if not names or not all(isinstance(value, np.ndarray) for value in feeds.values()):
                continue
            inputs = [_value_info(name, array, array.shape) for name, array in feeds.items()]
            part = self._typed(self._model_of([node], inputs, names))
            try:
                results = self._runner(part).run(feeds)
            except SourceError:  # An earlier wrong value, such as an index out of range.
                continue
            for name, expected in zip(names, map(np.asarray, results), strict=True):
                actual = _as_tensor(observed[name], expected)
                yield Replayed(index, actual, [expected])
                if [np.shape(leaf) for leaf in actual] == [expected.shape]:
                    known[name] = np.asarray(actual[0]).astype(expected.dtype)

    def outputs(self, observed: Observed) -> list[Any]:
        known = {**self._reference, **observed}
        for name in self._results:
            if name not in known:
                known[name] = numpy_helper.to_array(self._initializers[name])
        return values.flat_outputs([known[name] for name in self._results])

    def describe(self, op: int) -> tuple[str, str]:
        node = self._nodes[op]
        place = f"node {node.name!r}" if node.name else f"node {op}, which makes {node.output[0]!r}"
        if node.op_type == "If":
            return f"{node.op_type}, from {place}", "or an op in one of its branches"
        converter = _converters().get(node.op_type)
        if hasattr(converter, "get_converter"):
            converter = converter.get_converter(self._options.get("opset") or opset_of(self._model))
        return f"{node.op_type}, from {place}", converted_by(converter)

    @functools.cached_property
    def _static(self) -> set[str]:
        """Return the values that the importer works out itself, as many converters need."""
        static = set(self._initializers)
        for node in self._nodes:
            if node.op_type in script.SIZES_ONLY or static.issuperset(_operands(node)):
                static.update(node.output)
        return static

    def _slice_for(self, op: int) -> tuple[list[int], list[str], list[str]]:
        """Give the ops that a model of one op must have, and its inputs and outputs."""
        results = list(self._nodes[op].output)
        outputs = [name for name in results if name in self._live] or results[:1]
        needed = self._needed(outputs, self._static.__contains__)
        static = needed & self._static
        ops = sorted({op} | {self._producers[name] for name in static if name in self._producers})
        made = {name for index in ops for name in self._nodes[index].output}
        return ops, [name for name in self._reference if name in needed - made], outputs

    def alone(self, op: int) -> LoneOp | None:
        if self._nodes[op].op_type == "Constant":
            return None
        ops, names, outputs = self._slice_for(op)
        arrays = tuple(self._reference[name] for name in names)
        if not all(isinstance(array, np.ndarray) for array in arrays):  # It takes a sequence.
            return None
        inputs = [_value_info(n, a, a.shape) for n, a in zip(names, arrays, strict=True)]
        model = self._typed(self._model_of([self._nodes[index] for index in ops], inputs, outputs))
        case = Case(model, arrays, frontend="onnx", options=without_input_options(self._options))
        return LoneOp(op, case, _without_names(model.graph), ops[:-1], outputs[0] in self._static)

    def part(self, op: int | None) -> Part:
        if op is None:
            nodes = self._nodes
            names, outputs = list(self._feeds), self._results
        else:
            ops, names, outputs = self._slice_for(op)
            nodes = [self._nodes[index] for index in ops]
        declared = {value.name: value for value in self._model.graph.input}
        expected = values.flat_outputs([self._reference.get(name) for name in outputs])

        def write(arrays: Sequence[Any], *how: Any) -> Any:
            pairs = zip(names, arrays, strict=True)
            if op is None:
                inputs = [_resized(declared[name], array) for name, array in pairs]
            else:
                inputs = [_value_info(name, array, array.shape) for name, array in pairs]
            model = self._typed(self._model_of(nodes, inputs, outputs))
            return script.write(model, self._options, expected, arrays, *how)

        return Part([self._reference[name] for name in names], write)


def ops_without_converter(model: Any) -> set[str]:
    built_in = {"Constant", "If"}
    return {node.op_type for node in model.graph.node} - {*_converters(), *built_in}


def _converters() -> Any:
    return in_frontend("onnx.onnx_frontend._get_convert_map")()


def _as_tensor(actual: list[Any], expected: Any) -> list[Any]:
    """Turn a shape or a scalar back into the small integer tensor that the importer holds so."""
    if len(actual) == 1 and not isinstance(actual[0], np.ndarray | None):
        array = np.asarray(as_array(actual[0]))
        if array.size == expected.size:
            return [array.reshape(expected.shape).astype(expected.dtype)]
    return actual


def _without_names(graph: Any) -> str:
    """Describe what a graph computes. Large weights of one shape are alike."""
    known = {value.name: f"{place} {value.type}" for place, value in enumerate(graph.input)}
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        known[tensor.name] = str((array.dtype, array.shape))
        if array.size <= SMALL_CONSTANT:
            known[tensor.name] += str(array.tolist())
    described = []
    for place, node in enumerate(graph.node):
        operands = [known.get(name) for name in node.input]
        described.append((node.domain, node.op_type, list(node.attribute), operands))
        known |= {name: f"{place}.{number}" for number, name in enumerate(node.output)}
    return str((described, [known[value.name] for value in graph.output]))


def _operands(node: Any) -> list[str]:
    """Name what a node reads, in its bodies too. Their own names match nothing outside."""
    names = list(node.input)
    for graph in graphs_under(node):
        for inner in graph.node:
            names += inner.input
    return [name for name in names if name]


def _resized(value: Any, array: Any) -> Any:
    """Give an input the sizes of an array, and leave its symbolic ones."""
    value = copy.deepcopy(value)
    for size, length in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
        if size.dim_value > 0:
            size.dim_value = length
    return value


def _value_info(name: str, array: Any, shape: Sequence[Any]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
