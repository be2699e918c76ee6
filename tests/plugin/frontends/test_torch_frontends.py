"""Every form of model and input, through export and fx."""

import functools
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from checks import plant
from torch import nn
from torch.export import Dim
from tvm import relax

from pytest_tvmir import ConversionError, NumericsError, SourceError

both = pytest.mark.parametrize("frontend", ["export", "fx"])
x, y = torch.arange(4.0), torch.arange(4.0) * -3 + 1


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.total += 1
        x += 3
        return x * self.total

    def halved(self, x):
        return x * self.total / 2


def first_output(outcome):
    return outcome.outputs[0].tolist()


@both
@pytest.mark.parametrize(
    ("model", "inputs", "kwargs"),
    [
        (torch.sub, [x, y], {}),
        (functools.partial(torch.sub, y), [x], {}),
        (lambda a, b: a - b, [x.numpy(), y.numpy().astype(">f4")], {}),
        (lambda a, b, c: a - b * c, [x], {"c": y, "b": x + 1}),
        (lambda a, scale=2.0, unused=None: a * scale, [x], {}),
        (lambda a, k, flip: (-a if flip else a) * k, [x, np.float32(2.5), True], {}),
        (lambda *parts: parts[0] - parts[1], [x, y], {}),
        (lambda pair, d: pair[1] - pair[0] * d["in.0"][0], [(x, y), {"in.0": [x], "n": None}], {}),
        (lambda a, b: a - 2 * b, [x, x], {}),
        (lambda a: a + 1, [torch.tensor(2.0)], {}),
        (lambda a: a + 1, [torch.ones(0, 3)], {}),
        (lambda a: a + 1, [torch.arange(12.0).reshape(3, 4).t()[1:, ::2]], {}),
        (lambda a: a + 1, [np.arange(6.0)[::-2]], {}),
        (lambda a: a + 1, [torch.ones(1).expand(3)], {}),
        (lambda a: a + 1, [torch.ones(3, requires_grad=True)], {}),
        (lambda a: a + a, [np.ones(3, ml_dtypes.bfloat16)], {}),
        (lambda a: (a + 1, (a * 2, (a - 3,))), [x], {}),
    ],
)
def test_forms_of_input_and_output(check, frontend, model, inputs, kwargs):
    assert check.passes(model, *inputs, kwargs=kwargs, frontend=frontend)


def test_a_dict_comes_back_in_insertion_order(check):
    outcome = check(lambda a: {"z": a + 1, "a": [a * 2, (a - 3,)]}, x[:1])
    assert [output.item() for output in outcome.outputs] == [1, 0, -3]


@both
def test_the_model_and_inputs_come_back_unchanged(check, frontend):
    model, given = Counter(), x.clone()
    with pytest.raises(NumericsError, match="the model writes to its input"):
        check(model, given, frontend=frontend, more_inputs=[(given,)])
    assert (given.tolist(), model.total.tolist(), model.calls) == ([0, 1, 2, 3], [1] * 4, 0)


def test_so_does_a_module_that_a_callable_refers_to(check):
    model = Counter()
    with pytest.raises(
        NumericsError, match=r"(?s)writes to its own model\.total.*weight\(.model\.total"
    ):
        check(lambda a: model(a.clone()) + 1, x)
    assert first_output(check(model.halved, x)) == [0, 0.5, 1, 1.5]
    assert (model.total.tolist(), model.calls) == ([1] * 4, 0)


def test_a_reference_may_mutate_its_inputs(check):
    given = x.clone()
    check(lambda a: a + 1, given, reference=lambda a: a.add_(1))
    assert given.tolist() == [0, 1, 2, 3]


@both
def test_a_model_that_cannot_be_deep_copied(check, frontend):
    model = nn.Sequential(nn.Linear(4, 2))
    model.lock, model.cached = threading.Lock(), model[0].weight * 2
    assert check.passes(model, x, frontend=frontend)


def test_a_graph_module_goes_through_fx(check):
    traced = torch.fx.symbolic_trace(lambda a, b: a - b)
    assert "inp_0" in check(traced, x, kwargs={"b": y}).ir
    assert "inp_0" not in check(traced, x, y, frontend="export").ir


def test_a_layer_that_fx_cannot_trace_into(check):
    outcome = check(nn.BatchNorm2d(2), torch.ones(1, 2, 2, 2), frontend="fx", unverified="a test")
    assert outcome.ops == ["relax.nn.batch_norm"]


class Difference(nn.Module):
    def forward(self, a, *, b, c):
        return a - b * c


def test_an_exported_program_and_its_file(check, tmp_path):
    exported = torch.export.export(Difference(), (x,), {"b": y, "c": x + 1})
    torch.export.save(exported, tmp_path / "model.pt2")
    for model in (exported, tmp_path / "model.pt2", str(tmp_path / "model.pt2")):
        assert first_output(check(model)) == (x - y * (x + 1)).tolist()
        assert first_output(check(model, y, kwargs={"c": y, "b": x})) == (y - x * y).tolist()
    with pytest.raises(SourceError, match=r"a is torch.float32 \(2,\)"):
        check(exported, x[:2], kwargs={"b": y, "c": y})
    with pytest.raises(SourceError, match="do not fit the exported program"):
        check(exported, x, y)


@pytest.mark.parametrize("shapes", [{"a": {0: Dim("n")}, "k": None}, ({0: Dim("n")}, None)])
def test_dynamic_shapes_beside_a_scalar(check, shapes):
    outcome = check(lambda a, k: a * k, x, 2.0, dynamic_shapes=shapes, more_inputs=[(y[:3], 2.0)])
    assert "def main(a: f32[s0])" in outcome.ir


def test_sizes_and_none_among_the_outputs(check):
    outcome = check(lambda a: (a.shape[0], None, -a), x, dynamic_shapes=({0: Dim("n")},))
    assert [o if o is None else o.tolist() for o in outcome.outputs] == [4, None, [0, -1, -2, -3]]
    assert check.passes(lambda a: (a.shape, -a), torch.ones(2, 3), frontend="fx")


@both
def test_weights_left_as_parameters_are_supplied(check, frontend):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    outcome = check(model, x, frontend=frontend, options={"keep_params_as_input": True})
    assert 'weight("1.bias"' in outcome.ir.partition("def main")[0]


def test_more_inputs_find_what_the_first_miss(check, monkeypatch):
    plant(monkeypatch, "relu.default", relax.op.abs)
    check(torch.relu, x, further_inputs=False)
    with pytest.raises(NumericsError, match=r"output 0 on llvm for more_inputs\[1\] differs"):
        check(torch.relu, x, more_inputs=[(x,), (y,)])


def test_a_reference_replaces_the_framework(check):
    check(torch.neg, x, reference=-x.numpy())
    check(torch.neg, x.numpy(), reference=np.negative)
    with pytest.raises(NumericsError, match="differs from the reference"):
        check(torch.neg, x, reference=[x])


def test_ill_formed_ir_is_a_conversion_error(check, monkeypatch):
    plant(monkeypatch, "add.Tensor", lambda a, b: relax.op.add(a, relax.Var("stray", b.ty)))
    with pytest.raises(ConversionError, match="well formed"):
        check(torch.add, x, y, unverified="even so")


@pytest.mark.parametrize("model", [nn.Dropout(), lambda a: a + torch.randn(4)])
def test_a_random_model_is_not_tvms_fault(check, model):
    with pytest.raises(SourceError, match=r"(?s)differs from itself.*\.eval\(\)"):
        check(model, x + 1, options={"run_ep_decomposition": False})
