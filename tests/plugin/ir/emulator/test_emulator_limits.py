"""What the emulator cannot do is never a pass, a crash or a fault."""

import time

import numpy as np
import pytest
import tvm
from emulating import call_prim_func, emulated, needs_emulator, prim_func, run_kernel

from pytest_tvmir.ir import arrays
from pytest_tvmir.ir.targets import emulator
from pytest_tvmir.ir.targets.emulator import CannotEmulate
from pytest_tvmir.process.fork import run_in_child

pytestmark = needs_emulator

ADD_ONE = """
def main(x: T.Buffer((4,), "int32")):
    for i in T.thread_binding(4, "threadIdx.x"):
        with T.sblock("add"):
            v = T.axis.spatial(4, i)
            x[v] = x[v] + 1
"""


@pytest.fixture(scope="module", autouse=True)
def _cached_runtime():
    """Some tests allow less time than its compile takes."""
    emulated(lambda: None)


@pytest.mark.parametrize(
    ("body", "keywords", "reason"),
    [
        ('asm volatile("mov.u32 %0, %%laneid;" : "=r"(out[0]));', {}, r"inline PTX.*line \d+: asm"),
        ("__threadfence();", {}, r"kernels\.cu:\d+:\d+: error: '__threadfence' was not declared"),
        ("int elsewhere(); out[0] = elsewhere();", {}, "undefined symbol.*elsewhere"),
        ("", {"arch": "sm_52"}, "sm_70 or later"),
    ],
    ids=["ptx", "intrinsic", "function", "arch"],
)
def test_what_is_lacking_is_named(body, keywords, reason):
    with pytest.raises(CannotEmulate, match=reason):
        run_kernel(body, **keywords)


def test_a_launch_that_is_far_too_large_is_given_up_early():
    started = time.monotonic()
    with pytest.raises(CannotEmulate, match="the input is too large to emulate within the time"):
        run_kernel("int value = out[0];", grid=2**30, block=256, seconds=60)
    assert time.monotonic() - started < 30


def test_an_endless_loop_ends_at_the_deadline():
    with pytest.raises(CannotEmulate, match=r"one thread .* its loop never ends.*while \(1\)"):
        run_kernel("while (1) {\n}", seconds=4)


def test_there_is_pinned_memory_which_a_paged_cache_needs():
    def work():
        pinned = arrays.to_runtime(np.arange(4.0), tvm.device(3))  # DLPack's kDLCUDAHost.
        return pinned.copyto(tvm.cuda()).numpy()

    assert emulated(work).tolist() == [0, 1, 2, 3]


def test_other_errors_pass_through():
    def work():
        with pytest.raises((TypeError, ValueError)) as caught, emulator.reporting():
            call_prim_func(prim_func(ADD_ONE), [np.zeros(5, "int32")])
        return str(caught.value)

    assert "shape[0]" in emulated(work)


def test_kernels_run_again_after_a_fault():
    def work():
        past_the_end = prim_func(ADD_ONE.replace("x[v] + 1", "x[v * 4]"))
        with pytest.raises(emulator.KernelFault), emulator.reporting():
            call_prim_func(past_the_end, [np.zeros(4, "int32")])
        return call_prim_func(prim_func(ADD_ONE), [np.zeros(4, "int32")])[0]

    assert emulated(work).tolist() == [1, 1, 1, 1]


def test_it_replaces_a_cuda_device_that_tvm_has_already_used():
    def work(report):
        tvm.register_global_func(
            "device_api.cuda", tvm.get_global_func("device_api.cpu"), override=True
        )
        assert tvm.cuda().exist
        emulator.install(None)
        return call_prim_func(prim_func(ADD_ONE), [np.zeros(4, "int32")])[0]

    assert run_in_child(work, print, None).tolist() == [1, 1, 1, 1]
