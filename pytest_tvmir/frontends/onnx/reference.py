"""Run an ONNX model: on onnxruntime, or on onnx's own evaluator where that lacks an op."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.foreign_errors import Attempt, failing_as

_FATAL_ONLY = 4
_FIRST_WITH_FUNCTIONS = 8  # Of the IR versions.
_NUMPY_TYPES = {"BOOL", "FLOAT", "FLOAT16", "DOUBLE", "STRING", "UNDEFINED"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


class OnnxReference:
    def __init__(
        self, model: Any, path: str | None = None, like: OnnxReference | None = None
    ) -> None:
        """With `path`, onnxruntime reads the file itself, as it must above 2 GB.

        A part of a model, whose outputs have no types, is run `like` the whole.
        """
        self._model, self.ir_version = model, model.ir_version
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
        with failing_as(SourceError, self._cannot_run("accepts it") + "\nonnx's evaluator"):
            return work()

    def _cannot_run(self, verdict: str) -> str:
        lines = f"onnx's checker {verdict}", f"onnxruntime: {self._refusal}"
        return "\n".join(["no reference can run the model", *lines])


def checker_complaint(model: Any) -> str | None:
    with Attempt() as attempt:
        onnx.checker.check_model(model, full_check=True)
    return " ".join(str(attempt.error).split()) if attempt.error else None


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
