"""TFLite models against LiteRT's interpreter. Most inputs are made from the signature."""

import pytest
from tflite_models import (
    BOXES,
    RELU,
    RELU6,
    SAME,
    SCORES,
    VALID,
    Model,
    conv,
    dense,
    nms,
    pool,
    unary,
)

from pytest_tvmir import BuildError, ExecutionError

UNARY = ["ABS", "ELU", "FLOOR", "HARD_SWISH", "LOGISTIC", "RELU6", "TANH"]
BINARY = {"ADD": "Add", "MAXIMUM": None, "MUL": "Mul", "SUB": "Sub"}
# Each takes the model, and its input x of float32 (2, 3, 4).
ON_ONE_INPUT = {
    "arg_max": lambda m, x: m.op(
        "ARG_MAX", x, m.constant(1), options="ArgMax", outputType=4, dtype="int64"
    ),
    "concatenation": lambda m, x: m.op("CONCATENATION", x, x, options="Concatenation", axis=1),
    "gather": lambda m, x: m.op("GATHER", x, m.constant([2, 0]), options="Gather", axis=1),
    "mean": lambda m, x: m.op("MEAN", x, m.constant([1]), options="Reducer", keepDims=True),
    "pad": lambda m, x: m.op("PAD", x, m.constant([[0, 0], [1, 0], [0, 2]])),
    "reshape": lambda m, x: m.op("RESHAPE", x, m.constant([4, -1])),
    "softmax": lambda m, x: m.op("SOFTMAX", x, options="Softmax", beta=1.0),
    "transpose": lambda m, x: m.op("TRANSPOSE", x, m.constant([2, 0, 1])),
}
ZERO_POINTS = {"int8": -3, "uint8": 125, "int16": 0}


@pytest.mark.parametrize("op", UNARY)
def test_unary(tvmir, op):
    tvmir.check(unary(op))


@pytest.mark.parametrize("op", BINARY)
def test_binary_with_broadcast(tvmir, op):
    m = Model()
    tvmir.check(m.done(m.op(op, m.input("a", (3, 4)), m.input("b", (4,)), options=BINARY[op])))


@pytest.mark.parametrize("case", ON_ONE_INPUT)
def test_on_one_input(tvmir, case):
    m = Model()
    tvmir.check(m.done(ON_ONE_INPUT[case](m, m.input("x", (2, 3, 4)))))


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pool(tvmir, op):
    m = Model()
    tvmir.check(m.done(pool(m, op, m.input("x", (1, 5, 5, 2)), size=3, padding=SAME)))


def test_conv(tvmir):
    m = Model()
    x, w, b = m.input("x", (1, 5, 5, 2)), m.weight("w", (3, 3, 3, 2)), m.weight("b", (3,))
    tvmir.check(m.done(conv(m, x, w, b, stride=2, padding=SAME, fusedActivationFunction=RELU6)))


def test_depthwise_conv(tvmir):
    m = Model()
    x, w, b = m.input("x", (1, 4, 4, 3)), m.weight("w", (1, 3, 3, 3)), m.weight("b", (3,))
    tvmir.check(m.done(conv(m, x, w, b, "DEPTHWISE_CONV_2D", padding=VALID, depthMultiplier=1)))


def test_dense_with_an_open_batch(tvmir):
    m = Model()
    x, w, b = m.input("x", (-1, 4)), m.weight("w", (3, 4)), m.weight("b", (3,))
    tvmir.check(m.done(dense(m, x, w, b, fusedActivationFunction=RELU)), tvmir.portable(5, 4))


def test_split(tvmir):
    m = Model()
    x, halves = m.input("x", (2, 6)), ["float32"] * 2
    tvmir.check(
        m.done(*m.op("SPLIT", m.constant(1), x, options="Split", numSplits=2, dtype=halves))
    )


def test_complex_abs(tvmir):
    m = Model()
    tvmir.check(m.done(m.op("COMPLEX_ABS", m.input("z", (3,), "complex64"))))


@pytest.mark.tvm_known_bug("a kernel has a packed call in it", raises=BuildError, target="cuda")
def test_non_max_suppression(tvmir):
    m = Model()
    tvmir.check(m.done(*nms(m)[1]), BOXES, SCORES)


def test_if(tvmir):
    m = Model()
    then, otherwise = Model(m), Model(m)
    branches = {
        "thenSubgraphIndex": then.body(then.op("NEG", then.input("a", (3,)), shape=(3,))),
        "elseSubgraphIndex": otherwise.body(
            otherwise.op("EXP", otherwise.input("b", (3,)), shape=(3,))
        ),
    }
    flag, x = m.input("flag", (), "bool"), m.input("x", (3,))
    tvmir.check(m.done(m.op("IF", flag, x, options="If", shape=(3,), **branches)))


@pytest.mark.parametrize("dtype", ZERO_POINTS)
def test_quantized_add(tvmir, dtype):
    m, zero = Model(), ZERO_POINTS[dtype]
    a, b = m.input("a", (3, 4), dtype, (0.03, zero)), m.input("b", (4,), dtype, (0.05, zero))
    add = m.op("ADD", a, b, options="Add", potScaleInt16=False, dtype=dtype, q=(0.07, zero))
    tvmir.check(m.done(add))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_dense(tvmir, dtype):
    m, zero = Model(), ZERO_POINTS[dtype]
    x = m.input("x", (2, 8), dtype, (1 / 32, zero))
    w = m.weight("w", (3, 8), dtype, (1 / 128, 127 * (dtype == "uint8")))
    b = m.weight("b", (3,), "int32", (1 / 4096, 0))
    tvmir.check(m.done(dense(m, x, w, b, dtype=dtype, q=(0.09, zero))))


def test_quantized_conv_per_channel(tvmir):
    m, scales = Model(), [1 / 128, 1 / 256, 1 / 64]
    x = m.input("x", (1, 4, 4, 2), "int8", (1 / 32, -3))
    w = m.weight("w", (3, 2, 2, 2), "int8", (scales, 0, 0))
    b = m.weight("b", (3,), "int32", ([scale / 32 for scale in scales], 0, 0))
    tvmir.check(m.done(conv(m, x, w, b, padding=VALID, dtype="int8", q=(0.11, 5))))


def test_quantized_softmax(tvmir):
    m = Model()
    x = m.input("x", (2, 5), "int8", (0.02, 4))
    y = m.op("SOFTMAX", x, options="Softmax", beta=1.0, dtype="int8", q=(1 / 256, -128))
    tvmir.check(m.done(y))


def test_quantized_inside_with_floats_outside(tvmir):
    m = Model()
    x = m.op("QUANTIZE", m.input("x", (3, 4)), dtype="int8", q=(1 / 32, 1))
    y = m.op("LOGISTIC", x, dtype="int8", q=(1 / 256, -128))
    tvmir.check(m.done(m.op("DEQUANTIZE", y)))


def test_float16_weights(tvmir):
    m = Model()
    w = m.op("DEQUANTIZE", m.weight("w", (4,), "float16"))
    tvmir.check(m.done(m.op("MUL", m.input("x", (3, 4)), w, options="Mul")))


@pytest.mark.tvm_known_bug("the mean of int32 is int64")
def test_mean_of_integers(tvmir):
    m = Model()
    x = m.input("x", (2, 3), "int32")
    tvmir.check(m.done(m.op("MEAN", x, m.constant([1]), options="Reducer", dtype="int32")))


@pytest.mark.tvm_known_bug("conv2d_transpose is not legalized in NHWC", raises=BuildError)
def test_transposed_conv(tvmir):
    m = Model()
    operands = m.constant([1, 4, 4, 3]), m.weight("w", (3, 2, 2, 2)), m.input("x", (1, 2, 2, 2))
    fields = {"strideH": 2, "strideW": 2, "padding": VALID}
    tvmir.check(m.done(m.op("TRANSPOSE_CONV", *operands, options="TransposeConv", **fields)))


@pytest.mark.tvm_known_bug("it calls a TOPI builder at run time", raises=ExecutionError)
def test_matrix_diag(tvmir):
    tvmir.check(unary("MATRIX_DIAG", (3,)))
