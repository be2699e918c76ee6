"""Modules of `relax.frontend.nn`, against torch modules that lend them their weights."""

import numpy as np
import pytest
import torch
from tvm.relax.frontend import nn

# Each is the class's name on both sides, its arguments, and the shape of the input.
LAYERS = {
    "conv1d": ("Conv1D", "Conv1d", (2, 3, 3), (1, 2, 6)),
    "conv2d": ("Conv2D", "Conv2d", (2, 3, 3, 2, 1), (1, 2, 5, 5)),
    "gelu": ("GELU", "GELU", (), (2, 4)),
    "layer_norm": ("LayerNorm", "LayerNorm", (4,), (2, 4)),
    "linear": ("Linear", "Linear", (4, 3), (2, 4)),
    "silu": ("SiLU", "SiLU", (), (2, 4)),
}


class Decoder(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(10, 4)
        self.norm = nn.RMSNorm(4, -1, bias=False)
        self.head = nn.Linear(4, 10, bias=False)

    def prefill(self, tokens):
        return self.head(self.norm(self.embed(tokens)))

    def decode(self, token):
        return nn.softmax(self.prefill(token))


class TorchDecoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(10, 4)
        self.norm = torch.nn.RMSNorm(4, 1e-5)
        self.head = torch.nn.Linear(4, 10, bias=False)

    def prefill(self, tokens):
        return self.head(self.norm(self.embed(tokens)))

    def decode(self, token):
        return self.prefill(token).softmax(-1)


class Cached(nn.Module):
    def __init__(self):
        self.cache = nn.KVCache(8, [4])

    def forward(self, x, total):
        self.cache.append(x)
        self.cache.append(x * 2)
        return self.cache.view(total)


@pytest.mark.parametrize("case", LAYERS)
def test_layer(tvmir, case):
    ours, theirs, arguments, shape = LAYERS[case]
    twin = tvmir.portable(getattr(torch.nn, theirs)(*arguments))
    tvmir.check(getattr(nn, ours)(*arguments), tvmir.portable(shape), reference=twin)


def test_prefill_of_any_length(tvmir):
    tokens, twin = np.array([[3, 9, 0, 4]], "int32"), tvmir.portable(TorchDecoder())
    more = [(tokens[:, :2],)]
    tvmir.check(Decoder(), tokens, function="prefill", more_inputs=more, reference=twin)


def test_decode(tvmir):
    twin = tvmir.portable(TorchDecoder())
    tvmir.check(Decoder(), np.array([[7]], "int32"), function="decode", reference=twin)


def test_kv_cache(tvmir):
    tvmir.check(Cached(), tvmir.portable(3, 4), 6, reference=lambda x, _: torch.cat([x, x * 2]))


def test_exported_for_debugging(tvmir):
    spec = {"forward": {"x": nn.spec.Tensor(["n", 4], "float32")}}
    exported = nn.Linear(4, 3).export_tvm(spec, debug=True)
    tvmir.check(exported, tvmir.portable(2, 4), reference=tvmir.portable(torch.nn.Linear(4, 3)))
