"""Make nodes of an ONNX operator from its schema alone. Most of them are invalid."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import onnx

from pytest_tvmir.modes.sweep.onnx_nodes import Node, Operand
from pytest_tvmir.modes.sweep.onnx_variations import input_name, output_name
from pytest_tvmir.tensors.variations import SCHEMA_SHAPES, example

SECONDS = 10.0
_DTYPES = {"float": "float32", "int64": "int64", "int32": "int32", "uint8": "uint8", "bool": "bool"}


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
