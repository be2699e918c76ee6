"""What TVM's own schedules emit: as it is, and with a fault planted in it."""

import re

import numpy as np
import pytest
from emulating import (
    call_prim_func,
    edit_source,
    emulated,
    fault_of,
    needs_emulator,
    prim_func,
    run_relax,
    text_at,
)
from numpy.testing import assert_allclose, assert_array_equal
from tvm import relax

from pytest_tvmir.ir.targets.emulator import FaultKind

pytestmark = needs_emulator


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def without_last_barrier(code):
    before, barrier, after = code.rpartition("__syncthreads();")
    assert barrier
    return before + after


def with_bounds_off_by_one(code):
    edited, count = re.subn(r"(if \(.*threadIdx.*\)) < ", r"\1 <= ", code)
    assert count
    return edited


def test_matmul():
    x, y = numbers(33, 20), numbers(20, 17)
    assert_array_equal(run_relax(relax.op.matmul, x, y), x @ y)


def test_matmul_without_a_barrier():
    x, y = numbers(33, 20), numbers(20, 17)
    fault = fault_of(run_relax, relax.op.matmul, x, y, edit=without_last_barrier)
    assert fault.kind is FaultKind.RACE
    assert "shared" in fault.buffer
    assert all(fault.buffer in text_at(fault, thread.line) for thread in fault.threads)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_softmax_of_a_dynamic_batch(dtype):
    x = numbers(3, 300, dtype=dtype)
    out = run_relax(relax.op.nn.softmax, x, shapes=[(None, 300)])
    assert_allclose(out, softmax(x.astype("float64")), rtol=1e-2)


def test_sort():
    x = numbers(2, 150)
    assert_array_equal(run_relax(relax.op.sort, x), np.sort(x))


@pytest.mark.parametrize(
    ("operator", "size", "access"),
    [(relax.op.negative, 100, "read"), (relax.op.ones_like, None, "write")],
    ids=["an input", "a dynamic output, whose allocation is padded"],
)
def test_a_bound_off_by_one(operator, size, access):
    edit = with_bounds_off_by_one
    fault = fault_of(run_relax, operator, numbers(100), shapes=[(size,)], edit=edit)
    assert fault.kind is FaultKind.OUT_OF_BOUNDS
    assert fault.detail == f"4-byte {access} at byte 400 of a buffer of 400 bytes"
    assert [thread.index for thread in fault.threads] == [(100, 0, 0)]


def test_an_output_that_no_kernel_writes_holds_junk():
    def without_stores(code):
        return re.sub(r"\w+\[.*\] = .*;", "", code)

    out = run_relax(relax.op.negative, numbers(8, dtype="int32"), edit=without_stores)
    assert_array_equal(out, np.full(8, 0x7F7F7F7F))


WITH_A_WORKSPACE = """
def main(x: T.Buffer((10,), "float32"), out: T.Buffer((10,), "float32"), scale: T.float32):
    T.func_attr({"tirx.is_scheduled": True})
    scaled = T.sblock_alloc_buffer((10,), "float32")
    for i in T.thread_binding(10, "threadIdx.x"):
        with T.sblock("scale"):
            v = T.axis.spatial(10, i)
            scaled[v] = x[v] * scale
    for i in T.thread_binding(10, "threadIdx.x"):
        with T.sblock("reverse"):
            v = T.axis.spatial(10, i)
            out[v] = scaled[9 - v]
"""


def run_with_a_workspace(x, edit):
    def work():
        edit_source(edit)
        return call_prim_func(prim_func(WITH_A_WORKSPACE), [x, np.zeros_like(x), 0.5])[1]

    return emulated(work)


def test_two_kernels_with_a_scalar_and_a_workspace():
    x = numbers(10)
    assert_array_equal(run_with_a_workspace(x, str), x[::-1] * 0.5)


def test_a_workspace_has_bounds():
    fault = fault_of(
        run_with_a_workspace, numbers(10), lambda code: code.replace("(9 - ", "(10 - ")
    )
    assert fault.kind is FaultKind.OUT_OF_BOUNDS
    assert fault.buffer.startswith("scaled")


def test_hand_bound_vectors_of_bytes():
    script = """
    def main(x: T.Buffer((64,), "int8"), out: T.Buffer((64,), "int8")):
        for thread in T.thread_binding(16, "threadIdx.x"):
            for lane in T.vectorized(4):
                with T.sblock("square"):
                    v = T.axis.spatial(64, thread * 4 + lane)
                    out[v] = x[v] * x[v] - x[v]
    """
    x = numbers(64, dtype="int8")
    _, out = emulated(lambda: call_prim_func(prim_func(script), [x, np.zeros_like(x)]))
    assert_array_equal(out, x * x - x)
