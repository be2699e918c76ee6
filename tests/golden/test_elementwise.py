"""Activations, arithmetic and comparisons."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

UNARY = {
    "abs": torch.abs,
    "atan": torch.atan,
    "ceil": torch.ceil,
    "clamp": lambda x: x.clamp(-0.5, 0.75),
    "cos": torch.cos,
    "elu": lambda x: F.elu(x, alpha=0.5),
    "erf": torch.erf,
    "exp": torch.exp,
    "floor": torch.floor,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardtanh": F.hardtanh,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "log_softmax": lambda x: x.log_softmax(0),
    "neg": torch.neg,
    "relu": torch.relu,
    "relu6": lambda x: F.relu6(4 * x),
    "sigmoid": torch.sigmoid,
    "sign": torch.sign,
    "silu": F.silu,
    "softmax": lambda x: x.softmax(-1),
    "softplus": F.softplus,
    "square": torch.square,
    "tanh": torch.tanh,
}
UNARY_ON_POSITIVES = {
    "log": torch.log,
    "log1p": torch.log1p,
    "pow": lambda x: x**1.5,
    "reciprocal": torch.reciprocal,
    "rsqrt": torch.rsqrt,
    "sqrt": torch.sqrt,
}
BINARY = {
    "add": torch.add,
    "div": torch.div,
    "eq": torch.eq,
    "ge": torch.ge,
    "lt": torch.lt,
    "masked_fill": lambda x, y: x.masked_fill(y > 0, -2.0),
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "mul": torch.mul,
    "sub": torch.sub,
    "where": lambda x, y: torch.where(x > y, x, y),
}
BITWISE = {"and": torch.bitwise_and, "or": torch.bitwise_or, "xor": torch.bitwise_xor}


@pytest.mark.parametrize("op", UNARY)
def test_unary(tvmir, op):
    tvmir.check(UNARY[op], tvmir.portable(3, 4))


@pytest.mark.parametrize("op", UNARY_ON_POSITIVES)
def test_unary_on_positives(tvmir, op):
    tvmir.check(UNARY_ON_POSITIVES[op], tvmir.portable(3, 4) + 2.5)


@pytest.mark.parametrize("op", BINARY)
def test_binary_with_broadcast(tvmir, op):
    tvmir.check(BINARY[op], tvmir.portable(3, 4), tvmir.portable(4))


@pytest.mark.parametrize("op", BITWISE)
def test_bitwise(tvmir, op):
    x, y = tvmir.portable(6, dtype=torch.int32), tvmir.portable(6, dtype=torch.int32)
    tvmir.check(BITWISE[op], x, y)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64"])
def test_dtype(tvmir, dtype):
    x, y = (tvmir.portable(8, dtype=getattr(torch, dtype)) for _ in range(2))
    tvmir.check(lambda x, y: x * y + x, x, y)


def test_cast(tvmir):
    tvmir.check(lambda x: (x * 4).to(torch.int32), tvmir.portable(6))


def test_threshold(tvmir):
    x, expected = torch.tensor([[-1.0, 2.0]]), torch.tensor([[3.0, 2.0]])
    tvmir.check(nn.Threshold(1, 3), x, reference=expected)
