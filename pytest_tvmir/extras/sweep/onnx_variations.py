"""The ways to vary an ONNX node. They follow from its schema and from the suite's other cases.

Each yields varied nodes with their names. The names are part of the labels in users' snapshots.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from pytest_tvmir.extras.sweep import variations
from pytest_tvmir.extras.sweep.onnx_nodes import OnnxNode, Operand, Source, Surrounding
from pytest_tvmir.extras.sweep.variants import CROPPED

Varied = Iterator[tuple[str, OnnxNode]]

_ONNX_NAMES = {"float32": "float", "float64": "double"}
_SHAPES = {"static": Source.SHAPE, "symbolic": Source.SYMBOLIC_SHAPE}
# These are the values of an operand that comes from a shape, and those of its fellow operands.
_SIZES = {"shape": ([2, 3, 4, 5], [3, -2, 4, 2]), "size": (7, -2)}


def constants(node: OnnxNode) -> Varied:
    inputs = [place for place, operand in node.given.items() if operand.source is Source.INPUT]
    groups = {node.given[place].name: [place] for place in inputs}
    if len(inputs) > 2:
        groups["all but the first"] = inputs[1:]
    if len(inputs) > 1:
        groups["all"] = inputs
    for name, places in groups.items():
        constant = _with_source(node, places, Source.INITIALIZER)
        yield f"{name} constant", constant
        yield f"{name} from Constant", _with_source(node, places, Source.CONSTANT_NODE)
        options = {"keep_params_in_input": True}
        yield f"{name} kept as parameters", replace(constant, options=options)


def operands_from_shapes(node: OnnxNode) -> Varied:
    """Take an operand from a Shape node, since importers compute with sizes in other ways."""
    for place, operand in node.given.items():
        for form, varied in _with_sizes_at(node, place).items():
            lengths = varied.given[place].array.ravel().tolist()
            if min(lengths, default=0) < 0 or math.prod(lengths) > variations.MOST_ELEMENTS:
                continue
            for name, source in _SHAPES.items():
                yield f"{operand.name} from a {name} {form}", _with_source(varied, [place], source)


def shapes(node: OnnxNode) -> Varied:
    arrays = {place: operand.array for place, operand in _tensors(node).items()}
    for place, array in arrays.items():
        alike = [n for n, other in arrays.items() if other.shape == array.shape]
        groups = {node.given[place].name: [place]}
        if len(alike) > 1 and place == min(arrays):
            groups["all"] = alike
        for words, shape in variations.shapes_like(array.shape):
            for name, places in groups.items():
                changes = {n: variations.resized(arrays[n], shape) for n in places}
                yield f"{name} {words}", node.with_arrays(changes)
    # A vector of integers may have an entry for each axis.
    small = {n: variations.cropped(a) for n, a in arrays.items() if n == 0 or a.dtype != "int64"}
    if any(array.size < arrays[place].size for place, array in small.items()):
        yield CROPPED, node.with_arrays(small)


def symbolic_sizes(node: OnnxNode) -> Varied:
    inputs = {
        place: operand
        for place, operand in node.given.items()
        if operand.source is Source.INPUT and (place == 0 or operand.array.dtype != "int64")
    }
    for name, axes in (("a symbolic first axis", 1), ("symbolic sizes", variations.ALL_AXES)):
        if any(max(each.array.shape[:axes], default=0) > 1 for each in inputs.values()):
            changes = {n: replace(each, symbolic_axes=axes) for n, each in inputs.items()}
            yield name, node.with_operands(changes)


def values(node: OnnxNode) -> Varied:
    for place, operand in _tensors(node).items():
        for words, array in variations.values_like(operand.array, _rank(node)):
            yield f"{words} in {operand.name}", node.with_arrays({place: array})


def shapes_as_values(node: OnnxNode, also_from_shapes: bool = False) -> Varied:
    """Pass the first input's own shape as an operand. Importers often have a shortcut for that."""
    tensors = _tensors(node)
    if 0 not in tensors:
        return
    first = tensors[0]
    operands = node.given if also_from_shapes else tensors
    for place, operand in operands.items():
        if place and operand.array.dtype == "int64" and operand.array.ndim == 1:
            for words, more in (("", ()), (", after a 1", (1,))):
                varied = node.with_arrays({place: np.array([*more, *first.array.shape], "int64")})
                yield f"{operand.name} is the shape of {first.name}{words}", varied


def with_constant_settings(node: OnnxNode) -> OnnxNode | None:
    """Make constants of axes, shapes and the like, as real models do and many converters need."""
    data = next(iter(_by_type(node).values()), [])
    places = []
    for place, operand in node.given.items():
        # A vector of the first input's type is data too.
        highest_rank = 0 if place in data else 1
        if place not in data[:1] and operand.array.ndim <= highest_rank:
            places.append(place)
    if not places or _rank(node) == 0:
        return None
    return _with_source(node, places, Source.INITIALIZER)


def dtypes(node: OnnxNode) -> Varied:
    allowed = {each.type_param_str: each.allowed_type_strs for each in node.schema.type_constraints}
    for constraint, places in _by_type(node).items():
        if not set(places) <= _tensors(node).keys():
            continue
        first = node.given[places[0]]
        for dtype in variations.DTYPES:
            is_allowed = f"tensor({_ONNX_NAMES.get(dtype, dtype)})" in allowed.get(constraint, ())
            if is_allowed and dtype != first.array.dtype:
                changes = {n: variations.converted(node.given[n].array, dtype) for n in places}
                yield f"{first.name} in {dtype}", node.with_arrays(changes)


def opsets(node: OnnxNode, newest: int) -> Varied:
    """Move the node to the last opset of each other version of the operator."""
    versions = [version for version in _versions()[node.operator] if version <= newest]
    for version, end in itertools.pairwise([*versions, newest + 1]):
        if not version <= node.opset < end:
            yield f"opset {end - 1}", _in_opset(node, end - 1)


def optional_parts(node: OnnxNode, others: Sequence[OnnxNode]) -> Varied:
    """Add or remove optional and variadic inputs, and optional outputs."""
    schema, given = node.schema, node.given
    for place, formal in enumerate(schema.inputs):
        name = formal.name.lower()
        if formal.option.name == "Optional" and place in given:
            yield f"without {name}", node.with_operands({place: None})
        elif formal.option.name == "Optional":
            like = {f"with {name} like {each.name}": each for each in given.values()}
            donors = [other for other in others if place in other.given]
            if donors:
                like[f"with {name}"] = donors[0].given[place]
            for words, other in like.items():
                yield words, node.with_operands({place: Operand(name, other.array)})
        elif formal.option.name == "Variadic" and place in given:
            last = given[max(given)]
            more = Operand(f"{last.name}_again", np.flip(last.array).copy())
            yield f"one more of {name}", node.with_operands({max(given) + 1: more})
            if rest := range(place + 1, len(node.operands)):
                yield f"only one of {name}", node.with_operands(dict.fromkeys(rest))
    if all(formal.option.name != "Variadic" for formal in schema.outputs):
        for count in {*range(1, len(schema.outputs) + 1)} - {len(node.outputs)}:
            outputs = tuple(output_name(schema, place) for place in range(count))
            yield f"{count} of the outputs", replace(node, outputs=outputs)


def attributes(
    node: OnnxNode, others: Sequence[OnnxNode], words: Mapping[str, set[bytes]]
) -> Varied:
    """Change or remove each attribute.

    `words` has the strings that any operator's cases give to an attribute, by its name.
    """
    for name, attribute in sorted(node.schema.attributes.items()):
        now = node.attributes.get(name, _default(attribute))
        seen = [other.attributes[name] for other in others if name in other.attributes]
        known = [value for value in (now, _default(attribute), *seen) if value is not None]
        for value in (*known, *_further_values(attribute, known, _rank(node), words)):
            if value != now and isinstance(value, int | float | bytes | list):
                varied = replace(node, attributes={**node.attributes, name: value})
                yield f"{name}={_shown(value)}", varied
        if name in node.attributes and not attribute.required:
            rest = {key: value for key, value in node.attributes.items() if key != name}
            yield f"without {name}", replace(node, attributes=rest)


def zero_attributes(node: OnnxNode) -> Varied:
    """Set each float attribute to 0, which code that says `value or default` takes for missing."""
    for name, attribute in sorted(node.schema.attributes.items()):
        if attribute.type.name == "FLOAT" and node.attributes.get(name) != 0:
            yield f"{name} is 0", replace(node, attributes={**node.attributes, name: 0.0})


def contexts(node: OnnxNode) -> Varied:
    if node.context is None:
        for context in Surrounding:
            yield context.value, replace(node, context=context)


def repeats_an_axis(node: OnnxNode) -> bool:
    """Say whether `axes` has an axis twice, which onnxruntime allows and ONNX does not define."""
    arrays = {**node.attributes, **{each.name: each.array for each in node.given.values()}}
    axes = np.ravel(arrays.get("axes", ())).tolist()
    rank = max(_rank(node), 1)
    return len({axis % rank if axis < 0 else axis for axis in axes}) < len(axes)


def input_name(schema: Any, place: int) -> str:
    formal = _formal(schema.inputs, place)
    name = formal.name.lower()
    return f"{name}{place}" if formal.option.name == "Variadic" else name


def output_name(schema: Any, place: int) -> str:
    return f"out{place}" if place or len(schema.outputs) > 1 else "out"


def _with_sizes_at(node: OnnxNode, place: int) -> dict[str, OnnxNode]:
    """Return the forms of a node in which one operand could be a shape, or one size of a shape."""
    array = node.given[place].array
    forms = {}
    if array.dtype == "int64" and array.ndim <= 1:
        forms["shape"] = node
    peers = next(places for places in _by_type(node).values() if place in places)
    if 0 in peers:
        for form, (own, other) in _SIZES.items():
            # The other operands of its type become constants.
            arrays = {n: np.array(own if n == place else other) for n in peers}
            varied = _with_source(node.with_arrays(arrays), peers, Source.INITIALIZER)
            forms.setdefault(form, varied)
    return forms


def _in_opset(node: OnnxNode, opset: int) -> OnnxNode:
    """Move a node to an opset, where an input may be an attribute and an attribute may be gone."""
    old = node.schema.attributes
    new = replace(node, opset=opset).schema.attributes
    attributes = {
        name: value
        for name, value in node.attributes.items()
        if name in new or name not in old or value != _default(old[name])
    }
    moved = {place: operand for place, operand in node.given.items() if operand.name in new}
    for operand in moved.values():
        numbers = operand.array.ravel().tolist()
        is_list = new[operand.name].type.name.endswith("S")
        attributes[operand.name] = numbers if is_list or len(numbers) != 1 else numbers[0]
    return replace(node.with_operands(dict.fromkeys(moved)), opset=opset, attributes=attributes)


def _further_values(
    attribute: Any, known: Sequence[Any], rank: int, words: Mapping[str, set[bytes]]
) -> Sequence[Any]:
    """Make up values for an attribute, beyond those that the suite's cases have."""
    kind, name = attribute.type.name, attribute.name
    if kind == "STRING":
        return [w for w in sorted(words.get(name, ())) if w.decode() in attribute.description]
    if kind == "FLOAT":
        return [0.5, 3.0]
    if kind == "INT" and "axis" in name:
        return range(-rank, rank)
    if kind == "INT":
        # onnxruntime ignores some values that it does not know, so none is made up for a switch.
        return [0, 1] if set(known) <= {0, 1} else [known[0] - 1, known[0] + 1]
    if kind != "INTS":
        return []
    if name == "axes":
        lists = [[0], [-1], [0, -1]]
        if known:
            lists.append([axis - rank for axis in known[0]])
        return lists
    lists = []
    if rank > 2:  # A list may have an entry for each spatial axis, or two.
        for number in (1, 2):
            lists += [[number] * (rank - 2), [number] * (2 * rank - 4)]
    if known:
        now = known[0]
        lists += [now[::-1], [now[0] + 1, *now[1:]]]
    return lists


def _default(attribute: Any) -> Any:
    default = attribute.default_value
    return helper.get_attribute_value(default) if default.type else None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _tensors(node: OnnxNode) -> dict[int, Operand]:
    """Return the operands that do not come from a shape, by their places."""
    return {n: each for n, each in node.given.items() if each.source not in _SHAPES.values()}


def _rank(node: OnnxNode) -> int:
    return next((operand.array.ndim for operand in node.given.values()), 0)


def _by_type(node: OnnxNode) -> dict[str, list[int]]:
    """Group the operands that must have the same dtype."""
    formals = node.schema.inputs
    if not formals:
        return {}
    groups = defaultdict(list)
    for place in node.given:
        groups[_formal(formals, place).type_str].append(place)
    return groups


def _formal(formals: Sequence[Any], place: int) -> Any:
    return formals[min(place, len(formals) - 1)]


def _with_source(node: OnnxNode, places: Sequence[int], source: Source) -> OnnxNode:
    return node.with_operands({n: replace(node.given[n], source=source) for n in places})


@functools.cache
def _versions() -> dict[str, list[int]]:
    """Return the opsets in which each operator has changed."""
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].append(schema.since_version)
    return {name: sorted(numbers) for name, numbers in versions.items()}
