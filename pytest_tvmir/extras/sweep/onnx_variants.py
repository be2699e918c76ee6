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

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep import onnx as suite
from pytest_tvmir.extras.sweep import onnx_variations as vary
from pytest_tvmir.extras.sweep.onnx_nodes import ModelBuilder, OnnxNode, Operand, Source
from pytest_tvmir.extras.sweep.variants import TIME_LIMIT, Variants, Variation, keep_valid
from pytest_tvmir.extras.sweep.variations import MOST_ELEMENTS, SCHEMA_SHAPES, example
from pytest_tvmir.frontends.onnx.reference import OnnxReference
from pytest_tvmir.report.words import in_turns

_MOST_ORIGINS = 12  # With more origins, each gets fewer of an operator's variants.
_CONSTANTS = {Source.INITIALIZER: "constant", Source.CONSTANT_NODE: "from Constant"}
# A node from a schema takes the first of these that is allowed. The keys are ONNX's names.
_DTYPES = {"float": "float32", "int64": "int64", "int32": "int32", "uint8": "uint8", "bool": "bool"}


def operators(name: str) -> dict[str, OnnxVariants]:
    tests: dict[str, dict[str, Any]] = defaultdict(dict)
    words = defaultdict[str, set[bytes]](set)
    for case, test in sorted(suite.operators("onnx").items()):
        first, *others = test.model.graph.node
        if not (others or first.domain):
            tests[first.op_type][case] = test
            for attribute in first.attribute:
                if attribute.HasField("s"):
                    words[attribute.name].add(attribute.s)
    return {operator: OnnxVariants(operator, own, words) for operator, own in tests.items()}


def keywords(variants: OnnxVariants) -> list[str]:
    return []


def from_schemas(
    edited: Collection[str], known: Mapping[str, OnnxVariants]
) -> dict[str, OnnxVariants]:
    """Return variants for the edited operators that have no case that could be varied."""
    lacking = (name for name in edited if name not in known or not known[name].origins)
    return {name: _FromSchema(name) for name in lacking if onnx.defs.has(name)}


class OnnxVariants(Variants[OnnxNode]):
    swept = 8
    searched = 160
    built = 30
    lowering_cost = 8
    kinds_in_a_call = ("constants", "shape", "dtype", "opset", "optional", "attribute", "zero")

    def __init__(
        self, operator: str, tests: Mapping[str, Any], words: Mapping[str, set[bytes]]
    ) -> None:
        super().__init__(operator, [("onnx", name) for name in tests])
        self._tests = tests
        self._words = words

    @functools.cached_property
    def _nodes(self) -> dict[str, OnnxNode]:
        nodes = {}
        for name, test in self._tests.items():
            if node := _node_of(test):
                nodes[name] = node
        return dict(sorted(nodes.items(), key=lambda pair: _size(pair[1])))

    def _find_origins(self) -> dict[str, OnnxNode]:
        """Choose cases that differ in attributes, operands or outputs before near repeats."""
        by_form = defaultdict(list)
        for name, node in self._nodes.items():
            operands = [
                (n, each.array.dtype.kind, each.array.ndim) for n, each in node.given.items()
            ]
            by_form[str((sorted(node.attributes), operands, node.outputs))].append(name)
        chosen = list(in_turns(self._shuffled(by_form.values())))[:_MOST_ORIGINS]
        origins = {}
        for name, node in self._nodes.items():
            if name not in chosen:
                continue
            if with_constants := vary.with_constant_settings(node):
                origins[f"{name} with constants"] = with_constants
            origins[name] = node
        return origins

    def _vary(self, draft: OnnxNode) -> Iterator[Variation[OnnxNode]]:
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
            # As a kind of their own, these few get their turn long before the other values.
            kinds["own shape"] = vary.shapes_as_values(draft, also_from_shapes=True)
        for kind, pairs in kinds.items():
            for name, varied in pairs:
                yield Variation(kind, name, varied)

    def _case_of(self, draft: OnnxNode) -> Case:
        graph = ModelBuilder(draft)
        model = onnx.shape_inference.infer_shapes(
            graph.model(), check_type=True, strict_mode=True, data_prop=True
        )
        # The text of the call shows the node alone, with all its operands as inputs.
        plain = {place: Operand(each.name, each.array) for place, each in draft.given.items()}
        alone = replace(draft.with_operands(plain), context=None)
        call = suite.call_of(ModelBuilder(alone).model())
        for source, words in _CONSTANTS.items():
            if names := [each.name for each in draft.given.values() if each.source is source]:
                call += f"; {', '.join(names)} {words}"
        call += "".join(f"; {name}={value}" for name, value in draft.options.items())
        return Case(model, tuple(graph.feeds.values()), options=draft.options, call=call)

    def _is_valid(self, draft: OnnxNode) -> bool:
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
        outputs = reference.run(ModelBuilder(draft).feeds)
        return all(map(_is_as_declared, outputs, model.graph.output))


class _FromSchema(OnnxVariants):
    def __init__(self, operator: str) -> None:
        super().__init__(operator, {}, {})
        self.plain_tests = [("onnx", "")]

    @functools.cached_property
    def _nodes(self) -> dict[str, OnnxNode]:
        # onnxruntime may have a kernel only for an older version of the operator.
        opset = _newest_opset()
        while onnx.defs.has(self.operator, opset):
            nodes = dict(_nodes_from_schema(self.operator, opset))
            valid = keep_valid([*nodes.items()], lambda pair: self._is_valid(pair[1]), TIME_LIMIT)
            if valid:
                return dict(valid)
            opset = onnx.defs.get_schema(self.operator, opset).since_version - 1
        return {}


def _is_as_declared(output: Any, value: Any) -> bool:
    """Say whether an output has the dtype and the shape that the model declares for it."""
    tensor = value.type.tensor_type
    if not _is_plain(output) or output.dtype != helper.tensor_dtype_to_np_dtype(tensor.elem_type):
        return False
    if not tensor.HasField("shape"):
        return True
    if len(tensor.shape.dim) != output.ndim:
        return False
    sizes = zip(tensor.shape.dim, output.shape, strict=True)
    return all(size.dim_value == length for size, length in sizes if size.HasField("dim_value"))


def _is_plain(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub"
    return is_numeric and value.dtype.isbuiltin == 1 and value.size <= MOST_ELEMENTS


def _node_of(test: Any) -> OnnxNode | None:
    """Return a case's node, or None if it has strings, sequences, or large or exotic tensors."""
    graph = test.model.graph
    inputs, outputs = (map(suite.as_array, values) for values in test.data_sets[0])
    arrays = dict(zip((value.name for value in graph.input), inputs, strict=True))
    if not all(map(_is_plain, (*arrays.values(), *outputs))):
        return None
    (node,) = graph.node
    opset = next(each.version for each in test.model.opset_import if not each.domain)
    schema = onnx.defs.get_schema(node.op_type, opset)
    operands = tuple(
        Operand(vary.input_name(schema, place), arrays[name]) if name else None
        for place, name in enumerate(node.input)
    )
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    names = (vary.output_name(schema, n) if name else "" for n, name in enumerate(node.output))
    return _in_a_supported_opset(OnnxNode(node.op_type, opset, operands, attributes, tuple(names)))


def _in_a_supported_opset(node: OnnxNode) -> OnnxNode | None:
    """Move a node to an older opset if onnxruntime lacks its own, or a kernel for it."""
    candidates = [each for _, each in vary.opsets(node, _newest_opset()) if each.opset < node.opset]
    if node.opset <= _newest_opset():
        candidates.append(node)
    for candidate in reversed(candidates[-2:]):
        if _is_for_onnxruntime(candidate):
            return candidate
    return candidates[-1] if candidates else None


def _is_for_onnxruntime(node: OnnxNode) -> bool:
    with Attempt():
        model = onnx.shape_inference.infer_shapes(ModelBuilder(node).model())
        return OnnxReference(model).caveat is None
    return False


def _size(node: OnnxNode) -> tuple[bool, int]:
    """Rank a node by its elements. An empty input would hide a wrong value, so it comes last."""
    sizes = [operand.array.size for operand in node.given.values()]
    return 0 in sizes, sum(sizes)


@functools.cache
def _newest_opset() -> int:
    """Return the newest opset that onnxruntime accepts."""
    relu = OnnxNode("Relu", 0, (Operand("x", np.zeros(1, "float32")),), {}, ("y",))
    opsets = range(onnx.defs.onnx_opset_version(), 0, -1)
    return next(opset for opset in opsets if _is_for_onnxruntime(replace(relu, opset=opset)))


def _nodes_from_schema(operator: str, newest: int) -> Iterator[tuple[str, OnnxNode]]:
    """Yield nodes with only the required inputs and attributes. Variations add the others."""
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
                Operand(vary.input_name(schema, n), example(other if n else shape, _dtype(each)))
                for n, each in enumerate(required)
            )
            attributes = {
                name: _attribute(attribute.type.name, number, len(shape))
                for name, attribute in schema.attributes.items()
                if attribute.required
            }
            name = f"rank {len(shape)}"
            if len(operands) > 1:
                name += f" and {words}"
            if attributes:
                name += f" with {number}"
            yield (
                name,
                OnnxNode(operator, newest, operands, attributes, (vary.output_name(schema, 0),)),
            )


def _dtype(formal: Any) -> str:
    allowed = (dtype for name, dtype in _DTYPES.items() if f"tensor({name})" in formal.types)
    return next(allowed, "float32")


def _attribute(kind: str, number: int, rank: int) -> Any:
    """Make up a value for an attribute. A list usually has an entry for each spatial axis."""
    value = {"FLOAT": number / 2, "STRING": "none"}.get(kind.removesuffix("S"), number)
    return [value] * max(rank - 2, 1) if kind.endswith("S") else value
