"""Small hand-written kernels that are wrong. `// here` marks the line to be named."""

import numpy as np
import pytest
from emulating import fault_of, needs_emulator, run_kernel, text_at

from pytest_tvmir.ir.targets.emulator import FaultKind

pytestmark = needs_emulator

# With 64 threads, and 64 ints in `out` and in `x`: the kernel, its fault and the buffer.
KERNELS = {
    "a write past the end": ("out[t + 1] = 1; // here", FaultKind.OUT_OF_BOUNDS, "out"),
    "a read before the start": ("out[t] = x[t - 1]; // here", FaultKind.OUT_OF_BOUNDS, "x"),
    "a wild read": ("out[t] = x[(int64_t)1 << 50]; // here", FaultKind.OUT_OF_BOUNDS, None),
    "a wild write": ("out[2000000000] = x[t]; // here", FaultKind.OUT_OF_BOUNDS, None),
    "past a shared array, towards the next": (
        """
        __shared__ int first[63];
        __shared__ int second[64];
        first[t] = second[t]; // here
        """,
        FaultKind.OUT_OF_BOUNDS,
        "first",
    ),
    "a vector over the end of a local array": (
        """
        alignas(64) int local[6];
        *(int4*)(local + 4) = make_int4(1, 2, 3, 4); // here
        """,
        FaultKind.OUT_OF_BOUNDS,
        "local",
    ),
    "a read in a loop's condition": (
        """
        for (int i = 0; x[i] == 0; ++i) { // here
          out[t] = i;
        }
        """,
        FaultKind.OUT_OF_BOUNDS,
        "x",
    ),
    "a misaligned vector": ("int4 v = *(int4*)(x + 2); // here", FaultKind.MISALIGNED, "x"),
    "a misaligned scalar": (
        "out[t] = ((int*)((char*)x + 1))[0]; // here",
        FaultKind.MISALIGNED,
        "x",
    ),
    "a read of what another warp wrote": (
        """
        __shared__ int s[64];
        s[t] = t;
        if (t >= 32) {
          out[t] = s[t - 32]; // here
        }
        """,
        FaultKind.RACE,
        "s",
    ),
    "a write over what another warp read": (
        """
        out[t] = x[0];
        if (t == 63) {
          x[0] = 1; // here
        }
        """,
        FaultKind.RACE,
        "x",
    ),
    "lanes that share a scratch cell": (
        """
        if (t < 2) {
          x[0] = 1;
          x[0] = x[0] + t + 1; // here
        }
        """,
        FaultKind.RACE,
        "x",
    ),
    "a plain read among atomics": (
        """
        atomicAdd(x, t < 32);
        if (t == 63) {
          out[0] = x[0]; // here
        }
        """,
        FaultKind.RACE,
        "x",
    ),
    "lanes that count on lockstep": (
        """
        __shared__ int s[64];
        s[t] = t; // here
        out[t] = ((volatile int*)s)[t | 1];
        """,
        FaultKind.LOCKSTEP_RACE,
        "s",
    ),
    "a read by threads that skip the barrier": (
        """
        __shared__ int s[64];
        if (t < 32) {
          s[t] = t;
          __syncthreads();
        }
        out[t] = s[t % 32]; // here
        """,
        FaultKind.RACE,
        "s",
    ),
    "a barrier in each branch": (
        """
        if (t < 32) {
          __syncthreads(); // here
        } else {
          __syncthreads();
        }
        """,
        FaultKind.BARRIER_DIVERGENCE,
        None,
    ),
    "a shuffle that some of its lanes skip": (
        """
        if (t < 8) {
          out[t] = __shfl_sync(~0u, t, 0, 32); // here
        }
        __syncthreads();
        """,
        FaultKind.WARP_DIVERGENCE,
        None,
    ),
    "a lane outside its own mask": (
        "out[t] = __shfl_sync(1, t, 0, 32); // here",
        FaultKind.WARP_DIVERGENCE,
        None,
    ),
}


@pytest.mark.parametrize(("body", "kind", "buffer"), KERNELS.values(), ids=KERNELS)
def test_fault(body, kind, buffer):
    fault = fault_of(run_kernel, body, block=64, x=np.zeros(64, "int32"))
    assert (fault.kind, fault.buffer) == (kind, buffer)
    assert text_at(fault).endswith("// here")


def test_a_race_between_blocks_names_the_kernel_the_buffer_and_both_threads():
    body = """
    __syncthreads();
    out[t] = blockIdx.y * t + 1;
    """
    fault = fault_of(run_kernel, body, grid=(1, 2), block=2)
    statement = f"line {fault.line}: out[t] = blockIdx.y * t + 1;"
    assert str(fault).splitlines() == [
        "race in kernel main_kernel, buffer out: nothing orders one thread's write and another's "
        "write at byte 4 of global memory",
        f"  thread (1, 0, 0) of block (0, 1, 0) at {statement}",
        f"  thread (1, 0, 0) of block (0, 0, 0) at {statement}",
    ]
    assert "emulator" not in fault.source


def test_a_half_that_a_function_returns_is_checked_as_it_is_stored():
    fault = fault_of(run_kernel, "out[4] = hexp(out[0]);", out=np.zeros(4, "float16"))
    assert fault.detail == "2-byte write at byte 8 of a buffer of 8 bytes"


def test_dynamic_shared_memory_ends_where_the_launch_says():
    body = """
    extern __shared__ __align__(64) uchar bytes[];
    ((int*)bytes)[t] = t;
    """
    fault = fault_of(run_kernel, body, block=17, dynamic_shared=64)
    assert (fault.kind, fault.buffer) == (FaultKind.OUT_OF_BOUNDS, "bytes")
    assert [thread.index for thread in fault.threads] == [(16, 0, 0)]


@pytest.mark.parametrize(
    ("body", "launch", "detail"),
    [
        ("", {"block": (64, 64)}, "threads in a block is 4096, and the limit is 1024"),
        ("", {"block": (1, 1, 65)}, "blockDim.z is 65, and the limit is 64"),
        ("", {"grid": (1, 65536)}, "gridDim.y is 65536, and the limit is 65535"),
        ("__shared__ int s[12289];", {}, "is 49156, and the limit is 49152"),
        ("__shared__ int s[8192];", {"dynamic_shared": 32768}, "is 65536, and the limit is 49152"),
        ("", {"dynamic_shared": 102400, "arch": "sm_86"}, "is 102400, and the limit is 101376"),
    ],
)
def test_launch_past_a_limit(body, launch, detail):
    fault = fault_of(run_kernel, body, **launch)
    assert (fault.kind, fault.threads) == (FaultKind.LAUNCH_LIMIT, ())
    assert detail in str(fault)
    assert "main_kernel(" in text_at(fault)


def test_launch_at_the_limits():
    out = run_kernel("atomicAdd(out, 1);", block=(16, 1, 64), dynamic_shared=163 * 1024)
    assert out[0] == 1024
