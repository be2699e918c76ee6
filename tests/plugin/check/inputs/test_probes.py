import re

import numpy as np
import pytest
import torch
from checks import onnx_model, plant
from torch import nn
from tvm import relax, tirx
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

from pytest_tvmir import CrashError, NumericsError

EDGES, NONFINITE = "edges", "nonfinite"
x = torch.tensor([0.3, 0.7, 1.1, 1.9])


def found(check, model, *inputs, probe=EDGES, error=NumericsError, **arguments):
    """The input that a probe prints. The plain check misses the bug, and finds it with that."""
    assert check.passes(model, *inputs, **arguments)
    with pytest.raises(error, match="for a probe") as raised:
        check(model, *inputs, tvm_probe=probe, **arguments)
    more_inputs = eval(
        re.search(r"more_inputs=(.*)", str(raised.value))[1], {"torch": torch, "np": np}
    )
    with pytest.raises(error, match=r"more_inputs\[0\]"):
        check(model, *inputs, more_inputs=more_inputs, **arguments)
    return more_inputs[0]


def test_one_input_of_zeros_beside_others_that_stay(check, monkeypatch):
    def wrong_there(a, b):
        is_first = op.equal(b * relax.const(2.0), relax.const(2 * x.numpy()))
        return op.where(op.logical_and(is_first, op.equal(a, relax.const(0.0))), a, a + b)

    plant(monkeypatch, "add.Tensor", wrong_there)
    first, second = found(check, torch.add, x + 1, x)
    assert (first.count_nonzero(), second.count_nonzero()) == (0, 1)


def test_onnx(check):
    model = onnx_model("(float[4] x) => (float[4] y) { y = Sign(x) }")
    assert np.isnan(found(check, model, x.numpy(), probe=NONFINITE)[0]).sum() == 1


def test_an_empty_tensor_is_only_for_nonfinite(check, monkeypatch):
    def with_a_last_one(a):
        return op.concat([op.negative(a), op.zeros([1 - tirx.min(a.ty.shape[0], 1)], "float32")])

    monkeypatch.setattr(
        onnx_frontend.Neg, "_impl_v13", classmethod(lambda _, b, xs, *__: with_a_last_one(xs[0]))
    )
    model = onnx_model("(float[n] x) => (float[m] y) { y = Neg(x) }")
    assert found(check, model, x.numpy(), probe=NONFINITE)[0].size == 0


def test_nan_is_only_for_nonfinite(check):
    assert check.passes(torch.relu, x, tvm_probe=EDGES)
    assert found(check, torch.relu, x, probe=NONFINITE)[0].isnan().sum() == 1


def test_a_crash_prints_its_input(check, monkeypatch):
    plant(monkeypatch, "mul.Tensor", lambda a, b: op.divide(op.multiply(op.multiply(a, b), b), b))
    inputs = torch.tensor([2, 3]), torch.tensor([4, 5])

    def are_small(a, b):  # Large ones would show the fault with no probe.
        return max(a.abs().max(), b.abs().max()) < 100

    assert 0 in found(check, torch.mul, *inputs, error=CrashError, further_inputs=are_small)[1]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (torch.log, [x]),
        (lambda a: torch.tan(a * 1.5707964), [x]),
        (lambda a: a.argsort(), [x]),
        (lambda a: a.topk(2), [x]),
        (nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), [x]),
        (nn.Embedding(3, 2), [torch.tensor([2, 0])]),
    ],
)
def test_no_false_alarm(check, model, inputs):
    assert check.passes(model, *inputs, tvm_probe=EDGES)


def test_one_build_and_no_change_to_the_snapshot(project):
    project.test("""
        from tvm import relax
        def test_a(tvmir, monkeypatch):
            builds, build = [], relax.build
            monkeypatch.setattr(relax, "build", lambda *a, **k: builds.append(1) or build(*a, **k))
            tvmir.check(lambda x: (x + 0.25).abs(), x)
            assert len(builds) == 1
    """)
    project.bless("--tvm-isolate=none").assert_outcomes(passed=1)
    project.bless("--tvm-isolate=none", "--tvm-probe=edges").expect(passed=1)
