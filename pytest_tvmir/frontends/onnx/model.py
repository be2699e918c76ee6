"""What the frontends that start from ONNX share."""

from __future__ import annotations

import math
import os
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends import signatures
from pytest_tvmir.frontends.interface import Sample, Source
from pytest_tvmir.frontends.onnx.reference import OnnxReference, checker_complaint
from pytest_tvmir.ir.programs.base import Parameter
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.made_inputs import candidate_samples

_SMALL_TENSOR = 4


class OnnxSource(Source):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.refuse("dynamic_shapes")
        self._path = os.fspath(case.model) if isinstance(case.model, str | os.PathLike) else None
        self.model = _load(self._path) if self._path else case.model
        if not isinstance(self.model, onnx.ModelProto):
            raise SourceError(
                f"the {self.frontend} frontend takes an onnx.ModelProto or a path, "
                f"not a {type(self.model).__name__}"
            )
        graph = self.model.graph
        if not graph.output:
            raise SourceError(
                f"the model has no outputs; onnx's checker: {checker_complaint(self.model)}"
            )
        initialized = {tensor.name for tensor in graph.initializer}
        self.parameters = [_parameter(v) for v in graph.input if v.name not in initialized]
        if case.unverified:
            return
        if (
            not case.inputs
            and not case.kwargs
            and (case.reference is None or callable(case.reference))
        ):
            self.use_made_inputs(candidate_samples(self.parameters, self.op_types()))
        self.samples[1:] = [  # Inputs by name are not repeated beside a full set by position.
            Sample(sample.args) if len(sample.args) == len(self.parameters) else sample
            for sample in self.samples[1:]
        ]
        for sample in self.samples:
            self.arguments(sample)

    @cached_property
    def _reference(self) -> OnnxReference:
        return OnnxReference(self.model, self._path)

    @property
    def framework(self) -> str:  # type: ignore[override]
        return self._reference.name

    def op_types(self) -> list[str]:
        return [node.op_type for graph in graphs_in(self.model.graph) for node in graph.node]

    def weights(self) -> dict[str, Array]:
        tensors = (t for graph in graphs_in(self.model.graph) for t in graph.initializer)
        return {t.name: numpy_helper.to_array(t) for t in tensors if t.data_type != t.STRING}

    def constants(self) -> Iterator[float]:
        for graph in graphs_in(self.model.graph):
            attributes = [attribute for node in graph.node for attribute in node.attribute]
            yield from (a.f for a in attributes if a.HasField("f"))
            for tensor in (*graph.initializer, *(a.t for a in attributes if a.HasField("t"))):
                if math.prod(tensor.dims) <= _SMALL_TENSOR and tensor.data_type != tensor.STRING:
                    yield from map(float, numpy_helper.to_array(tensor).real.ravel())

    def arguments(self, sample: Sample) -> list[Any]:
        return signatures.bind(self.parameters, sample)

    def feeds(self, sample: Sample) -> dict[str, Any]:
        return {p.name: a for p, a in zip(self.parameters, self.arguments(sample), strict=True)}

    def run_framework(self, sample: Sample) -> Any:
        return self._reference.run(self.feeds(sample))


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph and the bodies of its Ifs and Loops."""
    yield graph
    for node in graph.node:
        yield from graphs_under(node)


def graphs_under(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs_in(graph)


def copy_of(model: Any) -> Any:
    """For an importer, which may write to it."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


@contextmanager
def with_old_onnx_names() -> Iterator[None]:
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


def _load(path: str) -> Any:
    if not Path(path).is_file():
        raise SourceError(f"there is no model file {path}")
    try:
        return onnx.load(path)
    except Exception as error:
        raise SourceError(
            f"cannot read {path}: {error}\nonnx's checker: {checker_complaint(path)}"
        ) from None


def _parameter(value: Any) -> Parameter:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return Parameter(value.name, "other")
    sizes = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Parameter(value.name, "tensor", dtype, sizes if tensor.HasField("shape") else None)
