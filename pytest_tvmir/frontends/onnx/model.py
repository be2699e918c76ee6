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
from pytest_tvmir.frontends.onnx import reference
from pytest_tvmir.frontends.onnx.reference import OnnxReference, checker_complaint
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.signatures import Parameter, Symbol

_SMALL_TENSOR = 4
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
    def leaning(self) -> list[OnnxReference]:
        """The references that round half-way values up and down, if the model quantizes."""
        if any(node.op_type in reference.ROUNDING_OPS for node in self.proto.graph.node):
            with Attempt():
                models = (reference.leaning(self.proto, sign) for sign in (1, -1))
                return [OnnxReference(model, like=self.reference) for model in models]
        return []

    @cached_property
    def widened(self) -> OnnxReference:
        """The reference for the same model in float64."""
        proto, narrow = self.copy(), (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        for graph in graphs_in(proto.graph):
            attributes = [attribute for node in graph.node for attribute in node.attribute]
            for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
                if tensor.data_type in narrow:
                    wide = numpy_helper.to_array(tensor).astype("float64")
                    tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
            for value in (*graph.input, *graph.output, *graph.value_info):
                if value.type.tensor_type.elem_type in narrow:
                    value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
            for attribute in attributes:
                if attribute.name == "to" and attribute.i in narrow:
                    attribute.i = onnx.TensorProto.DOUBLE
        return OnnxReference(proto)

    def copy(self) -> Any:
        """For an importer, which may write to it."""
        return copy.deepcopy(self.proto)

    def nodes(self) -> list[Any]:
        return [node for graph in graphs_in(self.proto.graph) for node in graph.node]

    def elements(self, inputs: Sequence[Array]) -> int:
        """Count those of the weights, and of these inputs or else of the declared ones."""
        weights = sum(math.prod(t.dims) for g in graphs_in(self.proto.graph) for t in g.initializer)
        shapes = [array.shape for array in inputs] or [p.sizes or () for p in self.parameters]
        return weights + sum(math.prod(n for n in shape if isinstance(n, int)) for shape in shapes)

    def weights(self) -> dict[str, Array]:
        tensors = (t for graph in graphs_in(self.proto.graph) for t in graph.initializer)
        return {t.name: numpy_helper.to_array(t) for t in tensors if t.data_type != t.STRING}

    def constants(self) -> Iterator[float]:
        inputs = {parameter.name for parameter in self.parameters}
        if any(
            node.op_type in ("IsNaN", "IsInf") and node.input[0] in inputs for node in self.nodes()
        ):
            yield math.nan
        for graph in graphs_in(self.proto.graph):
            attributes = [attribute for node in graph.node for attribute in node.attribute]
            yield from (a.f for a in attributes if a.HasField("f"))
            for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
                if math.prod(tensor.dims) <= _SMALL_TENSOR and tensor.data_type != tensor.STRING:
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
    def lending_old_names() -> Iterator[None]:
        """Lend `onnx.mapping` to importers from before onnx removed it."""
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
    """A graph and the bodies of its Ifs and Loops."""
    yield graph
    for node in graph.node:
        yield from graphs_under(node)


def graphs_under(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs_in(graph)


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
    sizes = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else Symbol(size.dim_param)
        if size.dim_param
        else None
        for size in tensor.shape.dim
    )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Parameter(value.name, "tensor", dtype, sizes if tensor.HasField("shape") else None)
