"""An ONNX model: its inputs, its weights and its reference."""

from __future__ import annotations

import copy
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.interface import TINY_TENSOR
from pytest_tvmir.frontends.onnx.reference import (
    ROUNDING_OPS,
    OnnxReference,
    checker_complaint,
    with_biased_rounding,
)
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.signatures import Parameter, Size, Symbol

_RANDOM_OPS = {
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}


class OnnxModel:
    def __init__(self, model: Any) -> None:
        self._path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self.proto = _load(self._path) if self._path else model
        if not isinstance(self.proto, onnx.ModelProto):
            raise SourceError(
                f"an ONNX model is an onnx.ModelProto or a path, not a {type(model).__name__}"
            )
        graph = self.proto.graph
        if not graph.output:
            raise SourceError(
                f"the model has no outputs; onnx's checker: {checker_complaint(self.proto)}"
            )
        initialized = {tensor.name for tensor in graph.initializer}
        self.parameters = [_parameter(v) for v in graph.input if v.name not in initialized]

    @cached_property
    def reference(self) -> OnnxReference:
        return OnnxReference(self.proto, self._path)

    @cached_property
    def biased_references(self) -> list[OnnxReference]:
        """Return references that round half-way values up and down, if the model quantizes."""
        if any(node.op_type in ROUNDING_OPS for node in self.proto.graph.node):
            with Attempt():
                models = (with_biased_rounding(self.proto, sign) for sign in (1, -1))
                return [OnnxReference(model, like=self.reference) for model in models]
        return []

    @cached_property
    def widened(self) -> OnnxReference:
        """Return the reference for the same model in float64."""
        proto = self.copy()
        narrow = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        for graph in graphs_in(proto.graph):
            for tensor in constant_tensors(graph):
                if tensor.data_type in narrow:
                    wide = numpy_helper.to_array(tensor).astype("float64")
                    tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
            for value in (*graph.input, *graph.output, *graph.value_info):
                if value.type.tensor_type.elem_type in narrow:
                    value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
            for attribute in _attributes(graph):
                if attribute.name == "to" and attribute.i in narrow:
                    attribute.i = onnx.TensorProto.DOUBLE
        return OnnxReference(proto)

    def copy(self) -> Any:
        """Copy the model for an importer, which may write to it."""
        return copy.deepcopy(self.proto)

    def nodes(self) -> list[Any]:
        return [node for graph in graphs_in(self.proto.graph) for node in graph.node]

    def _initializers(self) -> list[Any]:
        return [tensor for graph in graphs_in(self.proto.graph) for tensor in graph.initializer]

    def elements(self, inputs: Sequence[Array]) -> int:
        """Count the elements of the weights, and of these inputs or else of the declared ones."""
        count = sum(math.prod(tensor.dims) for tensor in self._initializers())
        shapes = [array.shape for array in inputs] or [p.sizes or () for p in self.parameters]
        for shape in shapes:
            count += math.prod(size for size in shape if isinstance(size, int))
        return count

    def weights(self) -> dict[str, Array]:
        tensors = self._initializers()
        return {t.name: numpy_helper.to_array(t) for t in tensors if t.data_type != t.STRING}

    def constants(self) -> Iterator[float]:
        inputs = {parameter.name for parameter in self.parameters}
        if any(
            node.op_type in ("IsNaN", "IsInf") and node.input[0] in inputs for node in self.nodes()
        ):
            yield math.nan
        for graph in graphs_in(self.proto.graph):
            yield from (a.f for a in _attributes(graph) if a.HasField("f"))
            for tensor in constant_tensors(graph):
                if math.prod(tensor.dims) <= TINY_TENSOR and tensor.data_type != tensor.STRING:
                    yield from map(float, numpy_helper.to_array(tensor).real.ravel())

    def is_random(self, inputs: Mapping[str, Any]) -> bool:
        def drops(node: Any) -> bool:
            known = {**self.weights(), **inputs}
            _, ratio, is_training = [*node.input, "", ""][:3]
            return bool(np.any(known.get(is_training, False)) and np.any(known.get(ratio, 0.5)))

        return any(
            node.op_type in _RANDOM_OPS or (node.op_type == "Dropout" and drops(node))
            for node in self.nodes()
        )

    @staticmethod
    @contextmanager
    def providing_onnx_mapping() -> Iterator[None]:
        """Provide `onnx.mapping` for importers from before onnx removed it."""
        if hasattr(onnx, "mapping"):
            yield
            return
        dtypes = {
            code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()
        }
        mapping = types.ModuleType("onnx.mapping")
        vars(mapping).update(TENSOR_TYPE_TO_NP_TYPE=dtypes)
        onnx.mapping = sys.modules["onnx.mapping"] = mapping
        try:
            yield
        finally:
            del onnx.mapping, sys.modules["onnx.mapping"]


def graphs_in(graph: Any) -> Iterator[Any]:
    """Yield a graph and the bodies of its Ifs and Loops."""
    yield graph
    for node in graph.node:
        yield from graphs_under(node)


def graphs_under(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        bodies = [attribute.g] if attribute.HasField("g") else attribute.graphs
        for body in bodies:
            yield from graphs_in(body)


def constant_tensors(graph: Any) -> list[Any]:
    """Return the initializers of one graph, and the tensors in the attributes of its nodes."""
    return [*graph.initializer, *(a.t for a in _attributes(graph) if a.HasField("t"))]


def _attributes(graph: Any) -> list[Any]:
    return [attribute for node in graph.node for attribute in node.attribute]


def _load(path: str) -> Any:
    if not Path(path).is_file():
        raise SourceError(f"there is no model file {path}")
    with Attempt() as attempt:
        return onnx.load(path)
    raise SourceError(
        f"cannot read {path}: {attempt.error}\nonnx's checker: {checker_complaint(path)}"
    )


def _parameter(value: Any) -> Parameter:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return Parameter(value.name, "other")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    sizes = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Parameter(value.name, "tensor", dtype, sizes)


def _size(dimension: Any) -> Size:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return Symbol(dimension.dim_param) if dimension.dim_param else None
