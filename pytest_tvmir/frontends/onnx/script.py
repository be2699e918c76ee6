"""Start a repro script from an ONNX model, which it holds in onnx's own text form."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.onnx.model import constant_tensors, graphs_in
from pytest_tvmir.frontends.onnx.reference import OnnxReference
from pytest_tvmir.frontends.script_start import (
    SPELLED_WEIGHTS,
    PlainCall,
    ScriptStart,
    keyword_options,
)
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.literals import literal, wrapped

SIZES_ONLY = ("Shape", "Size")  # These ops do not read the values of their operand.

_IMPORTS = ("import onnx", "from tvm.relax.frontend.onnx import from_onnx")


def write(
    model: Any,
    options: Mapping[str, Any],
    expected: Sequence[Any],
    inputs: Sequence[Array],
    most: int,
    compares: bool,
) -> ScriptStart:
    """Start a repro of a model. The last three parameters are those of `Part.write`."""
    runner = OnnxReference(model)
    if runner.is_onnxruntime:
        reference_import = "import onnxruntime"
        session = "onnxruntime.InferenceSession(model.SerializeToString())"
    else:
        reference_import = "import onnx.reference"
        session = "onnx.reference.ReferenceEvaluator(model)"
    model = _with_output_shapes(model)
    model.ir_version = runner.ir_version
    model.graph.name = "main"
    weights = _take_large_weights(model.graph, max(most, SPELLED_WEIGHTS))
    listed = ", ".join(literal(array, "np", most) for array in inputs)
    setup = f"model = onnx.parser.parse_model({_quoted(_text_of(model))})\n"
    if weights or any(array.size > most for array in inputs):
        setup += "np.random.seed(0)\n"
    setup += f"{weights}inputs = {wrapped(f'[{listed}]')}\n"
    names = [value.name for value in model.graph.input][: len(inputs)]
    feeds = ", ".join(f"{name!r}: inputs[{place}]" for place, name in enumerate(names))
    only = "[0]" if len(model.graph.output) == 1 else ""
    return ScriptStart(
        (*_IMPORTS, reference_import),
        setup,
        f"mod = from_onnx(model{keyword_options(options)})\n",
        expected,
        has_weights_as_parameters=bool(options.get("keep_params_in_input")),
        reference=f"session = {session}\nexpected = session.run(None, {{{feeds}}}){only}\n",
        plain=PlainCall(may_give_sizes=any(n.op_type in SIZES_ONLY for n in model.graph.node)),
    )


def _with_output_shapes(model: Any) -> Any:
    """Return a copy whose outputs have the sizes that can be inferred."""
    model = copy.deepcopy(model)
    with Attempt():
        inferred = onnx.shape_inference.infer_shapes(model)
        for output, known in zip(model.graph.output, inferred.graph.output, strict=True):
            sizes = output.type.tensor_type.shape.dim, known.type.tensor_type.shape.dim
            for size, inferred_size in zip(*sizes, strict=False):
                if inferred_size.HasField("dim_value"):
                    size.dim_value = inferred_size.dim_value
    return model


def _take_large_weights(graph: Any, most: int) -> str:
    """Remove the large weights, and write lines that put random ones in their place."""
    lines = ""
    for tensor in list(graph.initializer):
        array = numpy_helper.to_array(tensor)
        if array.size > most:
            graph.initializer.remove(tensor)
            values = literal(array, "np", most)
            lines += f"weight = onnx.numpy_helper.from_array({values}, {tensor.name!r})\n"
            lines += "model.graph.initializer.append(weight)\n"
    return lines


def _text_of(model: Any) -> str:
    """Print a model, and raise if the text does not parse."""
    for each in graphs_in(model.graph):
        for tensor in constant_tensors(each):
            # The printer leaves out the raw bytes of some dtypes, so store them as numbers.
            array = numpy_helper.to_array(tensor)
            plain = helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel())
            tensor.CopyFrom(plain)
    printed = onnx.printer.to_text(model)
    header, _, graph = printed.partition("\n>\n")
    lines = (line.rstrip() for line in graph.strip().splitlines())
    text = "\n".join([f"<{' '.join(header[1:].split())}>", *lines])
    onnx.parser.parse_model(text)
    return text


def _quoted(text: str) -> str:
    if '"""' in text or "\\" in text or not text.replace("\n", "").isprintable():
        return repr(text)
    return f'"""\n{textwrap.indent(text, "    ")}\n"""'
