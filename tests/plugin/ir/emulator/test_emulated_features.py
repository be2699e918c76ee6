"""Small hand-written kernels that are right, one for each thing that CUDA offers."""

import math

import numpy as np
import pytest
from emulating import needs_emulator, run_kernel
from numpy.testing import assert_allclose, assert_array_equal

from pytest_tvmir.ir.arrays import numpy_dtype

pytestmark = needs_emulator

T = np.arange(64)
LANE = T % 32
JUNK = 0x7F7F7F7F

# With 64 threads: the kernel, and what it leaves in `out`.
KERNELS = {
    "shared memory": (
        """
        __shared__ alignas(64) int s[64];
        s[t] = t;
        __syncthreads();
        out[t] = s[63 - t];
        """,
        63 - T,
    ),
    "a barrier in a loop": (
        """
        __shared__ int s[64];
        s[t] = t;
        for (int step = 1; step < 64; step *= 2) {
          __syncthreads();
          int before = t >= step ? s[t - step] : 0;
          __syncthreads();
          s[t] += before;
        }
        out[t] = s[t];
        """,
        T.cumsum(),
    ),
    "a barrier after some threads return": (
        """
        if (t >= 40) {
          return;
        }
        out[t] = __syncthreads_count(t % 2);
        """,
        np.where(T < 40, 20, 0),
    ),
    "a barrier under the opposite condition, which gives the same PTX": (
        """
        if (t < 40) {
          out[t] = __syncthreads_count(t % 2);
        }
        """,
        np.where(T < 40, 20, 0),
    ),
    "syncwarp": (
        """
        __shared__ int s[64];
        s[t] = t;
        __syncwarp();
        out[t] = s[t ^ 1];
        """,
        T ^ 1,
    ),
    "shuffle": ("out[t] = __shfl_sync(~0u, t, 3, 8);", T // 8 * 8 + 3),
    "shuffle up": ("out[t] = __shfl_up_sync(~0u, t, 2, 16);", np.where(T % 16 < 2, T, T - 2)),
    "shuffle down": ("out[t] = __shfl_down_sync(~0u, t, 5, 32);", np.where(LANE > 26, T, T + 5)),
    "shuffle xor": ("out[t] = __shfl_xor_sync(~0u, (double)t, 4, 32);", T ^ 4),
    "votes": (
        "out[t] = __ballot_sync(~0u, t < 3) + 8 * __any_sync(~0u, t == 40) + 16 * __all_sync(~0u, t < 50);",
        np.where(T < 32, 7 + 16, 8),
    ),
    "the active mask in and after a branch": (
        """
        if (t % 32 < 4) {
          out[t] = __activemask();
        }
        out[t] += __popc(__activemask());
        """,
        np.where(LANE < 4, 15 + 32, 32),
    ),
    "atomics": (
        """
        atomicAdd(out, t);
        atomicMax(out + 1, t);
        atomicMin(out + 2, -t);
        atomicOr(out + 3, 1 << t % 4);
        atomicAdd(out + 4, atomicCAS(out + 5, 0, 9) == 0);
        """,
        [T.sum(), 63, -63, 15, 1, 9] + [0] * 58,
    ),
    "vectors": (
        """
        if (t < 16) {
          alignas(64) int local[4];
          *(int4*)(local + 0) = make_int4(t * 4, t * 4 + 1, t * 4 + 2, t * 4 + 3);
          *(longlong2*)(out + (t * 4)) = *(longlong2*)(local + 0);
        }
        """,
        T,
    ),
    "division that would trap": (
        """
        int zero = out[t];
        out[t] = t / zero + t%zero + (-2147483647 - 1) / (zero - 1) % (zero - 1) + 100 / (t + 1) * 2;
        """,
        -2 + 100 // (T + 1) * 2,
    ),
    "junk in new memory": (
        """
        __shared__ int s[64];
        int local[2];
        out[t] = t % 2 ? s[t] : local[1];
        """,
        np.full(64, JUNK),
    ),
    "writes that agree": (
        """
        __shared__ int s[1];
        s[0] = 7;
        __shfl_sync(~0u, t, 0, 32);
        out[0] = s[0];
        """,
        [7] + [0] * 63,
    ),
    "neighbouring bytes": (
        """
        out[t] = 0;
        __syncthreads();
        ((signed char*)out)[t] = 1;
        """,
        np.where(T < 16, 0x01010101, 0),
    ),
}


@pytest.mark.parametrize(("body", "expected"), KERNELS.values(), ids=KERNELS)
def test_kernel(body, expected):
    assert_array_equal(run_kernel(body, block=64), expected)


def test_every_thread_of_every_block_has_its_own_indices():
    body = """
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + t;
    out[block * 30 + thread] += block * 30 + thread;
    """
    out = run_kernel(body, grid=(2, 3, 4), block=(5, 3, 2), out=np.zeros(720, "int32"))
    assert_array_equal(out, np.arange(720))


def test_each_block_has_new_dynamic_shared_memory():
    body = """
    extern __shared__ __align__(64) uchar bytes[];
    out[blockIdx.x] = ((int*)bytes)[15];
    ((int*)bytes)[15] = 1;
    """
    assert_array_equal(run_kernel(body, grid=64, dynamic_shared=64), np.full(64, JUNK))


@pytest.mark.parametrize(("dtype", "name"), [("float16", "half"), ("bfloat16", "nv_bfloat16")])
def test_every_16_bit_float_is_multiplied_and_rounded_as_numpy_does(dtype, name):
    x = np.arange(2**16, dtype="uint16").view(numpy_dtype(dtype))
    body = f"out[blockIdx.x * 256 + t] = x[blockIdx.x * 256 + t] * ({name})0.75f;"
    out = run_kernel(body, grid=256, block=256, x=x, out=np.zeros_like(x))
    with np.errstate(invalid="ignore"):
        expected = (x.astype("float32") * np.float32(0.75)).astype(x.dtype)
        assert_array_equal(out.astype("float32"), expected.astype("float32"))


def test_halves_in_vectors_functions_and_atomics():
    body = """
    half4 v = *(half4*)(x + 4);
    uint2 packed = make_uint2(__pack_half2(v.w, v.z), 0);
    out[0] = ((half2*)(&(packed.x)))->y;
    out[1] = max(hsqrt(v.x), -v.y);
    out[2] = hpow(v.x, __float2half_rn(9.0f));
    atomicAdd(out + 3, v.y);
    """
    out = run_kernel(body, x=np.arange(8, dtype="float16"), out=np.ones(4, "float16"))
    assert_array_equal(out, [6, 2, np.inf, 6])


def test_packed_bytes():
    a, b = np.array([1, -2, 3, -128], "int8"), np.array([5, 6, -7, 127], "int8")
    body = "out[0] = __dp4a(*(int*)(a + 0), *(int*)(b + 0), 10);"
    out = run_kernel(body, a=a, b=b, includes=["sm_61_intrinsics.h"])
    assert out[0] == a.astype(int) @ b.astype(int) + 10


def test_math_functions():
    calls = {
        "erff(0.5f)": math.erf(0.5),
        "rsqrtf(4.0f)": 0.5,
        "__expf(1.0f)": math.e,
        "nearbyintf(2.5f)": 2,
        "atan2(1.0, -1.0)": math.atan2(1, -1),
        "max(1.0f, CUDART_NAN_F)": 1,
        "min(CUDART_NAN_F, 1.0f)": 1,
        "__clz(1)": 31,
        "__int_as_float(0x3f800000)": 1,
        "powf(2.0f, 3.0f)": 8,
        "pow(-2.0, 2.0)": 4,
        "powf(-2.0f, 2.0f)": math.nan,  # Under --use_fast_math.
    }
    body = "\n".join(f"out[{place}] = {call};" for place, call in enumerate(calls))
    out = run_kernel(body, out=np.zeros(len(calls), "float32"), includes=["math_constants.h"])
    assert_allclose(out, list(calls.values()), rtol=1e-6)


def test_tensor_cores():
    a, b = np.random.default_rng(0).integers(-4, 4, (2, 16, 16)).astype("float16")
    body = """
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left[1];
    fragment<matrix_b, 16, 16, 16, half, col_major> right[1];
    fragment<accumulator, 16, 16, 16, float> sum[1];
    fill_fragment(sum[0], 1.0f);
    load_matrix_sync(left[0], a, 16);
    load_matrix_sync(right[0], b, 16);
    mma_sync(sum[0], left[0], right[0], sum[0]);
    store_matrix_sync(out, sum[0], 16, mem_row_major);
    """
    out = run_kernel(
        body, block=32, a=a.ravel(), b=b.ravel(), out=np.zeros(256, "float32"), includes=["mma.h"]
    )
    assert_array_equal(out.reshape(16, 16), a @ b.T + 1)
