"""Variants of ONNX's node cases, or of nodes made from a schema. The reference is onnxruntime."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from pytest_tvmir.check.running.supervisor import guarded_map
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep import onnx as suite
from pytest_tvmir.extras.sweep import onnx_variations as vary
from pytest_tvmir.extras.sweep.onnx_nodes import Graph, Node, Operand, Source
from pytest_tvmir.extras.sweep.onnx_variations import input_name, output_name
from pytest_tvmir.extras.sweep.variants import Variants, Variation
from pytest_tvmir.extras.sweep.variations import MOST_ELEMENTS, SCHEMA_SHAPES, example
from pytest_tvmir.frontends.onnx.reference import OnnxReference
from pytest_tvmir.report.words import in_turns

_MOST_ORIGINS = 12
_CONSTANTS = {Source.INITIALIZER: "constant", Source.CONSTANT_NODE: "from Constant"}
SECONDS = 10.0
_DTYPES = {"float": "float32", "int64": "int64", "int32": "int32", "uint8": "uint8", "bool": "bool"}


def operators(name: str) -> dict[str, OnnxVariants]:
    tests: dict[str, dict[str, Any]] = defaultdict(dict)
    words = defaultdict[str, set[bytes]](set)
    for case, test in sorted(suite.operators("onnx").items()):
        first, *others = test.model.graph.node
        if not (others or first.domain):
            tests[first.op_type][case] = test
            for attribute in first.attribute:
                words[attribute.name].update([attribute.s] * attribute.HasField("s"))
    return {operator: OnnxVariants(operator, own, words) for operator, own in tests.items()}


def keywords(variants: OnnxVariants) -> list[str]:
    return []


def from_schemas(
    edited: Collection[str], known: Mapping[str, OnnxVariants]
) -> dict[str, OnnxVariants]:
    """Give variants for the edited operators that have no case that could be varied."""
    lacking = (name for name in edited if name not in known or not known[name].origins)
    return {name: _FromSchema(name) for name in lacking if onnx.defs.has(name)}


class OnnxVariants(Variants[Node]):
    swept, searched, built, lowering_cost = 8, 160, 30, 8
    kinds_in_a_call = ("constants", "shape", "dtype", "opset", "optional", "attribute", "zero")

    def __init__(
        self, operator: str, tests: Mapping[str, Any], words: Mapping[str, set[bytes]]
    ) -> None:
        super().__init__(operator, [("onnx", name) for name in tests])
        self._tests, self._words = tests, words

    @functools.cached_property
    def _nodes(self) -> dict[str, Node]:
        nodes = {name: _node_of(test) for name, test in self._tests.items()}
        return dict(sorted(((k, n) for k, n in nodes.items() if n), key=lambda p: _size(p[1])))

    def _find_origins(self) -> dict[str, Node]:
        """Cases that differ in their attributes, operands or outputs come before near repeats."""
        by_form = defaultdict(list)
        for name, node in self._nodes.items():
            operands = [
                (n, each.array.dtype.kind, each.array.ndim) for n, each in node.given.items()
            ]
            by_form[str((sorted(node.attributes), operands, node.outputs))].append(name)
        chosen = list(in_turns(self._shuffled(by_form.values())))[:_MOST_ORIGINS]
        origins = {}
        for name, node in self._nodes.items():
            if name in chosen and (with_constants := vary.with_constant_settings(node)):
                origins[f"{name} with constants"] = with_constants
            origins |= {name: node} if name in chosen else {}
        return origins

    def _vary(self, draft: Node) -> Iterator[Variation[Node]]:
        others = list(self._nodes.values())
        kinds = {
            "constants": vary.constants(draft),
            "from a shape": vary.operands_from_shapes(draft),
            "shape": vary.shapes(draft),
            "symbolic": vary.symbolic_sizes(draft),
            "values": itertools.chain(vary.values(draft), vary.shapes_as_values(draft)),
            "dtype": vary.dtypes(draft),
            "opset": vary.opsets(draft, _newest_opset()),
            "optional": vary.optional_parts(draft, others),
            "attribute": vary.attributes(draft, others, self._words),
            "context": vary.contexts(draft),
        }
        if self.is_searched:
            kinds["zero"] = vary.zero_attributes(draft)
        return (Variation(kind, *pair) for kind, pairs in kinds.items() for pair in pairs)

    def _case_of(self, draft: Node) -> Case:
        graph, plain = Graph(draft), {n: Operand(o.name, o.array) for n, o in draft.given.items()}
        model = onnx.shape_inference.infer_shapes(
            graph.model(), check_type=True, strict_mode=True, data_prop=True
        )
        call = suite.call_of(Graph(replace(draft.with_operands(plain), context=None)).model())
        for source, words in _CONSTANTS.items():
            if names := [each.name for each in draft.given.values() if each.source is source]:
                call += f"; {', '.join(names)} {words}"
        call += "".join(f"; {name}={value}" for name, value in draft.options.items())
        return Case(model, tuple(graph.feeds.values()), options=draft.options, call=call)

    def _is_valid(self, draft: Node) -> bool:
        if vary.repeats_an_axis(draft):
            return False
        model = self._case_of(draft).model
        checked = copy.deepcopy(model)
        for output in checked.graph.output:  # The checker wants a shape, even if none is known.
            output.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(checked)
        reference = OnnxReference(model)
        # onnx's evaluator runs nearly anything, so it only stands in for a kernel that is missing.
        if reference.caveat and not reference.lacks_a_kernel:
            return False
        outputs = reference.run(Graph(draft).feeds)
        return all(map(_is_as_declared, outputs, model.graph.output))


class _FromSchema(OnnxVariants):
    def __init__(self, operator: str) -> None:
        super().__init__(operator, {}, {})
        self.plain_tests = [("onnx", "")]

    @functools.cached_property
    def _nodes(self) -> dict[str, Node]:
        def is_valid(node: Node) -> bool:
            with Attempt():
                return self._is_valid(node)
            return False

        # onnxruntime may have a kernel only for an older version of the operator.
        opset = _newest_opset()
        while onnx.defs.has(self.operator, opset):
            nodes = dict(onnx_nodes(self.operator, opset))
            are_valid = guarded_map(is_valid, list(nodes.values()), timeout=SECONDS)
            if any(are_valid):
                return dict(itertools.compress(nodes.items(), are_valid))
            opset = onnx.defs.get_schema(self.operator, opset).since_version - 1
        return {}


def _is_as_declared(output: Any, value: Any) -> bool:
    tensor = value.type.tensor_type
    if not _is_plain(output) or output.dtype != helper.tensor_dtype_to_np_dtype(tensor.elem_type):
        return False
    sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    return not tensor.HasField("shape") or (
        len(sizes) == output.ndim
        and all(size in (None, length) for size, length in zip(sizes, output.shape, strict=True))
    )


def _is_plain(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub"
    return is_numeric and value.dtype.isbuiltin == 1 and value.size <= MOST_ELEMENTS


def _node_of(test: Any) -> Node | None:
    """Give None for a case with strings, sequences, or tensors that are large or not numpy's."""
    graph, (inputs, outputs) = test.model.graph, (map(suite.as_array, v) for v in test.data_sets[0])
    arrays = dict(zip((value.name for value in graph.input), inputs, strict=True))
    if not all(map(_is_plain, (*arrays.values(), *outputs))):
        return None
    (node,) = graph.node
    opset = next(each.version for each in test.model.opset_import if not each.domain)
    schema = onnx.defs.get_schema(node.op_type, opset)
    made = Node(
        node.op_type,
        opset,
        tuple(
            Operand(vary.input_name(schema, place), arrays[name]) if name else None
            for place, name in enumerate(node.input)
        ),
        {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
        tuple(name and vary.output_name(schema, place) for place, name in enumerate(node.output)),
    )
    older = [each for _, each in vary.opsets(made, _newest_opset()) if each.opset < opset]
    candidates = [made] * (opset <= _newest_opset()) + older[::-1]
    # onnxruntime may lack a kernel for the newest version of an operator.
    return next(filter(_is_for_onnxruntime, candidates[:2]), candidates[0] if candidates else None)


def _is_for_onnxruntime(node: Node) -> bool:
    with Attempt():
        return OnnxReference(onnx.shape_inference.infer_shapes(Graph(node).model())).caveat is None
    return False


def _size(node: Node) -> tuple[bool, int]:
    """An empty input would hide a wrong value, so it is not the simplest."""
    sizes = [operand.array.size for operand in node.given.values()]
    return 0 in sizes, sum(sizes)


@functools.cache
def _newest_opset() -> int:
    """onnxruntime refuses a model of an opset that is newer than itself."""
    relu = Node("Relu", 0, (Operand("x", np.zeros(1, "float32")),), {}, ("y",))
    opsets = range(onnx.defs.onnx_opset_version(), 0, -1)
    return next(opset for opset in opsets if _is_for_onnxruntime(replace(relu, opset=opset)))


def onnx_nodes(operator: str, newest: int) -> Iterator[tuple[str, Node]]:
    """Each has the required inputs and attributes. The variations add the others."""
    schema = onnx.defs.get_schema(operator, newest)
    required = [formal for formal in schema.inputs if formal.option.name != "Optional"]
    for shape in SCHEMA_SHAPES:
        others = {
            "alike": shape,
            "vectors": shape[1:2],
            "one row": (1, len(shape) + 1),
            "scalars": (),
        }
        for (words, other), number in itertools.product(others.items(), (1, 2)):
            operands = tuple(
                Operand(input_name(schema, n), example(other if n else shape, _dtype(each)))
                for n, each in enumerate(required)
            )
            attributes = {
                name: _attribute(attribute.type.name, number, len(shape))
                for name, attribute in schema.attributes.items()
                if attribute.required
            }
            name = f"rank {len(shape)}"
            name += f" and {words}" if operands[1:] else ""
            name += f" with {number}" if attributes else ""
            yield name, Node(operator, newest, operands, attributes, (output_name(schema, 0),))


def _dtype(formal: Any) -> str:
    allowed = (dtype for name, dtype in _DTYPES.items() if f"tensor({name})" in formal.types)
    return next(allowed, "float32")


def _attribute(kind: str, number: int, rank: int) -> Any:
    """A list usually has an entry for each spatial axis."""
    value = {"FLOAT": number / 2, "STRING": "none"}.get(kind.removesuffix("S"), number)
    return [value] * max(rank - 2, 1) if kind.endswith("S") else value
