"""ONNX to Relax."""

from __future__ import annotations

from typing import Any

from tvm.relax.frontend import onnx as importers

from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends.graph import SourceGraph
from pytest_tvmir.frontends.interface import Converted, Sample
from pytest_tvmir.frontends.onnx.graph import OnnxGraph
from pytest_tvmir.frontends.onnx.model import OnnxSource, copy_of, with_old_onnx_names
from pytest_tvmir.ir.programs.relax import RelaxProgram


class RelaxOnnxSource(OnnxSource):
    frontend = "onnx"
    has_graph = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.check_options(importers.from_onnx, positional=1)

    def import_model(self, model: Any) -> RelaxProgram:
        with with_old_onnx_names():
            return RelaxProgram(importers.from_onnx(model, **self.case.options))

    def convert(self) -> Converted:
        return Converted(self.import_model(copy_of(self.model)), self.weights())

    def graph(self, sample: Sample) -> SourceGraph:
        return OnnxGraph(self.model, self.feeds(sample), self.import_model, self.case.options)
