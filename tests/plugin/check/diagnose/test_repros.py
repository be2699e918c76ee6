"""Repro scripts of checks that have no graph of ops."""

import re

import pytest
import torch
from building import module_of
from tvm import relax
from tvm.relax.frontend import nn
from tvm.s_tir import dlight

from pytest_tvmir.process.fork import run_in_child

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
x = torch.arange(-4.0, 4.0).reshape(2, 4)
SCALE = 2.0


class Scaled(nn.Module):
    def __init__(self, width):
        self.linear, self.cache = nn.Linear(width, 3), nn.KVCache(8, [3])

    def forward(self, x, length, is_scaled=False):
        self.cache.append(nn.op.silu(self.linear(x)) * (SCALE if is_scaled else 1.0))
        return self.cache.view(length)


class ScaledInTorch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x, length, is_scaled):
        return torch.nn.functional.silu(self.linear(x)) * SCALE


def error_of(script):
    """A VM in this process would leave its memory in TVM's pool, for later tests to get."""

    def run(report):
        try:
            exec(script, {})
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    return run_in_child(run, print, None)


def fails_until_mended(check, monkeypatch, error):
    assert error_of(check.repro).startswith(error.__name__)
    monkeypatch.undo()
    assert error_of(check.repro) is None


def test_a_layer_of_tvm_is_constructed_again(check, monkeypatch):
    monkeypatch.setattr(nn.LayerNorm.__init__, "__defaults__", (0.5, True, None))
    check.failure(nn.LayerNorm(4), x, reference=torch.nn.LayerNorm(4))
    assert "model = LayerNorm(normalized_shape=4)" in check.repro
    fails_until_mended(check, monkeypatch, AssertionError)


@pytest.mark.parametrize(("op", "error"), [(relax.op.nn.relu, AssertionError), (None, TypeError)])
def test_a_module_of_the_test_is_copied(check, monkeypatch, op, error):
    monkeypatch.setattr(relax.op.nn, "silu", op)
    check.failure(Scaled(4), x, 2, True, reference=ScaledInTorch())
    assert "class Scaled(nn.Module)" in check.repro
    if op:
        fails_until_mended(check, monkeypatch, error)
    else:
        assert error_of(check.repro).startswith(error.__name__)


@pytest.mark.parametrize("is_ir", [False, True])
def test_kernels_that_cannot_be_scheduled(check, monkeypatch, is_ir):
    def apply(self, function, target, tunable):
        return dlight.no_such_rule

    monkeypatch.setattr(dlight.gpu.Fallback, "apply", apply)
    model = (
        relax.op.exp(relax.Var("x", relax.TensorType([2, 4], "float32"))) if is_ir else torch.exp
    )
    record = check.failure(model, x, reference=torch.exp, kernels="cuda")
    assert record.error == "BuildError"
    assert "emulator" not in check.repro
    fails_until_mended(check, monkeypatch, AttributeError)


def with_a_stray_variable(module):
    return module_of(lambda _, x: relax.op.add(x, relax.Var("stray", x.ty)), [4])


def with_an_impure_call(module):
    builder, variable = relax.BlockBuilder(), module["main"].params[0]
    with builder.function("main", [variable]):
        builder.emit_func_output(relax.Call(relax.ExternFunc("f"), [variable], None, [variable.ty]))
    return builder.get()


@pytest.mark.parametrize("fault", [with_a_stray_variable, with_an_impure_call])
def test_a_pass_whose_result_is_ill_formed(check, fault):
    record = check.failure(module_of(lambda _, x: relax.op.exp(x), [4]), passes=fault)
    assert (record.error, record.first_wrong_pass) == ("ConversionError", fault.__name__)
    assert re.search(r"(?i)not defined|impure", error_of(check.repro))
