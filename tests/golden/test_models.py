"""Whole blocks, dynamic shapes and the importer's options."""

import pytest
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


class ResNetBlock(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, width, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.shortcut = nn.Conv2d(channels, width, 1, stride=2)

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def test_resnet_block(tvmir):
    result = tvmir.check(tvmir.portable(ResNetBlock(4, 8).eval()), tvmir.portable(1, 4, 8, 8))
    assert result.ops.count("relax.nn.conv2d") == 3


def test_transformer_block(tvmir):
    block = nn.TransformerEncoderLayer(8, nhead=2, dim_feedforward=16, batch_first=True)
    tvmir.check(tvmir.portable(block.eval()), tvmir.portable(2, 5, 8))


def test_dynamic_batch(tvmir):
    tvmir.check(
        tvmir.portable(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())),
        tvmir.portable(2, 3, 8, 8),
        dynamic_shapes=({0: Dim("batch", max=16)},),
        more_inputs=[(tvmir.portable(1, 3, 8, 8),), (tvmir.portable(5, 3, 8, 8),)],
    )


def test_nested_and_keyword_inputs(tvmir):
    def blend(pair, *, weights):
        return {"sum": pair[0] * weights["left"] + pair[1], "first": pair[0] + 1}

    pair = tvmir.portable(3), tvmir.portable(3)
    tvmir.check(blend, pair, kwargs={"weights": {"left": tvmir.portable(3)}})


@pytest.mark.parametrize(
    "option", ["keep_params_as_input", "unwrap_unit_return_tuple", "no_bind_return_tuple"]
)
def test_importer_option(tvmir, option):
    tvmir.check(tvmir.portable(nn.Linear(4, 3)), tvmir.portable(2, 4), options={option: True})
