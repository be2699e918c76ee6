"""More checks for mutants.py, with what the golden suite has little of."""

import numpy as np
import onnx.parser
import pytest
import torch
import tvm
from tvm import te, tirx

n = tirx.Var("n", "int64")


def elementwise(body, dtype):
    a, b = (te.placeholder((n,), dtype, name) for name in "ab")
    return [a, b, te.compute((n,), lambda i: body(a[i], b[i]), "c")]


def reduction(reduce, dtype):
    a, k = te.placeholder((n, 24), dtype, "a"), te.reduce_axis((0, 24), "k")
    return [a, te.compute((n,), lambda i: reduce(a[i, k], k), "c")]


def matvec():
    a, b = te.placeholder((6, n), name="a"), te.placeholder((n,), name="b")
    k = te.reduce_axis((0, n), "k")
    return [a, b, te.compute((6,), lambda i: te.sum(a[i, k] * b[k], k), "c")]


KERNELS = {
    "axpy": elementwise(lambda a, b: a * 3 + b, "float32"),
    "float64": elementwise(lambda a, b: a * b + a, "float64"),
    "int64": elementwise(lambda a, b: a + b, "int64"),
    "int32 maximum": elementwise(tirx.max, "int32"),
    "round": elementwise(lambda a, b: tirx.round(a) + b, "float32"),
    "quantize": elementwise(lambda a, b: tirx.round(a * 4).astype("int32") + 3, "float32"),
    "dequantize": elementwise(lambda a, b: (a.astype("int32") - 7) * b.astype("int32"), "int8"),
    "sum": reduction(te.sum, "float32"),
    "integer sum": reduction(te.sum, "int32"),
    "maximum": reduction(te.max, "float32"),
    "matvec": matvec(),
}
GRAPHS = {
    "softmax": "(float[n, m] x) => (float[n, m] y) { y = Softmax(x) }",
    "round": "(float[n] x) => (float[n] y) { r = Round(x) y = Add(r, x) }",
    "int64": "(int64[n] a, int64[n] b) => (int64[n] y) { s = Add(a, b) y = Max(s, a) }",
    "float64": "(double[n, 4] x) => (double[n, 4] y) { e = Relu(x) y = Mul(e, x) }",
    "guard": """(float[4, 8] x) => (float[4, 8] y) <int64[1] a = {1}, float e = {1e-12}> {
        n = ReduceL2(x, a)  m = Max(n, e)  y = Div(x, m) }""",
    "gather": "(float[40] t, int64[4] i) => (float[4] y) { y = Gather(t, i) }",
    "quantized": """(int8[n, 8] x) => (int8[n, 8] y) <float s = {0.1}, float t = {0.07}, int8 z = {3}> {
        d = DequantizeLinear(x, s, z)  r = Tanh(d)  y = QuantizeLinear(r, t, z) }""",
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(tvmir, name):
    tvmir.check_pass(tvm.IRModule({"main": te.create_prim_func(KERNELS[name])}), lambda same: same)


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx(tvmir, name):
    tvmir.check(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {GRAPHS[name]}')
    )


def test_one_example_of_a_dynamic_shape(tvmir):
    shapes = ({0: torch.export.Dim("n", max=200)},)
    tvmir.check(lambda x: (x.sin() * x).sum(1), tvmir.portable(4, 3), dynamic_shapes=shapes)


def test_given_integers(tvmir):
    tvmir.check(lambda x: x * 3 - x.abs(), np.arange(-4, 4))


ON_GIVEN_INPUTS = {
    "relu6": torch.nn.functional.relu6,
    "wide clamp": lambda x: x.clamp(-3000, 500),
    "far threshold": lambda x: x >= 40,
    "variance": lambda x: x.var(correction=0),
    "isnan": torch.isnan,
    "doubling": lambda x: x + x,
}


@pytest.mark.parametrize("name", ON_GIVEN_INPUTS)
def test_given_floats(tvmir, name):
    tvmir.check(ON_GIVEN_INPUTS[name], tvmir.portable(24))


def test_a_float64_constant(tvmir):
    tvmir.check(lambda x: x * 0.3, tvmir.portable(8, dtype=torch.float64))


def test_an_integer_threshold(tvmir):
    tvmir.check(lambda x: x > 700, torch.arange(6))


def test_sizes_that_are_equal_at_first(tvmir):
    shapes = ({0: torch.export.Dim("n", max=99), 1: torch.export.Dim("m", max=99)},)
    tvmir.check(lambda x: x.mean(0).sum() + x.sum(1), tvmir.portable(4, 4), dynamic_shapes=shapes)
