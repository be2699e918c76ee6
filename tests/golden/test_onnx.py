"""ONNX models in onnx's text syntax, against onnxruntime. Inputs are made from the signature."""

import numpy as np
import onnx.parser
import pytest


def graph(inputs, outputs, body, constants=""):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        model ({inputs}) => ({outputs}) <{constants}> {{ {body} }}
    """)


UNARY = [
    *("Abs", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "LogSoftmax", "Neg", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "Tanh"),
]
BINARY = ["Add", "Div", "Max", "Min", "Mul", "Sub"]
# Each is the output's type, the body, and any initializers. The input is float[2, 3, 4] x.
ON_ONE_INPUT = {
    "argmax": ("int64[2, 4]", "y = ArgMax <axis = 1, keepdims = 0> (x)"),
    "cast": ("int32[2, 3, 4]", "y = Cast <to = 6> (x)"),
    "clip": ("float[2, 3, 4]", "y = Clip(x, low, high)", "float low = {-1}, float high = {1}"),
    "concat": ("float[2, 6, 4]", "y = Concat <axis = 1> (x, x)"),
    "cumsum": ("float[2, 3, 4]", "y = CumSum(x, axis)", "int64 axis = {1}"),
    "flatten": ("float[6, 4]", "y = Flatten <axis = 2> (x)"),
    "gather": ("float[2, 2, 4]", "y = Gather <axis = 1> (x, rows)", "int64[2] rows = {2, 0}"),
    "pad": ("float[2, 3, 7]", "y = Pad(x, pads)", "int64[6] pads = {0, 0, 1, 0, 0, 2}"),
    "reduce_max": ("float[1, 1, 1]", "y = ReduceMax(x)"),
    "reduce_mean": ("float[2, 3, 1]", "y = ReduceMean(x, axes)", "int64[1] axes = {-1}"),
    "reshape": ("float[2, 12]", "y = Reshape(x, sizes)", "int64[2] sizes = {0, -1}"),
    "shape": ("int64[3]", "y = Shape(x)"),
    "slice": ("float[1, 3, 4]", "y = Slice(x, a, b)", "int64[1] a = {1}, int64[1] b = {2}"),
    "transpose": ("float[4, 2, 3]", "y = Transpose <perm = [2, 0, 1]> (x)"),
    "unsqueeze": ("float[1, 2, 3, 4]", "y = Unsqueeze(x, axes)", "int64[1] axes = {0}"),
    "where": ("float[2, 3, 4]", "n = Neg(x) c = Less(x, n) y = Where(c, n, x)"),
}
POOLS = {
    "AveragePool": "AveragePool <kernel_shape = [2, 2], strides = [2, 2]>",
    "GlobalAveragePool": "GlobalAveragePool",
    "MaxPool": "MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]>",
}


@pytest.mark.parametrize("op", UNARY)
def test_unary(tvmir, op):
    tvmir.check(graph("float[3, 4] x", "float[3, 4] y", f"y = {op}(x)"))


@pytest.mark.parametrize("op", BINARY)
def test_binary_with_broadcast(tvmir, op):
    tvmir.check(graph("float[3, 4] a, float[4] b", "float[3, 4] y", f"y = {op}(a, b)"))


@pytest.mark.parametrize("case", ON_ONE_INPUT)
def test_on_one_input(tvmir, case):
    output, *rest = ON_ONE_INPUT[case]
    tvmir.check(graph("float[2, 3, 4] x", f"{output} y", *rest))


@pytest.mark.parametrize("op", POOLS)
def test_pool(tvmir, op):
    tvmir.check(graph("float[1, 2, 4, 4] x", "float[1, 2, ?, ?] y", f"y = {POOLS[op]} (x)"))


def test_conv(tvmir):
    inputs = "float[1, 2, 5, 5] x, float[3, 2, 3, 3] w, float[3] b"
    tvmir.check(graph(inputs, "float[1, 3, 2, 2] y", "y = Conv <strides = [2, 2]> (x, w, b)"))


def test_gemm_with_a_dynamic_batch(tvmir):
    weights = "float[2, 3] w = {1, -2, 3, 0.5, 0, 1}, float[2] b = {0.25, -1}"
    model = graph("float[n, 3] x", "float[n, 2] y", "y = Gemm <transB = 1> (x, w, b)", weights)
    tvmir.check(model, more_inputs=[(tvmir.portable(1, 3),), (tvmir.portable(9, 3),)])


def test_top_k(tvmir):
    outputs = "float[2, 2] values, int64[2, 2] indices"
    tvmir.check(graph("float[2, 5] x", outputs, "values, indices = TopK(x, k)", "int64[1] k = {2}"))


@pytest.mark.tvm_known_bug("Sign maps NaN to 0 (apache/tvm#19543)", release=">=0.26")
def test_sign_of_nan(tvmir):
    model = graph("float[3] x", "float[3] y", "y = Sign(x)")
    tvmir.check(model, kwargs={"x": np.array([-3, np.nan, 2], "float32")})
