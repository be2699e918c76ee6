"""What a call writes to its inputs, its buffers and its constants is part of its result."""

import numpy as np
import pytest
import torch
import tvm
from building import const
from checks import plant
from pass_modules import graph
from tvm import relax
from tvm.relax import op

from pytest_tvmir import NumericsError

ADD_TO_THE_FIRST = """
@T.prim_func(private=True, s_tir=True)
def add(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        A[i] = A[i] + B[i]
"""
x = np.arange(4, dtype="float32")


def add_in_place(builder, first, second):
    kernel = builder.add_func(tvm.script.from_source(ADD_TO_THE_FIRST), "add")
    return op.call_tir_inplace(kernel, (first, second), [0], [first.ty])


@pytest.fixture
def _adding_in_place(monkeypatch):
    legalize = relax.transform.LegalizeOps(
        {"relax.add": lambda b, call: add_in_place(b, *call.args)}
    )
    build = relax.build
    monkeypatch.setattr(relax, "build", lambda module, *a, **k: build(legalize(module), *a, **k))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_write_to_an_input_is_lost(check, convert):
    def remember(cache, new):
        cache[:1] = new[:1]
        return -new

    with pytest.raises(
        NumericsError, match="the model writes to its input cache, and the IR loses"
    ):
        check(remember, convert(x), convert(x + 1))


def test_a_write_that_the_first_inputs_do_not_show(check):
    with pytest.raises(NumericsError, match="for a generated input, the model writes to its input"):
        check(lambda a: a.relu_() * 2, x)


def test_a_write_to_a_buffer_is_lost(check):
    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.ones(4))

        def forward(self, a):
            self.seen.mul_(a)
            return -a

    failure = check.failure(Running(), x)
    assert "writes to its own seen, and the IR cannot express that" in failure.message


@pytest.mark.usefixtures("_adding_in_place")
def test_an_input_is_overwritten(check):
    with pytest.raises(NumericsError, match="TVM overwrites the input a, which PyTorch"):
        check(lambda a, b: a + b, x, x)


@pytest.mark.usefixtures("_adding_in_place")
def test_a_constant_is_overwritten(check, monkeypatch):
    plant(monkeypatch, "add.Tensor", lambda a, _: op.add(const(np.ones(4, "float32")), a))
    with pytest.raises(NumericsError, match="on llvm in a second call differs"):
        check(lambda a: a + 1, x)


def test_ir_that_writes_to_an_input_needs_a_reference_that_does(check):
    module = graph(add_in_place, a=[4], b=[4])
    assert check.passes(module, x, x, reference=lambda a, b: np.add(a, b, out=a))
    with pytest.raises(NumericsError, match="TVM overwrites the input a"):
        check(module, x, x, reference=np.add)
    with pytest.raises(NumericsError, match="TVM writes other values to the input a"):
        check(module, x, x, reference=lambda a, b: (a + b, np.negative(a, out=a))[0])


def test_a_reference_may_use_its_inputs_as_scratch_space(check):
    module = graph(lambda _, a, b: a + b, a=[4], b=[4])
    assert check.passes(module, x, x, reference=lambda a, b: np.add(a, b, out=a))
