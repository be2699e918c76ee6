"""Varied small models that TVM gets right: the golden suite's, alone and in pairs."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/golden"))
import test_elementwise
import test_layers
import test_reductions
import test_shapes


class Calls(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def _models():
    unary = test_elementwise.UNARY
    on_3d = {**test_reductions.REDUCTIONS, **test_shapes.REARRANGEMENTS}
    yield from ((name, Calls(op), (3, 4)) for name, op in unary.items())
    yield from ((name, Calls(op), (3, 4)) for name, op in test_shapes.CREATIONS.items())
    yield from ((name, Calls(op), (2, 3, 4)) for name, op in on_3d.items())
    for name, (layer, sizes) in test_layers.LAYERS.items():
        if name in test_layers.BUGS:
            continue
        yield name, nn.Sequential(layer).eval(), sizes
        yield f"{name}_tanh", nn.Sequential(layer, nn.Tanh()).eval(), sizes
    for (first, op), (second, other) in zip(
        unary.items(), test_shapes.REARRANGEMENTS.items(), strict=False
    ):
        yield f"{first}_{second}", Calls(op, other), (2, 3, 4)
        yield f"{first}_scaled", Calls(op, lambda x: x * 3 + 1), (5, 2)


torch.manual_seed(0)
MODELS = [(name, model, torch.randn(sizes)) for name, model, sizes in _models()]
