"""ONNX to Relax and to Relay. onnx is an extra, and is imported only when a check needs it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.graph import Diagnosable, Graph
from pytest_tvmir.frontends.interface import (
    Frontend,
    check_options,
    require_relay,
    without_repeated_keywords,
)
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Array, as_steps
from pytest_tvmir.tensors.signatures import Parameter, candidate_samples

_MOST_TO_EVALUATE = 2**16  # Elements. onnx's evaluator loops over many of them in Python.


class _FromOnnx(Frontend):
    """What the two importers share: the model and its reference."""

    has_open_results = True
    may_crash = True  # onnxruntime 1.23 dies of a division by zero.

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        try:
            from pytest_tvmir.frontends.onnx.model import OnnxModel
        except ModuleNotFoundError as error:
            raise UsageError(
                f"the {self.name} frontend needs {error.name}: install the extra [onnx]"
            ) from None
        self._onnx = OnnxModel(case.model)
        self.samples[1:] = without_repeated_keywords(self.samples[1:], len(self.parameters()))

    @property
    def framework(self) -> str:
        return self._onnx.reference.name

    @property
    def caveat(self) -> str | None:
        return self._onnx.reference.caveat

    @property
    def checks_its_inputs(self) -> bool:
        return self._onnx.reference.is_onnxruntime

    @property
    def defines_nonfinite(self) -> bool:
        # Some of onnxruntime's kernels drop NaN, and only onnx's evaluator shows which.
        return self._can_evaluate(self.samples[0])

    def _can_evaluate(self, sample: Sample) -> bool:
        return self._onnx.elements(values.arrays_in(sample)) <= _MOST_TO_EVALUATE

    def parameters(self) -> list[Parameter]:
        return self._onnx.parameters

    def made_inputs(self) -> list[Sample]:
        return candidate_samples(self.parameters(), [node.op_type for node in self._onnx.nodes()])

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        return self._onnx.reference.run(self._feeds(Sample(inputs, keywords)))

    def run_in_float64(self, /, *inputs: Any, **keywords: Any) -> Any:
        given = self._by_name(inputs, keywords)
        return self._onnx.widened.run({name: values.to_numpy(a) for name, a in given.items()})

    @property
    def other_framework(self) -> str | None:
        return self._onnx.reference.other_name if self.case.reference is None else None

    def run_in_other_framework(self, /, *inputs: Any, **keywords: Any) -> Any:
        sample = Sample(inputs, keywords)
        if not self._can_evaluate(sample):
            return None
        return self._onnx.reference.run_on_the_evaluator(self._feeds(sample))

    def run_with_choice(self, choice: int, sample: Sample) -> Any:
        from pytest_tvmir.frontends.onnx.reference import OnnxReference, with_choice

        model = with_choice(self._onnx.proto, choice)
        return None if model is None else OnnxReference(model).run(self._feeds(sample))

    def slack(self, sample: Sample, outputs: Sequence[Any]) -> dict[int, Any]:
        """Let a quantized value that lies half way between two steps take either."""
        from pytest_tvmir.frontends.onnx.reference import spread

        if not self._onnx.biased_references:
            return {}
        with Attempt():
            feeds = self._feeds(sample)
            plain = self._onnx.reference.run(feeds)
            others = [reference.run(feeds) for reference in self._onnx.biased_references]
            return {
                place: as_steps(amount)
                for place, amount in spread(plain, others).items()
                if place < len(outputs) and amount.shape == np.shape(outputs[place])
            }
        return {}

    def weights(self) -> dict[str, Array]:
        return self._onnx.weights()

    def constants(self) -> Iterable[float]:
        return self._onnx.constants()

    def why_unspecified(self) -> Reason | None:
        given = self._by_name(self.case.inputs, self.case.kwargs)
        return Reason.RANDOM if self._onnx.is_random(given) else None

    def _by_name(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Name the inputs without checking or converting them, as `_feeds` would."""
        names = [parameter.name for parameter in self.parameters()]
        return {**dict(zip(names, inputs, strict=False)), **keywords}

    def _feeds(self, sample: Sample) -> dict[str, Any]:
        return {p.name: a for p, a in zip(self.parameters(), self.arguments(sample), strict=True)}


class Onnx(_FromOnnx, Diagnosable):
    name = "onnx"
    importer = "tvm.relax.frontend.onnx.from_onnx"

    @classmethod
    def accepts(cls, model: Any) -> bool:
        if isinstance(model, str | os.PathLike):
            return Path(model).suffix.lower() == ".onnx"
        return type(model).__name__ == "ModelProto"

    def convert(self) -> Any:
        return self._import(self._onnx.copy())

    def missing_ops(self, error: Exception) -> set[str]:
        from pytest_tvmir.frontends.onnx.graph import ops_without_converter

        if not isinstance(error, tvm.error.OpNotImplemented):
            return set()
        return ops_without_converter(self._onnx.proto)

    def graph(self, sample: Sample) -> Graph:
        from pytest_tvmir.frontends.onnx.graph import OnnxGraph

        return OnnxGraph(self._onnx.proto, self._feeds(sample), self._import, self.options)

    def _import(self, proto: Any) -> Any:
        with self._onnx.providing_onnx_mapping():
            return importer_of(Onnx)(proto, **self.options)


class RelayOnnx(_FromOnnx):
    name = "relay-onnx"

    def __init__(self, case: Case) -> None:
        self._importer = require_relay(self.name).frontend.from_onnx
        check_options(case.options, self._importer)
        super().__init__(case)

    def convert(self) -> Program:
        from pytest_tvmir.ir.programs.relay import RelayProgram

        with self._onnx.providing_onnx_mapping():
            module, weights = self._importer(self._onnx.copy(), **self.options)
        return RelayProgram(module, weights, [parameter.name for parameter in self.parameters()])
