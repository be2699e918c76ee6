"""PyTorch and ONNX to Relay. These need a TVM that still has Relay, such as 0.19."""

import onnx.parser
import pytest
import torch
from torch import nn

pytest.importorskip("tvm.relay")


def test_threshold(tvmir):
    """Once imported as relu (apache/tvm#14820)."""
    x, expected = torch.tensor([[-1.0, 2.0]]), torch.tensor([[3.0, 2.0]])
    tvmir.check(nn.Threshold(1.0, 3.0), x, frontend="relay-torch", reference=expected)


def test_conv_block(tvmir):
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    tvmir.check(tvmir.portable(block.eval()), tvmir.portable(1, 3, 8, 8), frontend="relay-torch")


def test_split(tvmir):
    tvmir.check(lambda x: x.split(6), torch.arange(10.0), frontend="relay-torch")


@pytest.mark.tvm_known_bug("avg_pool2d ignores divisor_override (apache/tvm#14795)")
def test_avg_pool_with_divisor(tvmir):
    pool = nn.AvgPool2d(2, divisor_override=3)
    tvmir.check(pool, tvmir.portable(1, 1, 4, 4), frontend="relay-torch")


@pytest.mark.tvm_known_bug("ceil_mode keeps a window that starts in the padding (apache/tvm#15281)")
def test_max_pool_with_ceil_mode(tvmir):
    pool = nn.MaxPool2d(3, padding=1, ceil_mode=True)
    tvmir.check(pool, tvmir.portable(1, 2, 5, 5), frontend="relay-torch")


def test_onnx_with_a_dynamic_batch(tvmir):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        scale (float[batch, 2] x) => (float[batch, 2] y) <float[2] gain = {0.5, -3}> {
            scaled = Mul(x, gain)
            y = Relu(scaled)
        }
    """)
    tvmir.check(model, frontend="relay-onnx", more_inputs=[(tvmir.portable(7, 2),)])
