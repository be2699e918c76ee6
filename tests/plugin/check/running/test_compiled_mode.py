"""`exec_mode="compiled"`, in which the Relax VM's own code is built too."""

import numpy as np
import pytest
import torch
import tvm
from pass_modules import graph, run_script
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


def test_a_pipeline_that_kills_an_object_twice(check):
    """This is apache/tvm#20200."""
    rows = relax.TensorType([tvm.tirx.Var("n", "int64"), 4], "float32")
    module = graph(lambda _, x: relax.op.exp(relax.op.negative(x)), x=rows)
    pipeline = relax.get_default_pipeline(tvm.target.Target("llvm"))
    arguments = {"passes": [pipeline, pipeline], "reference": lambda x: np.exp(-x)}
    assert check.passes(module, **arguments)
    record = check.failure(module, **arguments, exec_mode="compiled")
    assert (record.error, record.first_wrong_pass) == (
        "BuildError",
        "KillAfterLastUse (pass 2 of 2)",
    )
    assert "anylist_getitem" in run_script(record.repro).stderr


def test_mistakes(check):
    a = te.placeholder((4,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i])])
    with pytest.raises(ValueError, match="exec_mode= is for Relax"):
        check(function, reference=lambda a: a, exec_mode="compiled")
    with pytest.raises(ValueError, match='takes "bytecode" or "compiled", not \'jit\''):
        check(torch.exp, x, exec_mode="jit")
