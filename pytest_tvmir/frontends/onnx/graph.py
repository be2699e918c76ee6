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
)
from pytest_tvmir.frontends.onnx import script
from pytest_tvmir.frontends.onnx.model import graphs_under
from pytest_tvmir.frontends.onnx.reference import OnnxReference
from pytest_tvmir.ir.overlay import in_frontend
from pytest_tvmir.tensors.comparison import as_array

_ABOUT_THE_INPUTS = ("shape_dict", "dtype_dict")


class OnnxGraph(Graph):
    def __init__(
        self,
        model: Any,
        feeds: Mapping[str, Any],
        importer: Callable[[Any], Any],
        options: Mapping[str, Any],
    ) -> None:
        self._model, self._importer, self._options = model, importer, options
        self._nodes = list(model.graph.node)
        self._runner = functools.partial(OnnxReference, like=OnnxReference(model))
        self._feeds = dict(feeds)
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers = {
            name: i for i, node in enumerate(self._nodes) for name in node.output if name
        }
        self._results = [value.name for value in model.graph.output]
        self._live = self._needed(self._results, lambda name: True)
        names = [name for name in self._makers if name in self._live]
        computed = (
            self._runner(self._with(self._nodes, model.graph.input, names)).run(feeds)
            if names
            else []
        )
        self._reference = {**feeds, **dict(zip(names, computed, strict=True))}

    def __len__(self) -> int:
        return len(self._nodes)

    def _needed(self, names: Iterable[str], follows: Callable[[str], bool]) -> set[str]:
        """These values, their operands, and so on through the values that `follows` accepts."""
        found, pending = set(names), [name for name in names if name in self._makers]
        while pending:
            fresh = set(_operands(self._nodes[self._makers[pending.pop()]])) - found
            found |= fresh
            pending += [name for name in fresh if name in self._makers and follows(name)]
        return found

    def _with(self, nodes: Sequence[Any], inputs: Iterable[Any], outputs: Sequence[str]) -> Any:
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
            for name, maker in self._makers.items()
            if maker < count and isinstance(self._reference.get(name), np.ndarray)
        ] or list(self._feeds)[:1]
        part = self._with(self._nodes[:count], self._model.graph.input, names)
        return self._importer(self._typed(part)), names

    def replay(self, observed: Observed) -> Iterator[Replayed]:
        known = dict(self._reference)
        for index, node in enumerate(self._nodes):
            names = [name for name in node.output if name in observed]
            feeds = {name: known[name] for name in _operands(node) if name in known}
            if not names or not all(isinstance(value, np.ndarray) for value in feeds.values()):
                continue
            inputs = [_value_info(name, array, array.shape) for name, array in feeds.items()]
            try:
                results = self._runner(self._typed(self._with([node], inputs, names))).run(feeds)
            except SourceError:  # An earlier wrong value, such as an index out of range.
                continue
            for name, expected in zip(names, map(np.asarray, results), strict=True):
                actual = observed[name]
                # The importer holds small integer tensors as shapes and scalars, of any rank.
                if len(actual) == 1 and not isinstance(actual[0], np.ndarray | None):
                    array = np.asarray(as_array(actual[0]))
                    if array.size == expected.size:
                        actual = [array.reshape(expected.shape).astype(expected.dtype)]
                yield Replayed(index, actual, [expected])
                if [np.shape(leaf) for leaf in actual] == [expected.shape]:
                    known[name] = np.asarray(actual[0]).astype(expected.dtype)

    def outputs(self, observed: Observed) -> list[Any]:
        known = {**self._reference, **observed}
        return values.flat_outputs(
            [
                known[n] if n in known else numpy_helper.to_array(self._initializers[n])
                for n in self._results
            ]
        )

    def describe(self, op: int) -> tuple[str, str]:
        node = self._nodes[op]
        place = f"node {node.name!r}" if node.name else f"node {op}, which makes {node.output[0]!r}"
        if node.op_type == "If":
            return f"{node.op_type}, from {place}", "or an op in one of its branches"
        converter = in_frontend("onnx.onnx_frontend._get_convert_map")().get(node.op_type)
        if hasattr(converter, "get_converter"):
            versions = [o.version for o in self._model.opset_import if o.domain in ("", "ai.onnx")]
            converter = converter.get_converter(
                self._options.get("opset") or max(versions, default=1)
            )
        return f"{node.op_type}, from {place}", converted_by(converter)

    @functools.cached_property
    def _static(self) -> set[str]:
        """The values that the importer works out itself, and that many converters must know."""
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
        ops = sorted({op} | {self._makers[n] for n in needed & self._static if n in self._makers})
        made = {name for index in ops for name in self._nodes[index].output}
        return ops, [name for name in self._reference if name in needed - made], outputs

    def alone(self, op: int) -> LoneOp | None:
        if self._nodes[op].op_type == "Constant":
            return None
        ops, names, outputs = self._slice_for(op)
        arrays = tuple(self._reference[name] for name in names)
        inputs = [_value_info(n, a, a.shape) for n, a in zip(names, arrays, strict=True)]
        model = self._typed(self._with([self._nodes[index] for index in ops], inputs, outputs))
        options = {k: v for k, v in self._options.items() if k not in _ABOUT_THE_INPUTS}
        case = Case(model, arrays, frontend="onnx", options=options)
        return LoneOp(op, case, _without_names(model.graph), ops[:-1], outputs[0] in self._static)

    def part(self, op: int | None) -> Part:
        nodes, outputs, names = self._nodes, self._results, list(self._feeds)
        if op is not None:
            ops, names, outputs = self._slice_for(op)
            nodes = [self._nodes[index] for index in ops]
        declared = {value.name: value for value in self._model.graph.input}
        expected = values.flat_outputs([self._reference.get(name) for name in outputs])

        def write(arrays: Sequence[Any], *how: Any) -> Any:
            inputs = [
                _resized(declared[name], array)
                if op is None
                else _value_info(name, array, array.shape)
                for name, array in zip(names, arrays, strict=True)
            ]
            model = self._typed(self._with(nodes, inputs, outputs))
            return script.write(model, self._options, expected, arrays, *how)

        return Part([self._reference[name] for name in names], write)


def ops_without_converter(model: Any) -> set[str]:
    built_in = {"Constant", "If"}
    return {node.op_type for node in model.graph.node} - {
        *in_frontend("onnx.onnx_frontend._get_convert_map")(),
        *built_in,
    }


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
    """With the outer values that an If or a Loop uses; its inner names match nothing outside."""
    inner = [name for graph in graphs_under(node) for n in graph.node for name in n.input]
    return [name for name in (*node.input, *inner) if name]


def _resized(value: Any, array: Any) -> Any:
    """Give an input the sizes of an array, and leave its symbolic ones."""
    value = copy.deepcopy(value)
    for size, length in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
        if size.dim_value > 0:
            size.dim_value = length
    return value


def _value_info(name: str, array: Any, shape: Sequence[Any]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
