"""The node test cases that come with onnx."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from pytest_tvmir.core.case import Case
from pytest_tvmir.extras.sweep.items import SuiteSample
from pytest_tvmir.printer.base import short_dtype


@functools.cache  # onnx makes them once, as it imports the modules that define them.
def operators(suite: str) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}


def keywords(test: Any) -> list[str]:
    """Return the further names by which `-k` finds a case: the type of its only node."""
    nodes = test.model.graph.node
    return [nodes[0].op_type] if len(nodes) == 1 else []


def samples_of(test: Any, most: int, is_probing: bool) -> Iterator[SuiteSample]:
    for index, pair in enumerate(test.data_sets[:most]):
        inputs, outputs = ([as_array(value) for value in values] for values in pair)
        # The case's own tolerance is meant for float32; the narrow types keep ours.
        dtypes = {str(getattr(output, "dtype", "")) for output in outputs}
        rtol = None if dtypes & {"float16", "bfloat16"} else test.rtol
        reference = None if is_probing else outputs
        call = call_of(test.model)
        case = Case(test.model, tuple(inputs), reference=reference, rtol=rtol, call=call)
        yield SuiteSample(str(index), case)


def call_of(model: Any) -> str:
    """Write a model as in `Softmax(x: f32[3, 4], axis=0), opset 13`."""
    graph = model.graph
    shown = [f"{value.name}: {_type(value.type)}" for value in graph.input]
    name = f"a graph of {len(graph.node)} nodes"
    if len(graph.node) == 1:
        name = graph.node[0].op_type
        shown += (f"{a.name}={_attribute(a)}" for a in graph.node[0].attribute)
    versions = [f", opset {o.version}" for o in model.opset_import if o.domain in ("", "ai.onnx")]
    return f"{name}({', '.join(shown)}){''.join(versions)}"


def _type(kind: Any) -> str:
    if not kind.HasField("tensor_type"):
        return str(kind.WhichOneof("value")).removesuffix("_type")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type).name
    sizes = (size.dim_param or str(size.dim_value) for size in kind.tensor_type.shape.dim)
    return f"{short_dtype(dtype)}[{', '.join(sizes)}]"


def _attribute(attribute: Any) -> str:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    if hasattr(value, "SerializeToString"):  # It is a tensor or a graph.
        return "..."
    return textwrap.shorten(repr(value), 60)


def as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value
