"""Modules of `relax.frontend.nn`, and torch modules as references."""

import numpy as np
import pytest
import torch
from checks import onnx_model
from tvm import relax
from tvm.relax.frontend import nn

from pytest_tvmir import ConversionError, ExecutionError, NumericsError, SourceError

x = np.arange(8, dtype="float32").reshape(2, 4) / 4 - 1
SPEC = {"x": nn.spec.Tensor([2, 4], "float32")}


def module(method, **attributes):
    made = type("Model", (nn.Module,), {"forward": method})()
    vars(made).update(attributes)
    return made


def cached():
    def forward(self, x, total):
        self.cache.append(self.linear(x))
        return self.cache.view(total)

    return module(forward, cache=nn.KVCache(4, [3]), linear=nn.Linear(4, 3))


class TorchCached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.cache = torch.nn.Linear(4, 3), []

    def forward(self, x, total):
        self.cache.append(self.linear(x))
        return torch.cat(self.cache)


class TwoMethods(nn.Module):
    def prefill(self, x):
        return x + x

    def decode(self, x):
        return x * x


def test_unset_weights_are_portable_and_last_only_for_the_check(check):
    layer = nn.Linear(4, 3)

    def reference(x):
        return x @ layer.weight.data.numpy().T + layer.bias.data.numpy()

    first, second = (check(layer, x, reference=reference).outputs[0] for _ in range(2))
    assert first.any()
    assert (first == second).all()
    assert layer.weight.data is None


def test_a_weight_that_is_set_is_kept_and_is_named_if_the_reference_has_another(check):
    layer, weight = nn.Linear(4, 2, bias=False), x * 3
    layer.weight.data = weight
    assert check.passes(layer, x, reference=lambda x: x @ weight.T)
    with pytest.raises(NumericsError, match="weight was set, and differs") as raised:
        check(layer, x, reference=torch.nn.Linear(4, 2, bias=False))
    assert "Fix TVM" not in str(raised.value)


@pytest.mark.parametrize(
    ("twin", "cause"),
    [
        (torch.nn.Linear(4, 3, bias=False), "bias is unset, and the reference lacks it"),
        (torch.nn.Linear(4, 2), r"float32 \(3, 4\), but the reference's is float32 \(2, 4\)"),
        (torch.nn.Linear(4, 3).double(), "the reference's is float64"),
    ],
)
def test_a_twin_that_does_not_fit(check, twin, cause):
    with pytest.raises(SourceError, match=cause):
        check(nn.Linear(4, 3), x, reference=twin)


def test_a_wrong_layer_is_caught(check, monkeypatch):
    monkeypatch.setattr(nn.op, "silu", nn.op.relu)
    assert check.failure(nn.SiLU(), x, reference=torch.nn.SiLU()).verdict == "failed"


def test_function_chooses_the_method(check):
    assert check.passes(TwoMethods(), x, function="decode", reference=np.square)
    assert "prefill" not in check.snapshot
    with pytest.raises(NumericsError):
        check(TwoMethods(), x, function="prefill", reference=np.square)
    with pytest.raises(ValueError, match=r"no method 'forward'.*decode, prefill"):
        check(TwoMethods(), x, reference=np.square)
    with pytest.raises(ValueError, match="did you mean 'decode'"):
        check(TwoMethods(), x, function="decod", reference=np.square)


def test_the_spec_follows_the_inputs(check):
    def forward(self, pair, count, scale=1.0, *, negate=False):
        y = nn.reshape(pair[0] + pair[1], [count, -1]) * scale
        return nn.negative(y) if negate else y

    def reference(pair, count, scale, negate):
        return -(pair[0] + pair[1]).reshape(count, -1) * scale

    kwargs = {"negate": True, "scale": 0.5}
    more = [((x, x), 1)]
    assert check.passes(
        module(forward), (x, x * 2), 4, kwargs=kwargs, more_inputs=more, reference=reference
    )


def test_an_int_that_cannot_be_symbolic_is_a_constant(check):
    model = module(lambda self, x, axis: nn.sum(x, axis))
    assert check(model, x, 1, reference=np.sum).outputs[0].shape == (2,)


def test_sizes_that_differ_between_samples_are_symbolic(check):
    model = module(lambda self, a, b: a + b)
    assert check.passes(model, x, x, more_inputs=[(x[:1], x[1:])], reference=np.add)
    assert "f32[2, 4]" not in check.snapshot
    with pytest.raises(SourceError, match="only its sizes may vary"):
        check(model, x, x, more_inputs=[(x[0], x[1])], reference=np.add)


@pytest.mark.parametrize("mode", ["plain", "packed"])
@pytest.mark.parametrize("debug", [False, True])
def test_each_run_has_fresh_effects(check, debug, mode):
    modes = {"param_mode": mode, "effect_mode": mode}
    spec = {"forward": {"x": nn.spec.Tensor(["n", 4], "float32"), "total": int, "$": modes}}
    how = {"more_inputs": [(x[:1], 1)], "reference": TorchCached()}
    assert check.passes(cached(), x, 2, options={"spec": spec, "debug": debug}, **how)
    assert "not run" not in check.snapshot
    assert check.passes(cached().export_tvm(spec, debug=debug), x, 2, **how)


def test_tvm_is_not_blamed_for_a_view_of_more_than_was_cached(check):
    with pytest.raises(ExecutionError, match=r"(?s)Caches start empty.*Either side"):
        check(cached(), x, 3, reference=TorchCached())


def two_caches(value=lambda x: x + x):
    def forward(self, x):
        self.keys.append(x)
        self.values.append(value(x))
        return x * x

    return module(forward, keys=nn.KVCache(4, [4]), values=nn.KVCache(4, [4]))


def test_what_a_method_leaves_in_its_caches_is_checked(check, monkeypatch):
    assert check.passes(two_caches(), x, reference=np.square)
    append = nn.KVCache.append
    monkeypatch.setattr(nn.KVCache, "append", lambda self, entry: append(self, entry + entry))
    with pytest.raises(NumericsError, match="KV cache 0 is returned with other entries"):
        check(two_caches(), x, reference=np.square)


def test_a_pass_must_keep_what_is_left_in_the_caches(check):
    right, wrong = (
        model.export_tvm({"forward": dict(SPEC)})[0]
        for model in (two_caches(), two_caches(lambda x: x - x))
    )
    with pytest.raises(NumericsError, match="KV cache 1"):
        check(right, passes=lambda _: wrong)


def test_an_export_for_debugging_takes_weights_as_inputs_or_as_set(check):
    layer = nn.Linear(4, 2, bias=False)
    exported = layer.export_tvm({"forward": dict(SPEC)}, debug=True)
    assert check.passes(exported, x, x, reference=lambda x, w: x @ w.T)
    assert check.passes(exported[0], reference=lambda x, w: x @ w.T)
    assert check.passes(exported[0], passes=relax.transform.FuseTransposeMatmul())
    assert check.passes(exported[0], passes=relax.transform.BundleModelParams())
    layer.weight.data = x
    assert check.passes(exported, x, reference=lambda a: a @ x.T)


def test_inputs_are_made_from_a_given_spec(check):
    options = {"spec": {"prefill": SPEC, "decode": SPEC}}
    assert check.passes(TwoMethods(), function="decode", options=options, reference=np.square)
    assert "# not run: prefill" in check.snapshot


def test_subroutines_and_tied_weights(check):
    inner = type("Inner", (nn.Linear,), {"define_subroutine": True})(4, 4, bias=False)
    model = module(lambda self, x: self.b(self.a(x)), a=inner, b=inner)

    def reference(x):
        return x @ inner.weight.data.numpy().T @ inner.weight.data.numpy().T

    assert check.passes(model, x, reference=reference)
    assert check.passes(model, x, reference=reference)


def test_whose_fault_an_error_is(check, monkeypatch):
    with pytest.raises(SourceError, match=r"own code raised.*missing"):
        check(module(lambda self, x: self.missing(x)), x, reference=np.abs)
    with pytest.raises(SourceError, match=r"the method takes \(x\)"):
        check(nn.ReLU(), x, x, reference=np.add)
    with pytest.raises(SourceError, match="a dict, which no spec can describe"):
        check(nn.ReLU(), {"x": x}, reference=x)
    with pytest.raises(ValueError, match="Pass reference="):
        check(nn.ReLU(), x)
    with pytest.raises(ValueError, match="did you mean 'debug'"):
        check(nn.ReLU(), x, options={"debugg": True}, reference=x)
    monkeypatch.setattr(relax.op.nn, "relu", relax.op.nn.conv2d)
    with pytest.raises(ConversionError, match="Either side may be wrong"):
        check(nn.ReLU(), x, reference=torch.nn.ReLU())


def test_a_torch_module_gets_tensors_and_a_callable_what_was_given(check):
    model = onnx_model("(float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    assert check.passes(model, reference=torch.nn.ReLU())
    assert check.passes(model, x, reference=torch.nn.ReLU().forward)
    assert check.passes(model, x, reference=lambda x: x.astype("float32").clip(0))


def test_an_int_that_the_method_branches_on_keeps_its_value(check):
    class Switch(nn.Module):
        def forward(self, x, k):
            return x * 2 if k == 1 else x * 3

    assert check.passes(Switch(), np.ones(3, "float32"), 1, reference=lambda x, k: x * 2)
