"""The process that runs code for a CUDA device, and all code where there is no fork. Here on llvm."""

import os
import time

import numpy as np
import pytest
import torch
import tvm
from building import parse
from checks import plant
from tvm import relax

from pytest_tvmir import CrashError, NumericsError
from pytest_tvmir.check.running import supervisor
from pytest_tvmir.process.worker import WORKER

x = torch.arange(4.0)
NO_FORK = "only generated code is isolated: for builds, that needs Linux's fork"


@pytest.fixture(scope="module", autouse=True)
def _no_worker_afterwards():
    yield
    WORKER.stop()


@pytest.fixture
def no_fork(monkeypatch):
    monkeypatch.setattr(supervisor, "CAN_FORK", False)


@pytest.fixture
def as_for_a_device(monkeypatch):
    monkeypatch.setattr(supervisor.Supervisor, "needs_worker", lambda self, target: True)


def worker_pid():
    return WORKER.call(os.getpid, (), None)[0]


@pytest.mark.usefixtures("no_fork")
def test_one_worker_runs_weights_probes_and_prim_funcs(check):
    options = {"keep_params_as_input": True}
    assert check.passes(torch.nn.Linear(4, 2), x, options=options, tvm_probe="edges")
    assert check.record.notes == [NO_FORK]
    pid, a = worker_pid(), tvm.te.placeholder((tvm.te.var("n"),))
    doubling = tvm.te.create_prim_func([a, tvm.te.compute(a.shape, lambda i: a[i] * 2)])
    assert check.passes(doubling, reference=lambda a: a * 2)
    assert worker_pid() == pid != os.getpid()


@pytest.mark.usefixtures("as_for_a_device")
@pytest.mark.parametrize("isolate", ["run", "all"])
@pytest.mark.slow
def test_it_is_replaced_after_a_crash(check, isolate):
    wild = parse("""
        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((1,), "int64"), B: T.Buffer((1,), "int64")):
            B[0] = A[A[0]]
    """)
    with pytest.raises(CrashError, match=r"(?s)while running on llvm.*Seg"):
        check(wild, np.array([2**40]), reference=np.array([0]), tvm_isolate=isolate)
    assert check.passes(torch.neg, x, tvm_isolate=isolate)


@pytest.mark.usefixtures("no_fork")
def test_generated_code_that_never_ends(check):
    endless = parse("""
        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((1,), "int32"), B: T.Buffer((1,), "int32")):
            B[0] = T.call_extern("int32", "pause") + A[0]
    """)
    started = time.monotonic()
    with pytest.raises(CrashError, match="timed out while running on llvm"):
        check(endless, np.ones(1, "int32"), reference=np.ones(1, "int32"), tvm_timeout=5)
    assert time.monotonic() - started >= 5


@pytest.mark.usefixtures("as_for_a_device")
@pytest.mark.slow
def test_a_wrong_op_is_named_and_has_a_repro(check):
    with pytest.raises(NumericsError, match=r"(?s)first wrong op: aten\.elu.*repro: "):
        check(torch.nn.functional.selu, x)


@pytest.mark.usefixtures("no_fork")
def test_a_module_that_calls_the_tests_own_function_runs_here(check, monkeypatch):
    tvm.register_global_func("tvmir_test.same", lambda a: a, override=True)
    plant(
        monkeypatch,
        "relu.default",
        lambda a: relax.call_pure_packed("tvmir_test.same", a, ty_args=a.ty),
    )
    assert check.passes(torch.relu, x)
    assert check.record.notes[1].startswith("isolation is off on llvm where a module does not load")
