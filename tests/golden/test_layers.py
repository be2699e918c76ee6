"""Layers of torch.nn, and products of matrices."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

# Each is a layer, and the sizes of its input.
LAYERS = {
    "adaptive_avg_pool2d": (nn.AdaptiveAvgPool2d(2), (1, 2, 4, 6)),
    "avg_pool2d": (nn.AvgPool2d(2), (1, 2, 4, 6)),
    "conv1d": (nn.Conv1d(2, 3, 3, dilation=2), (1, 2, 8)),
    "conv2d": (nn.Conv2d(3, 4, 3, stride=2, padding=1), (1, 3, 8, 8)),
    "conv2d_depthwise": (nn.Conv2d(4, 4, 3, groups=4, bias=False), (1, 4, 5, 5)),
    "conv3d": (nn.Conv3d(1, 2, 2), (1, 1, 3, 3, 3)),
    "conv_transpose2d": (nn.ConvTranspose2d(2, 3, 2, stride=2), (1, 2, 3, 3)),
    "dropout": (nn.Dropout(), (2, 3)),
    "group_norm": (nn.GroupNorm(2, 4), (2, 4, 3, 3)),
    "layer_norm": (nn.LayerNorm(6), (2, 3, 6)),
    "linear": (nn.Linear(4, 3), (2, 4)),
    "max_pool2d": (nn.MaxPool2d(3, stride=2, padding=1), (1, 2, 6, 6)),
}
BUGS = {"group_norm": pytest.mark.tvm_known_bug("the variance is taken in one pass")}


@pytest.mark.parametrize("frontend", ["export", "fx"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=BUGS.get(name, ())) for name in LAYERS])
def test_layer(tvmir, name, frontend):
    layer, sizes = LAYERS[name]
    # Inside a container, fx keeps the layer whole, and so reaches its own converter.
    model = tvmir.portable(nn.Sequential(layer).eval())
    tvmir.check(model, tvmir.portable(sizes), frontend=frontend)


def test_batch_norm(tvmir):
    tvmir.check(tvmir.portable(nn.BatchNorm2d(3).eval()), tvmir.portable(2, 3, 4, 4))


def test_prelu(tvmir):
    tvmir.check(tvmir.portable(nn.PReLU(3)), tvmir.portable(2, 3, 4))


def test_pixel_shuffle(tvmir):
    tvmir.check(nn.PixelShuffle(2), tvmir.portable(1, 4, 2, 2))


def test_embedding(tvmir):
    tvmir.check(tvmir.portable(nn.Embedding(10, 4)), torch.tensor([[9, 0, 3]]))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_interpolate(tvmir, mode):
    tvmir.check(lambda x: F.interpolate(x, scale_factor=2, mode=mode), tvmir.portable(1, 1, 3, 3))


def test_batched_matmul(tvmir):
    tvmir.check(torch.matmul, tvmir.portable(2, 3, 4), tvmir.portable(2, 4, 5))


def test_addmm(tvmir):
    inputs = tvmir.portable(5), tvmir.portable(3, 4), tvmir.portable(4, 5)
    tvmir.check(torch.addmm, *inputs, kwargs={"beta": 0.5, "alpha": 2.0})


def test_einsum(tvmir):
    tvmir.check(
        lambda x, y: torch.einsum("bi,bj->bij", x, y), tvmir.portable(2, 3), tvmir.portable(2, 4)
    )
