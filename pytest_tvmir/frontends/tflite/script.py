"""Start a repro script from a TFLite model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pytest_tvmir.frontends.script_start import SPELLED_WEIGHTS, ScriptStart, keyword_options
from pytest_tvmir.frontends.tflite.model import TfliteModel, name_in
from pytest_tvmir.frontends.tflite.reference import (
    OPTIMIZED_KERNELS,
    REFERENCE_KERNELS,
    interpret,
    slack,
)
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.literals import as_numbers, literal, wrapped

_WIDTH = 88  # A longer call or list gets a line for each item.
# These fields are written as members of the schema's enumerations, and not as numbers.
_ENUMERATIONS = {
    "builtinCode": "BuiltinOperator",
    "builtinOptions2Type": "BuiltinOptions2",
    "builtinOptionsType": "BuiltinOptions",
    "type": "TensorType",
}
_IMPORTS = (
    "import flatbuffers",
    "import tflite",
    "from ai_edge_litert import schema_py_generated as schema",
    "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
    "from tvm.relax.frontend.tflite import from_tflite",
)
_SETUP = """def table(kind, **fields):
    made = getattr(schema, kind + "T")()
    vars(made).update(fields)
    return made


def buffer(array):
    return table("Buffer", data=np.frombuffer(array.tobytes(), "uint8"))


np.random.seed(0)
model = {model}
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"TFL3")
content = bytes(builder.Output())
inputs = {inputs}

"""
_REFERENCE = """kernels = OpResolverType.{kernels}
interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
feeds = {{}}
for details, x in zip(interpreter.get_input_details(), inputs):
    if details["dtype"] == np.complex64:  # TVM has complex values as pairs.
        x = x.view("complex64")[..., 0]
    interpreter.resize_tensor_input(details["index"], x.shape)
    feeds[details["index"]] = x
interpreter.allocate_tensors()
for index, x in feeds.items():
    interpreter.set_tensor(index, x)
interpreter.invoke()
expected = [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]
expected = [np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y for y in expected]
# How far each may be off: by a step if quantized, and by anything where TFLite leaves it open.
slack = {slack}

"""


def write(
    model: TfliteModel,
    options: Mapping[str, Any],
    inputs: Sequence[Array],
    most: int,
    compares: bool,
) -> ScriptStart:
    """Start a repro of a model. The last three parameters are those of `Part.write`."""
    reference = ""
    expected: list[Array] = []
    if compares:
        expected = interpret(model, inputs)
        found = slack(model, inputs, expected)
        amounts = [np.asarray(found.get(place, 0), float) for place in range(len(model.outputs))]
        if any(amount.ndim for amount in amounts):  # Where the padding lies depends on the inputs.
            most = max([most, *(array.size for array in inputs)])
        reference = _REFERENCE.format(
            kernels=REFERENCE_KERNELS if model.is_quantized else OPTIMIZED_KERNELS,
            slack=_group("[", [_array(a, None) for a in amounts], "]"),
        )
    setup = _SETUP.format(
        model=_model(model, max(most, SPELLED_WEIGHTS)),
        inputs=_group("[", [_array(array, most) for array in inputs], "]"),
    )
    keywords = keyword_options({k: v for k, v in options.items() if v})
    conversion = f"mod = from_tflite(tflite.Model.GetRootAsModel(content, 0){keywords})\n"
    return ScriptStart(_IMPORTS, setup + reference, conversion, expected, has_slack=True)


def _model(model: TfliteModel, most: int) -> str:
    typed = {tensor.buffer: array for _, array, tensor in model.constants()}
    buffers = [
        f"buffer({_array(typed[n], most)})" if n in typed else _source(buffer)
        for n, buffer in enumerate(model.tables.buffers)
    ]
    return _table(model.tables, buffers=_group("[", buffers, "]"))


def _table(table: Any, **written: str) -> str:
    """Write a table without its default fields. `written` has the source of some fields."""
    defaults = vars(type(table)())
    fields = []
    for name, value in vars(table).items():
        if name in _ENUMERATIONS and (value or name == "builtinCode"):
            owner = _ENUMERATIONS[name]
            member = name_in(getattr(schema, owner), value)
            written[name] = member if member.isdigit() else f"schema.{owner}.{member}"
        is_default = (np.isscalar(value) or value is None) and value == defaults[name]
        if name in written or not is_default:
            fields.append(f"{name}={written.get(name) or _source(value)}")
    return _group("table(", [f'"{type(table).__name__.removesuffix("T")}"', *fields], ")")


def _source(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return wrapped(as_numbers(value))
    if isinstance(value, list):
        return _group("[", [_source(item) for item in value], "]")
    if isinstance(value, float | np.floating):
        value = np.float32(value)  # The schema has no wider floats.
    if isinstance(value, np.generic):
        return as_numbers(value)
    return _table(value) if hasattr(value, "Pack") else repr(value)


def _array(array: Array, most: int | None) -> str:
    return wrapped(literal(array, "np", most))


def _group(opening: str, items: Sequence[str], closing: str) -> str:
    """Write items between brackets, on one line if they fit."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    lines = "".join(f"\n{item}," for item in items).replace("\n", "\n    ")
    return f"{opening}{lines}\n{closing}"
