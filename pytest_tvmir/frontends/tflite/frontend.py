"""TFLite to Relax. LiteRT and the parser are an extra, imported only when a check needs them."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import failing_as
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.graph import Diagnosable, Graph
from pytest_tvmir.frontends.interface import TINY_TENSOR, Frontend, without_repeated_keywords
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.signatures import Parameter

_PACKAGES = ("ai_edge_litert", "tflite")


class Tflite(Frontend, Diagnosable):
    name = "tflite"
    importer = "tvm.relax.frontend.tflite.from_tflite"
    parameters_follow_options = True
    forks_to_run = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        if importlib.util.find_spec(str(self.importer).rpartition(".")[0]) is None:
            raise Unavailable("this TVM has no TFLite importer for Relax")
        try:
            for package in _PACKAGES:
                importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise UsageError(
                f"the tflite frontend needs {error.name}: install the extra [tflite]"
            ) from None
        from pytest_tvmir.frontends.tflite import inputs, model

        is_path = isinstance(case.model, str | os.PathLike)
        content = model.content_of(case.model)
        tables = model.tables_of(content, os.fspath(case.model) if is_path else "the model")
        self._model = model.TfliteModel(tables, content)
        if not self._model.outputs:
            raise SourceError("the model has no outputs")
        self.samples[1:] = without_repeated_keywords(self.samples[1:], len(self._model.inputs))
        self._inputs = inputs.TfliteInputs(self._model, self.options, self.samples[0])

    @classmethod
    def accepts(cls, model: Any) -> bool:
        if isinstance(model, str | os.PathLike):
            return Path(model).suffix.lower() == ".tflite"
        package = type(model).__module__.partition(".")[0]
        name = type(model).__name__
        return (
            isinstance(model, bytes | bytearray | memoryview)
            or (name == "Model" and hasattr(model, "_tab"))
            or (package == "tensorflow" and name.endswith("Function"))
        )

    @property
    def framework(self) -> str:
        return "LiteRT"

    @property
    def defines_nonfinite(self) -> bool:
        return False  # Most of LiteRT's kernels clamp their results.

    def parameters(self) -> list[Parameter]:
        return self._inputs.parameters

    def arguments(self, sample: Sample) -> list[Any]:
        return self._inputs.bind(sample)

    def made_inputs(self) -> list[Sample]:
        with failing_as(SourceError, "cannot make inputs of the model's sizes"):
            return self._inputs.made()

    def convert(self) -> Any:
        return importer_of(Tflite)(self._model.parsed(), **self._inputs.options)

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        from pytest_tvmir.frontends.tflite.reference import interpret

        arguments = self.arguments(Sample(inputs, keywords))
        return interpret(self._model, arguments, forks=not self.is_isolated)

    @property
    def other_framework(self) -> str | None:
        has_two = self._model.is_quantized and self.case.reference is None
        return "its optimized kernels" if has_two else None

    def run_in_other_framework(self, /, *inputs: Any, **keywords: Any) -> Any:
        from pytest_tvmir.frontends.tflite.reference import interpret

        arguments = self.arguments(Sample(inputs, keywords))
        return interpret(self._model, arguments, is_optimized=True)

    def unrounded(self, sample: Sample) -> list[Array] | None:
        from pytest_tvmir.frontends.tflite.reference import unrounded

        with suppress(SourceError):
            return unrounded(self._model, self.arguments(sample))
        return None

    def results(self, outputs: list[Any]) -> list[Any]:
        from pytest_tvmir.frontends.tflite.model import as_pairs

        return list(map(as_pairs, outputs))

    def slack(self, sample: Sample, outputs: Sequence[Any]) -> dict[int, Any]:
        from pytest_tvmir.frontends.tflite.reference import slack

        return {
            place: amount
            for place, amount in slack(self._model, self.arguments(sample), outputs).items()
            if place < len(outputs) and np.shape(amount) in ((), np.shape(outputs[place]))
        }

    def weights(self) -> dict[str, Array]:
        from pytest_tvmir.frontends.tflite.model import named_weights

        return named_weights(self._model, self.program.module) if self.program else {}

    def constants(self) -> Iterable[float]:
        small = (a for _, a, _ in self._model.constants() if a.size <= TINY_TENSOR)
        return [float(number) for array in small for number in array.real.ravel()]

    def why_unspecified(self) -> Reason | None:
        from pytest_tvmir.frontends.tflite.reference import random_tensors

        return Reason.RANDOM if random_tensors(self._model) >= set(self._model.outputs) else None

    def missing_ops(self, error: Exception) -> set[str]:
        from pytest_tvmir.frontends.tflite.graph import converters

        if not isinstance(error, NotImplementedError):
            return set()
        known = converters(self._model, importer_of(Tflite), self.options)
        return self._model.all_kinds() - known.keys()

    def graph(self, sample: Sample) -> Graph:
        from pytest_tvmir.frontends.tflite.graph import TfliteGraph

        if self.case.unverified and not (sample.args or sample.kwargs):
            sample = self.made_inputs()[0]
        return TfliteGraph(
            self._model, self.arguments(sample), importer_of(Tflite), self._inputs.options
        )
