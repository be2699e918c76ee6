"""PyTorch to Relay through TorchScript."""

from __future__ import annotations

import torch
from tvm import relay

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import Converted
from pytest_tvmir.frontends.torch.base import TorchSource
from pytest_tvmir.frontends.torch.copies import weights_of
from pytest_tvmir.ir.programs.relay import RelayProgram


class RelayTorchSource(TorchSource):
    frontend = "relay-torch"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.refuse("dynamic_shapes")
        self.check_options(relay.frontend.from_pytorch, positional=2)
        # Tracing for TorchScript runs the model for real, so its copy shares nothing.
        self._module, self._call = self.prepare(case.model, share_parameters=False)
        self._script = self._module
        if not isinstance(self._module, torch.jit.ScriptModule):
            self._module.forward = self._call.flat_function(self._module.forward)
            with failing_as(SourceError, "torch.jit cannot trace the model"), torch.no_grad():
                buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
                inputs = tuple(values.copied(self._call.tensors))
                self._script = torch.jit.trace(
                    self._module, inputs, check_trace=False, strict=False
                )
                for buffer, initial in buffers:
                    buffer.copy_(initial)

    def convert(self) -> Converted:
        names = self._call.names
        inputs = [
            (name, (tuple(tensor.shape), values.dtype_name(tensor)))
            for name, tensor in zip(names, self._call.tensors, strict=True)
        ]
        module, weights = relay.frontend.from_pytorch(self._script, inputs, **self.case.options)
        return Converted(RelayProgram(module, weights, names), weights_of(self._module))
