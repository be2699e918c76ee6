"""Checks without snapshots, and faults planted in TVM's real converters."""

import onnx.parser
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter
from tvm.relax.frontend.torch.fx_translator import TorchFXImporter

from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.core.records import Case, Settings
from pytest_tvmir.reporting.failure import message


def check(model, *inputs, settings=None, **arguments):
    """Raise as the fixture does, or give the Outcome."""
    outcome = evaluate(Case(model, inputs, **arguments), settings or Settings(timeout=120))
    if outcome.failures:
        raise outcome.failures[0].error(message(outcome.failures))
    return outcome


def plant(monkeypatch, op, emit, frontend="export"):
    """Make the importer convert `op` to `emit(*operands)`."""
    importer = {"export": ExportedProgramImporter, "fx": TorchFXImporter}[frontend]
    create = importer.create_convert_map

    def create_with_fault(self):
        def planted(node):
            return self.block_builder.emit(emit(*self.retrieve_args(node)))

        return {**create(self), op: planted}

    monkeypatch.setattr(importer, "create_convert_map", create_with_fault)


def onnx_model(graph):
    """From a graph in onnx's text syntax, less its name."""
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> model {graph}')
