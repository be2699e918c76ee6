"""PyTorch to Relay through TorchScript."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import check_options, require_relay
from pytest_tvmir.frontends.torch.base import TorchFrontend, private_module
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare


class RelayTorch(TorchFrontend):
    name = "relay-torch"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._importer = require_relay(self.name).frontend.from_pytorch
        check_options(self.options, self._importer, skipped=2)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)

    def capture(self) -> None:
        # Tracing for TorchScript runs the model for real, so its copy shares nothing.
        self._module, self._call = self.prepare(share_parameters=False)
        self._script = self._module
        if not isinstance(self._module, torch.jit.ScriptModule):
            self._module.forward = self._call.flat_function(self._module.forward)
            with failing_as(SourceError, "torch.jit cannot trace the model"), torch.no_grad():
                buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
                inputs = tuple(values.copied(self._call.tensors))
                self._script = torch.jit.trace(
                    self._module, inputs, check_trace=False, strict=False
                )
                for buffer, initial in buffers:  # Undo what that run has written.
                    buffer.copy_(initial)

    def convert(self) -> Program:
        from pytest_tvmir.ir.programs.relay import RelayProgram

        names = self._call.names
        inputs = [
            (name, (tuple(tensor.shape), values.dtype_name(tensor)))
            for name, tensor in zip(names, self._call.tensors, strict=True)
        ]
        module, weights = self._importer(self._script, inputs, **self.options)
        return RelayProgram(module, weights, names)

    def was_captured_for(self, sample: Sample, expected: Sequence[Any]) -> bool:
        """Run the trace, which holds only on one side of each branch."""
        if self.case.reference is not None or self._script is self._module:
            return True
        with Attempt(), torch.no_grad():
            outputs = private_module(self._script)(*values.copied(FlatCall(sample).tensors))
            return compare(values.flat_outputs(outputs), expected, Tolerance()) is None
        return False

    def weights(self) -> dict[str, Array]:
        # These are the model's own, and not those of the copy that the importer was given.
        return values.weights_of(private_module(self.model, share_parameters=True))
