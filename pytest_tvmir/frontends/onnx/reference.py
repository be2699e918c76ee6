"""Run an ONNX model on onnxruntime, or on onnx's own evaluator where that lacks an op.

Copies of a model settle, each in another way, a result that ONNX leaves open.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.tracebacks import Attempt, failing_as

_FATAL_ONLY = 4  # This is onnxruntime's highest level of logging.
_FIRST_WITH_FUNCTIONS = 8  # A model of an older IR version cannot have functions of its own.
# onnxruntime can exchange only these types with numpy.
_NUMPY_TYPES = {"BOOL", "FLOAT", "FLOAT16", "DOUBLE", "STRING", "UNDEFINED"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}

# The place of the output's scale among the operands.
_OUTPUT_SCALES = {"QLinearConv": 6, "QLinearMatMul": 6}
ROUNDING_OPS = {"QuantizeLinear", *_OUTPUT_SCALES}
_SUM_ERROR = 2.0**-18  # Of a tensor's largest value: what float32 may lose in a sum.
_DEFINES_WIDE_SHIFTS = 28  # From this opset on, a shift by the width or more has a result.
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


class OnnxReference:
    """A model that is ready to run, on onnxruntime if that takes it."""

    def __init__(
        self, model: Any, path: str | None = None, like: OnnxReference | None = None
    ) -> None:
        """Load a model. With `path`, onnxruntime reads the file itself, as it must above 2 GB.

        A part of a model, whose outputs have no types, is run `like` the whole.
        """
        self._model = model
        self.ir_version = model.ir_version
        self._refusal: str | None = like._refusal if like else None
        self.lacks_a_kernel = False
        """Whether that is the only reason why onnxruntime refuses the model."""
        if self._refusal is None:
            with Attempt() as attempt:
                _require_numpy_types(model)
                self._runner = self._session(path)
            if attempt.error:
                self._refusal = " ".join(str(attempt.error).split())
                self.lacks_a_kernel = type(attempt.error).__name__ == "NotImplemented"
                # The evaluator would run nearly anything.
                if complaint := checker_complaint(model):
                    raise SourceError(self._cannot_run(f"rejects it: {complaint}")) from None
        if self._refusal is not None:
            self._runner = self._evaluated(lambda: ReferenceEvaluator(model))
        self.is_onnxruntime = self._refusal is None
        self.name = "onnxruntime" if self.is_onnxruntime else "onnx's evaluator"

    @property
    def caveat(self) -> str | None:
        if self._refusal is None:
            return None
        return (
            "onnx's evaluator is a fallback, and has faults of its own. "
            "Pass reference=, or an opset that runs. "
            f"onnxruntime refused the model: {self._refusal}"
        )

    def _session(self, path: str | None) -> Any:
        def session(source: Any) -> Any:
            return onnxruntime.InferenceSession(source, _options(), ["CPUExecutionProvider"])

        with Attempt():
            return session(path or self._model.SerializeToString())
        # onnx writes its newest IR version, which onnxruntime may not know yet.
        needed = onnx.helper.find_min_ir_version_for(self._model.opset_import, True)
        lowered = copy.deepcopy(self._model)
        lowered.ir_version = min(self.ir_version, max(needed, _FIRST_WITH_FUNCTIONS))
        runner = session(lowered.SerializeToString())
        self.ir_version = lowered.ir_version
        return runner

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        if self._refusal is not None:
            return self._evaluated(lambda: self._runner.run(None, dict(feeds)))
        try:
            with failing_as(SourceError, "onnxruntime cannot run the model"):
                return self._runner.run(None, dict(feeds))
        except SourceError as error:
            complaint = checker_complaint(self._model)
            raise SourceError(
                f"{error}\nonnx's checker: {complaint or 'accepts the model'}"
            ) from None

    @property
    def other_name(self) -> str | None:
        return "onnx's evaluator" if self._refusal is None else None

    def run_on_the_evaluator(self, feeds: Mapping[str, Any]) -> list[Any]:
        return list(ReferenceEvaluator(self._model).run(None, dict(feeds)))

    def _evaluated(self, work: Any) -> Any:
        """Do some work on onnx's evaluator. If that fails too, no reference can run the model."""
        with failing_as(SourceError, self._cannot_run("accepts it") + "\nonnx's evaluator"):
            return work()

    def _cannot_run(self, verdict: str) -> str:
        return (
            "no reference can run the model\n"
            f"onnx's checker {verdict}\n"
            f"onnxruntime: {self._refusal}"
        )


def checker_complaint(model: Any) -> str | None:
    with Attempt() as attempt:
        onnx.checker.check_model(model, full_check=True)
    return " ".join(str(attempt.error).split()) if attempt.error else None


def opset_of(model: Any) -> int:
    """Return the version of the standard ops that a model imports."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)


def _require_numpy_types(model: Any) -> None:
    for value in (*model.graph.input, *model.graph.output):
        name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
        if name not in _NUMPY_TYPES:
            raise TypeError(f"it cannot pass {name} to or from numpy")


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # Its errors come as exceptions too.
    # The reference should compute the graph as written, and have no threads to lose in a fork.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return options


class _Emitter:
    """Appends nodes to a graph's new list."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __call__(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"tvmir.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: str) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def with_biased_rounding(model: Any, sign: int) -> Any:
    """Round up, or down, each computed value that lies all but half way between two steps."""
    types = _types(model)
    # ONNX says how a tie is rounded, so only an error in an earlier op leaves that open.
    computed = (name for node in model.graph.node if node.input for name in node.output)
    inexact = {name for name in computed if types.get(name) in (None, TensorProto.FLOAT)}

    def change(node: Any, emit: _Emitter) -> None:
        if place := _OUTPUT_SCALES.get(node.op_type):
            factor = emit.constant(1 - sign * _SUM_ERROR, "float32")
            node.input[place] = emit("Mul", node.input[place], factor)
        elif node.op_type == "QuantizeLinear" and node.input[0] in inexact:
            largest = emit("ReduceMax", emit("Abs", node.input[0]), keepdims=0)
            error = emit("Mul", largest, emit.constant(sign * _SUM_ERROR, "float32"))
            node.input[0] = emit("Add", node.input[0], error)

    return _changed(model, change)


def with_choice(model: Any, choice: int) -> Any:
    """Return a copy that settles open results by `choice`, or None if the model has none."""
    types = _types(model)
    opset = opset_of(model)

    def change(node: Any, emit: _Emitter) -> None:
        if node.op_type in ("Cast", "CastLike") and types.get(node.input[0]) in _FLOATS:
            _settle_a_cast(node, emit, types.get(node.output[0], TensorProto.FLOAT), choice)
        elif node.op_type == "BitShift" and opset < _DEFINES_WIDE_SHIFTS:
            _settle_a_shift(node, emit, types.get(node.input[1], TensorProto.UINT8), choice)
        elif node.op_type in ("Scatter", "ScatterElements", "ScatterND") and choice % 2:
            _reverse_the_updates(node, emit, model)

    changed = _changed(model, change)
    return changed if len(changed.graph.node) > len(model.graph.node) else None


def spread(outputs: Sequence[Any], others: Sequence[Sequence[Any]]) -> dict[int, Any]:
    """Give how far each element of the outputs lies from its like in the other runs."""
    found = {}
    for place, (output, *alike) in enumerate(zip(outputs, *others, strict=True)):
        if isinstance(output, np.ndarray) and all(np.shape(a) == output.shape for a in alike):
            with np.errstate(all="ignore"):
                distances = [abs(a.astype("float64") - output.astype("float64")) for a in alike]
            found[place] = np.nan_to_num(np.max(distances, axis=0), posinf=0)
    return found


def _settle_a_cast(node: Any, emit: _Emitter, to: int, choice: int) -> None:
    """Put `choice` in place of each float that the integer type cannot hold."""
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "iu":
        return
    limits = np.iinfo(dtype)
    x = emit("Cast", node.input[0], to=TensorProto.DOUBLE)
    above = emit("Greater", x, emit.constant(limits.min - 1, "float64"))
    below = emit("Less", x, emit.constant(limits.max + 1, "float64"))
    fits = emit("And", above, below)
    node.input[0] = emit("Where", fits, x, emit.constant(choice, "float64"))


def _settle_a_shift(node: Any, emit: _Emitter, dtype: int, choice: int) -> None:
    """Shift by `choice` wherever the count is the width of the type or more."""
    width = 8 * helper.tensor_dtype_to_np_dtype(dtype).itemsize
    count = emit("Cast", node.input[1], to=TensorProto.DOUBLE)
    fits = emit("Less", count, emit.constant(width, "float64"))
    settled = emit("Where", fits, count, emit.constant(choice % width, "float64"))
    node.input[1] = emit("Cast", settled, to=dtype)


def _reverse_the_updates(node: Any, emit: _Emitter, model: Any) -> None:
    """Make a scatter write in reverse. Where indices repeat, it may keep any of their values."""
    if node.op_type == "ScatterND":
        axes = list(range(_rank(model, node.input[1]) - 1))
    else:
        axes = [next((a.i for a in node.attribute if a.name == "axis"), 0)]
    if not axes:
        return
    starts = steps = [-1] * len(axes)
    ends = [np.iinfo("int64").min] * len(axes)
    backwards = [emit.constant(each, "int64") for each in (starts, ends, axes, steps)]
    for place in (1, 2):
        node.input[place] = emit("Slice", node.input[place], *backwards)


def _rank(model: Any, name: str) -> int:
    graph = onnx.shape_inference.infer_shapes(model).graph
    ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in (*graph.input, *graph.value_info)}
    ranks |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    return ranks.get(name) or 2


def _types(model: Any) -> dict[str, int]:
    """Return the element type of each value for which it can be inferred."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in typed}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: code for name, code in types.items() if code}


def _changed(model: Any, change: Callable[[Any, _Emitter], None]) -> Any:
    """Copy a model. `change` may edit each node, and emit others that go before it."""
    changed = copy.deepcopy(model)
    emit = _Emitter()
    for node in map(copy.deepcopy, model.graph.node):
        change(node, emit)
        emit.nodes.append(node)
    del changed.graph.node[:]
    changed.graph.node.extend(emit.nodes)
    return changed
