"""Start a repro script from an ONNX model."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.frontends.onnx.reference import OnnxReference
from pytest_tvmir.frontends.script_start import SPELLED_WEIGHTS, ScriptStart, keyword_options
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.literals import literal, wrapped

_IMPORTS = (
    "from onnx import TensorProto, helper, numpy_helper",
    "from tvm.relax.frontend.onnx import from_onnx",
)
_SETUP = """np.random.seed(0)
graph = {graph}
opsets = [{opsets}]
model = helper.make_model(graph, opset_imports=opsets, ir_version={ir_version})
inputs = {inputs}
feeds = dict(zip({names!r}, inputs))
expected = {reference}.run(None, feeds)

"""
_REFERENCES = {
    True: ("import onnxruntime", "onnxruntime.InferenceSession(model.SerializeToString())"),
    False: ("import onnx.reference", "onnx.reference.ReferenceEvaluator(model)"),
}


def write(
    model: Any,
    options: Mapping[str, Any],
    expected: Sequence[Any],
    inputs: Sequence[Array],
    most: int,
    compares: bool,
) -> ScriptStart:
    runner = OnnxReference(model)
    reference_import, reference = _REFERENCES[runner.caveat is None]
    setup = _SETUP.format(
        reference=reference,
        graph=_graph(model.graph, max(most, SPELLED_WEIGHTS)),
        opsets=", ".join(
            f"helper.make_opsetid({o.domain!r}, {o.version})" for o in model.opset_import
        ),
        ir_version=runner.ir_version,
        inputs=_block(wrapped(literal(array, "np", most), "") for array in inputs),
        names=[value.name for value in model.graph.input][: len(inputs)],
    )
    return ScriptStart(
        (*_IMPORTS, reference_import),
        setup,
        f"mod = from_onnx(model{keyword_options(options)})\n",
        expected,
        has_weights_as_parameters=bool(options.get("keep_params_in_input")),
    )


def _block(items: Iterable[str], brackets: str = "[]") -> str:
    lines = "".join(textwrap.indent(item, "    ") + ",\n" for item in items)
    return f"{brackets[0]}\n{lines}{brackets[1]}" if lines else brackets


def _graph(graph: Any, most: int) -> str:
    arguments = [
        _block(_node(node, most) for node in graph.node),
        '"graph"',
        _block(map(_value, graph.input)),
        _block(map(_value, graph.output)),
        _block(_tensor(tensor, most) for tensor in graph.initializer),
    ]
    return "helper.make_graph" + _block(arguments, "()")


def _node(node: Any, most: int) -> str:
    keywords = {a.name: _attribute(helper.get_attribute_value(a), most) for a in node.attribute}
    if node.domain:
        keywords["domain"] = repr(node.domain)
    written = "".join(
        f", {name}={value}" if name.isidentifier() else f", **{{{name!r}: {value}}}"
        for name, value in keywords.items()
    )
    return f"helper.make_node({node.op_type!r}, {list(node.input)}, {list(node.output)}{written})"


def _attribute(value: Any, most: int) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_attribute(item, most) for item in value)}]"
    if isinstance(value, onnx.TensorProto):
        return _tensor(value, most)
    if isinstance(value, onnx.GraphProto):
        return _graph(value, most)
    text = repr(value.decode() if isinstance(value, bytes) else value)
    return f'float("{text}")' if text in ("inf", "-inf", "nan") else text


def _tensor(tensor: Any, most: int) -> str:
    array = wrapped(literal(numpy_helper.to_array(tensor), "np", most), "")
    return f"numpy_helper.from_array({array}, {tensor.name!r})"


def _value(value: Any) -> str:
    tensor = value.type.tensor_type
    sizes = [
        s.dim_value if s.HasField("dim_value") else s.dim_param or None for s in tensor.shape.dim
    ]
    dtype = f"TensorProto.{onnx.TensorProto.DataType.Name(tensor.elem_type)}"
    shape = sizes if tensor.HasField("shape") else None
    return f"helper.make_tensor_value_info({value.name!r}, {dtype}, {shape})"
