"""Checks in this process, and faults planted in TVM's real converters."""

from pathlib import Path

import onnx.parser
import pytest
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter
from tvm.relax.frontend.torch.fx_translator import TorchFXImporter

from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.snapshot.lifecycle import pending_test
from pytest_tvmir.snapshot.options import Options


class Check:
    """Calls the real fixture, which blesses into a scratch folder.

    An argument such as `tvm_isolate="all"` stands for that flag on the command line.
    """

    def __init__(self, tvmir, item, folder):
        self._tvmir, self._config, self._folder = tvmir, item.config, folder
        self._test = pending_test(item)

    def __call__(self, model, *inputs, **arguments):
        flags = {name: arguments.pop(name) for name in list(arguments) if name.startswith("tvm_")}
        arguments["name"] = str(len(self._test.checks))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"update_snapshots": True, **flags}.items():
                patch.setattr(self._config.option, name, value)
            self._test.options = Options(self._config)
            self._test.options.snapshot_folder = self._folder
            if "passes" in arguments:
                return self._tvmir.check_pass(model, arguments.pop("passes"), *inputs, **arguments)
            return self._tvmir.check(model, *inputs, **arguments)

    @property
    def record(self):
        """What the reports get of the last check."""
        return self._test.checks[-1].record

    @property
    def snapshot(self):
        """The text that the last check would write."""
        return self._test.checks[-1].staged[1].text

    @property
    def repro(self):
        return Path(self.record.repro).read_text(encoding="utf-8")

    def passes(self, *arguments, **keywords):
        self(*arguments, **keywords)
        return self.record.verdict == "passed"

    def failure(self, *arguments, **keywords):
        with pytest.raises(CheckError):
            self(*arguments, **keywords)
        return self.record

    def forget(self):
        """Keeps these checks out of this run's own summary."""
        self._test.checks.clear()


def plant(monkeypatch, op, emit, frontend="export"):
    """Make the importer convert `op` to `emit(*operands)`."""
    importer = {"export": ExportedProgramImporter, "fx": TorchFXImporter}[frontend]
    create = importer.create_convert_map

    def create_with_fault(self):
        def planted(node):
            return self.block_builder.emit(emit(*self.retrieve_args(node)))

        return {**create(self), op: planted}

    monkeypatch.setattr(importer, "create_convert_map", create_with_fault)


def plant_in_onnx(monkeypatch, name, emit):
    """Make the importer convert the operator `name` to `emit(*operands)`."""
    from tvm.relax.frontend.onnx import onnx_frontend

    def planted(builder, inputs, *_):
        return emit(*inputs)

    monkeypatch.setattr(getattr(onnx_frontend, name), "get_converter", lambda opset: planted)


def onnx_model(graph):
    """From a graph in onnx's text syntax, less its name."""
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> model {graph}')
