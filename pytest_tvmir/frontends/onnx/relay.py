"""ONNX to Relay."""

from __future__ import annotations

from tvm import relay

from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends.interface import Converted
from pytest_tvmir.frontends.onnx.model import OnnxSource, copy_of, with_old_onnx_names
from pytest_tvmir.ir.programs.relay import RelayProgram


class RelayOnnxSource(OnnxSource):
    frontend = "relay-onnx"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.check_options(relay.frontend.from_onnx, positional=1)

    def convert(self) -> Converted:
        with with_old_onnx_names():
            module, weights = relay.frontend.from_onnx(copy_of(self.model), **self.case.options)
        inputs = [parameter.name for parameter in self.parameters]
        return Converted(RelayProgram(module, weights, inputs), self.weights())
