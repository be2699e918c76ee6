"""`exec_mode="compiled"`, in which the Relax VM's own code is built too."""

import pytest
import torch
from tvm import relax, te

from pytest_tvmir import BuildError

x = torch.arange(4.0)


def test_a_fault_of_that_mode_shows_only_there(check, monkeypatch):
    def refuse(builder, module):
        raise RuntimeError("no code for this")

    assert check.passes(torch.exp, x, frontend="fx", exec_mode="compiled")
    monkeypatch.setattr(relax._ffi_api, "VMTIRCodeGen", refuse)
    assert check.passes(torch.exp, x, frontend="fx")
    with pytest.raises(BuildError, match="building for llvm in the VM's compiled mode failed"):
        check(torch.exp, x, frontend="fx", exec_mode="compiled")
    assert "exec_mode='compiled'" in check.repro


def test_mistakes(check):
    a = te.placeholder((4,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i])])
    with pytest.raises(ValueError, match="exec_mode= is for Relax"):
        check(function, reference=lambda a: a, exec_mode="compiled")
    with pytest.raises(ValueError, match='takes "bytecode" or "compiled", not \'jit\''):
        check(torch.exp, x, exec_mode="jit")
