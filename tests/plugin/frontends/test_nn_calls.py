"""Several calls of an nn module on one build, and the submodule that is to blame."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, RopeMode, TIRPagedKVCache

from pytest_tvmir import ExecutionError, NumericsError, SourceError

x = torch.arange(20.0).reshape(5, 4) / 8 - 1
CALLS = [("prefill", x[:3], 3), ("decode", x[3:4], 4), ("decode", x[4:], 5)]


class Block(nn.Module):
    def __init__(self, scale=1.0):
        self.up, self.act, self.down, self.scale = (
            nn.Linear(4, 6),
            nn.SiLU(),
            nn.Linear(6, 4),
            scale,
        )

    def forward(self, x):
        return self.down(self.act(self.up(x)) * self.scale)


class Summing(nn.Module):
    def __init__(self):
        self.blocks, self.cache = nn.ModuleList([Block(), Block()]), nn.KVCache(8, [4])

    def prefill(self, x, length):
        self.cache.append(self.blocks(x))
        return nn.op.sum(self.cache.view(length), axis=0)

    decode = prefill


class TorchBlock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = torch.nn.Linear(4, 6), torch.nn.SiLU(), torch.nn.Linear(6, 4)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class TorchSumming(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.total = torch.nn.Sequential(TorchBlock(), TorchBlock()), 0

    def forward(self, x, length):
        self.total = self.total + self.blocks(x).sum(0)
        return self.total


class TestCalls:
    def test_state_is_carried_on_both_sides(self, check):
        reference = TorchSumming()
        result = check(Summing(), calls=CALLS, reference=reference)
        assert len(result.outputs) == 3
        assert reference.total == 0
        assert "tvmir" not in check.snapshot.partition("\n")[2]
        assert "not run" not in check.snapshot

    def test_more_inputs_run_from_an_empty_cache(self, check):
        more = [tuple((-rows, length) for _, rows, length in CALLS)]
        assert check.passes(Summing(), calls=CALLS, more_inputs=more, reference=TorchSumming())

    def test_a_fault_that_only_a_later_call_shows(self, check):
        class Forgetting(Summing):
            def decode(self, x, length):
                return nn.op.sum(self.cache.view(3), axis=0) + nn.op.sum(self.blocks(x), axis=0)

        with pytest.raises(NumericsError, match=r"output 2 \(from calls\[2\], decode\)") as raised:
            check(Forgetting(), calls=CALLS, reference=TorchSumming())
        assert "Fix TVM" not in str(raised.value)

    def test_a_reference_for_each_call(self, check):
        model, reference = Summing(), TorchSumming()
        outputs = check(model, calls=CALLS, reference=[reference.forward] * 3).outputs
        for name, parameter in model.named_parameters():
            parameter.data = reference.get_parameter(name).detach()
        assert check.passes(model, calls=CALLS, reference=outputs)
        assert check.failure(model, calls=CALLS, reference=outputs[::-1]).error == "NumericsError"

    def test_a_method_that_is_not_called_is_marked(self, check):
        method = {"x": nn.spec.Tensor(["n", 4], "float32"), "length": int}
        modes = {"$": {"param_mode": "packed", "effect_mode": "packed"}}
        options = {"spec": {"prefill": method | modes, "decode": method}}
        assert check.passes(Summing(), calls=CALLS, options=options, reference=TorchSumming())
        check(Summing(), calls=CALLS[:1], options=options, reference=TorchSumming())
        assert "# not run: decode" in check.snapshot

    @pytest.mark.parametrize(
        ("arguments", "error", "cause"),
        [
            ({"calls": []}, ValueError, "calls= takes a list such as"),
            ({"calls": [x]}, ValueError, "calls= takes a list such as"),
            ({"calls": [("decod", x, 1)]}, ValueError, "did you mean 'decode'"),
            ({"calls": [("decode", x)]}, SourceError, r"the method takes \(x, length\)"),
            ({"calls": CALLS, "function": "decode"}, ValueError, "give no others beside it"),
            ({"calls": CALLS, "reference": [x, x]}, ValueError, "each of the 3 calls"),
            ({"calls": [("decod", x, 1)], "reference": x}, ValueError, "did you mean 'decode'"),
            ({"calls": CALLS[:1], "more_inputs": [(x[:3],)]}, ValueError, "one tuple of inputs"),
            ({"calls": CALLS[:1], "more_inputs": [((x, 5),)]}, ValueError, "the same shapes"),
            ({"calls": CALLS, "reference": x}, ValueError, "has no method 'prefill'"),
        ],
    )
    def test_mistakes(self, check, arguments, error, cause):
        with pytest.raises(error, match=cause):
            check(Summing(), **{"reference": TorchSumming(), **arguments})

    def test_other_frontends_refuse(self, check):
        with pytest.raises(ValueError, match="calls= takes an nn module"):
            check(TorchSumming(), calls=CALLS)


class Attention(nn.Module):
    def step(self, qkv, cache):
        return cache.attention_with_fused_qkv(0, qkv, 1, 0.5), cache

    def create(self, batch, total, chunk, page):
        heads = dict.fromkeys(
            ["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1
        )
        sizes = dict.fromkeys(["qk_head_dim", "v_head_dim", "rotary_dim"], 4)
        return TIRPagedKVCache(
            *("mha", batch, total, chunk, page, 0, relax.ShapeExpr([0, 1])),
            **heads | sizes | {"mla_original_qk_head_dim": 0, "mla_original_v_head_dim": 0},
            **{"rope_mode": RopeMode.NONE, "rope_scale": 1, "rope_theta": 1, "rope_scaling": {}},
            rope_ext_factors=tvm.tirx.IntImm("int64", 0),
            enable_disaggregation=False,
            dtype="float32",
            target=tvm.target.Target("llvm"),
        )


class NumpyAttention:
    seen = np.zeros((2, 0, 3, 4), "float32")

    def step(self, qkv):
        self.seen = np.concatenate([self.seen, qkv], 1)
        scores = np.exp(qkv[:, :, 0] @ self.seen[:, :, 1].transpose(0, 2, 1) / 2)
        scores = np.tril(scores, self.seen.shape[1] - qkv.shape[1])
        return (scores / scores.sum(-1, keepdims=True) @ self.seen[:, :, 2])[:, :, None]


class TestPagedCache:
    qkv = np.random.default_rng(0).uniform(-1, 1, (2, 19, 3, 4)).astype("float32")
    steps = (("step", qkv[:, :15]), ("step", qkv[:, 15:16]), ("step", qkv[:, 16:]))

    def arguments(self, *calls):
        spec = {
            "create": dict.fromkeys(["batch", "total", "chunk", "page"], int),
            "step": {
                "qkv": nn.spec.Tensor([2, "n", 3, 4], "float32"),
                "cache": nn.spec.Object(PagedKVCache),
            },
        }
        return {"calls": calls, "options": {"spec": spec}, "reference": NumpyAttention()}

    @pytest.mark.slow
    def test_two_sequences_fill_a_page_and_its_kernels_stay_on_the_cpu(self, check):
        arguments = self.arguments(("create", 2, 64, 64, 16), *self.steps)
        assert check.passes(Attention(), **arguments, tvm_target=["llvm", "emulated-cuda"])
        assert check.record.targets == {"llvm": "right"}

    @pytest.mark.slow
    def test_a_cache_that_is_too_small_is_not_tvms_fault(self, check, monkeypatch):
        # Building the cache's kernels again for each pass would take a minute.
        monkeypatch.setattr(
            "pytest_tvmir.check.diagnose.search.BuildSearch.culprit", lambda *_: None
        )
        with pytest.raises(ExecutionError, match="may ask for more than they hold"):
            check(Attention(), **self.arguments(("create", 2, 64, 4, 16), *self.steps))

    def test_it_must_be_created(self, check):
        with pytest.raises(SourceError, match="takes the object cache, which no earlier call"):
            check(Attention(), **self.arguments(*self.steps))


class TestFirstWrongSubmodule:
    def test_the_innermost_is_named(self, check):
        model = Summing()
        model.blocks[1].act = nn.GELU()
        record = check.failure(model, calls=CALLS, reference=TorchSumming())
        assert record.first_wrong_op == "blocks.1.act (GELU)"
        assert "first wrong submodule: blocks.1.act (GELU)" in record.message

    def test_not_one_that_got_wrong_inputs(self, check):
        record = check.failure(Block(scale=2.0), x, reference=TorchBlock())
        assert record.first_wrong_op == "Block.forward, before it calls down"

    def test_not_one_that_the_reference_lacks(self, check):
        model = Summing()
        block = model.blocks[0]
        block.other, block.forward = (
            nn.GELU(),
            lambda x: block.other(block.down(block.act(block.up(x)))),
        )
        record = check.failure(model, calls=CALLS, reference=TorchSumming())
        assert record.first_wrong_op == "blocks.0 (Block)"

    def test_a_layer_of_tvms_own_is_tvms_fault(self, check, monkeypatch):
        monkeypatch.setattr(nn.SiLU, "forward", lambda self, x: x)
        with pytest.raises(NumericsError, match="Fix TVM"):
            check(nn.SiLU(), x, reference=torch.nn.SiLU())
