import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from pytest_tvmir.tensors.comparison import Shape, Tolerance, compare, weakness

NAN, INF = float("nan"), float("inf")


def f32(*values):
    return np.array(values, "float32")


def problem(actual, expected, **tolerance):
    mismatch = compare(actual, expected, Tolerance(**tolerance))
    return mismatch and "\n".join([str([i for i, _ in mismatch.wrong]), *mismatch.details])


@pytest.mark.parametrize(
    ("actual", "expected", "text"),
    [
        ([f32(1)], [f32(1), f32(1)], "1 outputs, expected 2"),
        ([f32(1)], [f32(1, 1)], "shape (1,), expected (2,)"),
        ([f32(1)], [np.array(1, "float32")], "shape (1,), expected ()"),
        ([np.zeros((0, 2))], [np.zeros((0, 3))], "shape (0, 2), expected (0, 3)"),
        ([np.ones(2, "int32")], [np.ones(2, "int64")], "dtype int32, expected int64"),
        ([np.ones(2, "uint8")], [np.ones(2, "bool")], "dtype uint8, expected bool"),
        ([np.array(1.0)], [1], "dtype float64, expected int64"),
        ([None], [f32(1)], "None, expected float32 (1,)"),
        ([f32(1)], [None], "float32 (1,), expected None"),
        ([f32(0, 1)], [f32(NAN, 1)], "worst at [0]: 0.0, expected nan"),
        ([f32(9, NAN)], [f32(1, 1)], "2 of 2 values differ; worst at [1]: nan"),
        ([f32(INF)], [f32(-INF)], "inf, expected -inf"),
        ([f32(3e38)], [f32(INF)], "3e+38, expected inf"),
        ([np.array([2**62])], [np.array([2**62 + 1])], "int64 must match exactly"),
        ([Shape((2, 3))], [np.array([2, 4])], "worst at [1]: 3, expected 4"),
        ([f32(1), f32(2)], [f32(1), f32(3)], "[1]\n"),
        (
            [f32(1, 2.5, 100.5).reshape(1, 3)],
            [f32(1, 2, 100).reshape(1, 3)],
            "2 of 3 values differ; worst at [0, 1]: 2.5, expected 2.0 (rtol 1e-4, atol 1e-5)",
        ),
    ],
)
def test_mismatch(actual, expected, text):
    assert text in problem(actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([f32(NAN, INF, -INF, -0.0)], [f32(NAN, INF, -INF, 0.0)]),
        ([None, np.zeros((0, 2))], [None, np.zeros((0, 2))]),
        ([np.array(3, "int32"), f32(0.1)[0]], [3, 0.1]),
        ([Shape((2, 3))], [2, 3]),
        ([Shape((2, 3))], [np.array([2, 3])]),
    ],
)
def test_match(actual, expected):
    assert problem(actual, expected) is None


@pytest.mark.parametrize(
    ("dtype", "close", "far"),
    [
        ("float64", 1e-8, 1e-6),
        ("float32", 5e-5, 5e-4),
        ("float16", 2e-3, 2e-2),
        (ml_dtypes.bfloat16, 2e-2, 1e-1),
    ],
)
def test_tolerance_follows_the_dtype(dtype, close, far):
    one = [np.array([1], dtype)]
    assert problem([np.array([1 + close], dtype)], one) is None
    assert problem([np.array([1 + far], dtype)], one)
    assert problem([np.array([1 + far], dtype)], one, rtol=2 * far) is None


def test_no_tolerance_loosens_integers_or_nan():
    assert problem([np.array([1000])], [np.array([1001])], rtol=0.1, atol=5)
    assert problem([f32(1)], [f32(NAN)], atol=1e30)


def test_one_wrong_element_is_always_found():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = tuple(rng.integers(1, 4, rng.integers(0, 4)))
        expected = np.array(rng.integers(1, 9, shape), rng.choice(["float16", "float32", "int8"]))
        actual, place = expected.copy(), [int(rng.integers(size)) for size in shape]
        actual[tuple(place)] += 1
        assert f"1 of {expected.size} values differ; worst at {place}" in problem(
            [actual], [expected]
        )


@pytest.mark.parametrize(
    ("expected", "tolerance", "text"),
    [
        ([f32(NAN, NAN), None], {}, "every output of the reference is NaN"),
        ([f32(1e-6, -2e-6)], {}, "wider than the values of output 0"),
        ([f32(50), f32(1, 2)], {"atol": 3}, "wider than the values of output 1"),
        ([f32(50)], {"rtol": 1}, "wider"),
    ],
)
def test_a_weak_check(expected, tolerance, text):
    assert text in weakness(expected, Tolerance(**tolerance))


@pytest.mark.parametrize("expected", [[f32(0, 0)], [f32(NAN, 1)], [f32()], [f32(NAN), np.array(1)]])
def test_a_check_that_is_not_weak(expected):
    assert weakness(expected, Tolerance()) is None


def test_the_warning_points_at_the_test(project):
    project.test("def test_a(tvmir): tvmir.check(torch.sqrt, -1 - x, frontend='fx')")
    assert "test_a.py:4: WeakCheckWarning: this check proves little" in project.bless().output


@pytest.mark.parametrize("error", [0, 1])
def test_comparing_needs_less_memory_than_the_outputs(error):
    expected = np.linspace(1, 2, 4_000_000, dtype="float32")
    actual = expected + error
    actual[-7] += error
    tracemalloc.start()
    try:
        text, is_weak = problem([actual], [expected]), weakness([expected], Tolerance(), True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < expected.nbytes, is_weak) == (True, None)
    assert "4000000 of 4000000 values differ; worst at [3999993]" in text if error else not text
