"""Describe a call of one ONNX operator, and make a model of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.tensors.comparison import Array

_IR_VERSION = 8  # onnx's default may be newer than onnxruntime can load.


class Source(Enum):
    """Where an operand comes from."""

    INPUT = auto()
    INITIALIZER = auto()
    CONSTANT_NODE = auto()
    SHAPE = auto()
    SYMBOLIC_SHAPE = auto()


class Surrounding(Enum):
    """What the model has around the node."""

    SHAPE = "followed by Shape"
    SLICE = "followed by Slice"
    ADD = "followed by Add"
    IF = "inside If"


@dataclass(frozen=True)
class Operand:
    name: str
    array: Array
    source: Source = Source.INPUT
    symbolic_axes: int = 0
    """How many of its leading axes have a symbolic size."""


@dataclass(frozen=True)
class OnnxNode:
    operator: str
    opset: int
    operands: tuple[Operand | None, ...]
    """None stands for an optional input that is left out."""
    attributes: Mapping[str, Any]
    outputs: tuple[str, ...]
    context: Surrounding | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The importer gets these."""

    @property
    def schema(self) -> Any:
        return onnx.defs.get_schema(self.operator, self.opset)

    @property
    def given(self) -> dict[int, Operand]:
        """Return the operands that are not left out, by their places."""
        return {place: operand for place, operand in enumerate(self.operands) if operand}

    def with_operands(self, changes: Mapping[int, Operand | None]) -> OnnxNode:
        by_place = {**self.given, **changes}
        count = max((place + 1 for place, operand in by_place.items() if operand), default=0)
        return replace(self, operands=tuple(map(by_place.get, range(count))))

    def with_arrays(self, arrays: Mapping[int, Array]) -> OnnxNode:
        return self.with_operands({n: replace(self.given[n], array=a) for n, a in arrays.items()})


class ModelBuilder:
    """A model of a node, and the inputs for it."""

    def __init__(self, node: OnnxNode) -> None:
        self.feeds: dict[str, Array] = {}
        self._node = node
        self._outputs = [name for name in node.outputs if name]
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._initializers: list[Any] = []
        for operand in node.given.values():
            self._add_operand(operand)
        if node.context is Surrounding.IF:
            self._add_branches()
        else:
            self._nodes.append(self._call())
            self._outputs = list(map(self._followed, self._outputs))

    def model(self) -> Any:
        """Return the model. Its outputs have no types yet."""
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
        graph = helper.make_graph(self._nodes, "variant", self._inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid("", self._node.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _call(self, prefix: str = "") -> Any:
        node = self._node
        inputs = [operand.name if operand else "" for operand in node.operands]
        outputs = [prefix + name if name else "" for name in node.outputs]
        return helper.make_node(node.operator, inputs, outputs, **node.attributes)

    def _add_operand(self, operand: Operand) -> None:
        name, array = operand.name, operand.array
        if operand.source is Source.INPUT:
            self._add_input(name, array, operand.symbolic_axes)
        elif operand.source is Source.INITIALIZER:
            self._add_initializer(name, array)
        elif operand.source is Source.CONSTANT_NODE:
            self._add("Constant", [], name, value=numpy_helper.from_array(array))
        else:
            # The operand is the shape of a further input, or the first size of that.
            symbolic_axes = array.size if operand.source is Source.SYMBOLIC_SHAPE else 0
            holder = np.zeros(array.ravel(), "float32")
            self._add_input(f"with_{name}", holder, symbolic_axes)
            if array.ndim:
                self._add("Shape", [f"with_{name}"], name)
            else:
                shape = self._add("Shape", [f"with_{name}"], f"{name}_shape")
                self._add("Gather", [shape, self._add_initializer(f"{name}_at", np.array(0))], name)

    def _followed(self, output: str) -> str:
        """Add the node that follows an output, if any, and return the name of the result."""
        context = self._node.context
        result = f"{output}_result"
        if context is Surrounding.SLICE:
            ends = [self._add_initializer(f"{output}_{end}", np.array([end])) for end in (0, 1)]
            return self._add("Slice", [output, *ends], result)
        if context is Surrounding.ADD:
            return self._add("Add", [output, output], result)
        if context is Surrounding.SHAPE:
            return self._add("Shape", [output], result)
        return output

    def _add_branches(self) -> None:
        def branch(name: str) -> Any:
            outputs = [onnx.ValueInfoProto(name=f"{name}_{output}") for output in self._outputs]
            return helper.make_graph([self._call(f"{name}_")], name, [], outputs)

        self._add_input("is_taken", np.array(True), 0)
        branches = {f"{name}_branch": branch(name) for name in ("then", "else")}
        self._nodes.append(helper.make_node("If", ["is_taken"], self._outputs, **branches))

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _add_input(self, name: str, array: Array, symbolic_axes: int) -> None:
        # Equal lengths share a symbol, since the operator may need them to be equal.
        sizes = [
            f"n{length}" if axis < symbolic_axes and length > 1 else length
            for axis, length in enumerate(array.shape)
        ]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, dtype, sizes))
        self.feeds[name] = array

    def _add_initializer(self, name: str, array: Array) -> str:
        self._initializers.append(numpy_helper.from_array(array, name))
        return name
