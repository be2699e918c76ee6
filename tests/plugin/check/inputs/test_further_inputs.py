"""Every check gets the same further inputs, within a budget that no clock decides."""

import os
import signal
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from building import Tensor, const, size
from checks import onnx_model, plant, plant_in_onnx
from pass_modules import graph
from torch.export import Dim
from tvm import te
from tvm.relax import op

from pytest_tvmir import NumericsError, SourceError
from pytest_tvmir.frontends.onnx.reference import OnnxReference


def f32(value):
    return const(value, "float32")


def length(x, axis):
    return op.astype(op.take(op.shape_to_tensor(op.shape_of(x)), const(axis, "int64")), "float32")


class TestValues:
    @pytest.mark.parametrize(
        ("model", "key", "fault"),
        [
            (F.relu6, "hardtanh.default", lambda x, *_: op.nn.relu(x)),
            (lambda x: x.clamp(max=70_000), "clamp.default", lambda x, *_: x),
            (lambda x: x.max(), "max.default", lambda x: op.nn.relu(op.max(x))),
            (
                lambda x: x.softmax(-1),
                "_softmax.default",
                lambda x, *_: op.exp(x) / op.sum(op.exp(x), -1, keepdims=True),
            ),
            (
                lambda x: x.masked_fill(torch.eye(8)[:4] > 0, 0),
                "where.self",
                lambda c, a, b: (
                    op.astype(c, "float32") * a + (f32(1) - op.astype(c, "float32")) * b
                ),
            ),
        ],
    )
    def test_beyond_the_range_of_given_floats(self, check, tvmir, monkeypatch, model, key, fault):
        plant(monkeypatch, key, fault)
        with pytest.raises(NumericsError, match=r"(?s)for a generated input.*further_inputs="):
            check(model, tvmir.portable(4, 8))

    def test_an_integer_threshold(self, check, monkeypatch):
        plant(monkeypatch, "le.Scalar", lambda x, bound: op.less(x, const(bound, "int64")))
        with pytest.raises(NumericsError, match="for a generated input"):
            check(lambda x: x <= 5000, torch.tensor([1, 2, 3]))

    @pytest.mark.parametrize(
        ("name", "fault", "graph"),
        [
            (
                "Max",
                lambda norm, tiny: norm,
                """(float[3, 5] x) => (float[3, 5] y) <int64[1] axis = {1}, float tiny = {1e-10}> {
                n = ReduceL1(x, axis)  m = Max(n, tiny)  y = Div(x, m) }""",
            ),
            (
                "IsInf",
                lambda x: op.zeros([6], "bool"),
                "(float[6] x) => (bool[6] y) { y = IsInf(x) }",
            ),
            (
                "Gather",
                lambda table, i: op.take(table, i, 0, "clip"),
                "(float[7] t, int64[3] i) => (float[3] y) { y = Gather(t, i) }",
            ),
            (
                "Gather",
                lambda table, i: op.take(table, op.minimum(i, const(298, "int64")), 0, "wrap"),
                "(float[300] t, int64[3] i) => (float[3] y) { y = Gather(t, i) }",
            ),
        ],
    )
    def test_zero_rows_infinities_and_indices(self, check, monkeypatch, name, fault, graph):
        assert check.passes(onnx_model(graph))
        plant_in_onnx(monkeypatch, name, fault)
        with pytest.raises(NumericsError, match=f"first wrong op: {name}"):
            check(onnx_model(graph))

    @pytest.mark.parametrize(
        ("model", "dtype", "key", "fault"),
        [
            (torch.lt, "int32", "lt.Tensor", lambda x, y: op.less(x - y, const(0, "int32"))),
            (torch.eq, "int64", "eq.Tensor", lambda x, y: op.equal(op.astype(x - y, "int32"), const(0, "int32"))),
            (torch.atan2, "float32", "atan2.default", lambda y, x: op.atan2(y, x) * op.abs(op.sign(y))),
        ],
    )  # fmt: skip
    def test_two_inputs_far_apart(self, check, monkeypatch, model, dtype, key, fault):
        plant(monkeypatch, key, fault)
        with pytest.raises(NumericsError, match="for a generated input"):
            check(model, np.arange(1, 5, dtype=dtype), np.full(4, 2, dtype))

    @pytest.mark.parametrize(
        ("right", "wrong"),
        [
            (lambda x, i: op.take(x, i, 0, "wrap"), lambda x, i: op.take(x, i, 0, "clip")),
            (lambda x, i: op.astype(x, "int32"), lambda x, i: op.astype(op.floor(x), "int32")),
            (lambda x, i: op.left_shift(op.ones_like(i), i), lambda x, i: op.left_shift(op.ones_like(i), i % const(32, "int64"))),
        ],
    )  # fmt: skip
    def test_what_the_module_before_would_not_reject_still_varies(self, check, right, wrong):
        def module(body):
            return graph(lambda _, x, i: body(x, i), x=[8], i=Tensor([8], "int64"))

        inputs = np.linspace(0, 3, 8, dtype="float32"), np.arange(8)
        with pytest.raises(NumericsError, match="for a generated input"):
            check(module(right), *inputs, passes=lambda _: module(wrong))

    def test_given_and_made_inputs_get_the_same(self, check):
        seen = []

        def reference(x):
            seen.append(x.tobytes())
            return np.abs(x)

        module = graph(lambda _, x: op.abs(x), x=[16])
        check(module, reference=reference)
        after_made = seen[1:]
        seen.clear()
        check(module, np.ones(16, "float32"), reference=reference)
        assert len(after_made) > 8
        assert seen[-len(after_made) :] == after_made


def test_sizes_that_are_equal_at_first_come_apart(check, tvmir, monkeypatch):
    plant(monkeypatch, "mean.dim", lambda x, axes, *_: op.sum(x, axes) / length(x, 1))
    shapes = ({0: Dim("rows", max=32), 1: Dim("columns", max=32)},)
    with pytest.raises(NumericsError, match="for a generated input"):
        check(lambda x: x.mean(0), tvmir.portable(5, 5), dynamic_shapes=shapes)


class TestValidity:
    divides = "(int32[n, 6] a, int32[n, 6] b) => (int32[n, 6] y) { d = Sub(a, b)  y = Div(b, d) }"

    def test_made_inputs_that_the_reference_rejects_are_replaced(self, check):
        assert check.passes(onnx_model(self.divides))

    def test_a_reference_that_crashes_does_not_end_the_run(self, check, monkeypatch):
        """Some versions of onnxruntime die in this way."""
        run = OnnxReference.run

        def dying(self, feeds):
            if (feeds["a"] == feeds["b"]).any():
                os.kill(os.getpid(), signal.SIGKILL)
            return run(self, feeds)

        monkeypatch.setattr(OnnxReference, "run", dying)
        assert check.passes(onnx_model(self.divides))
        ones = np.ones((2, 6), "int32")
        with pytest.raises(SourceError, match="onnxruntime cannot run the model: it crashed"):
            check(onnx_model(self.divides), ones, ones)

    def test_one_inputs_precondition_does_not_hold_the_others_back(self, check):
        def reference(x, weight):
            assert (weight == 1).all()
            return x * weight

        module = graph(lambda _, x, w: op.clip(x, -50, 50) * w, x=[4], w=[4])
        with pytest.raises(NumericsError, match="for a generated input"):
            check(module, np.zeros(4, "float32"), np.ones(4, "float32"), reference=reference)

    def test_a_precondition_can_be_stated(self, check):
        x, module = np.arange(6, dtype="float32"), graph(lambda _, x: op.minimum(x, f32(99)), x=[6])
        with pytest.raises(NumericsError, match="pass further_inputs="):
            check(module, x, reference=np.abs)
        assert check.passes(module, x, reference=np.abs, further_inputs=False)
        assert check.passes(
            module, x, reference=np.abs, further_inputs=lambda x: ((x >= 0) & (x < 99)).all()
        )
        with pytest.raises(NumericsError):
            check(
                module,
                x + 1,
                reference=lambda x: np.where(x == 0, np.float32(1), x),
                further_inputs=lambda x: ((x >= 0) & (x < 99)).all(),
            )
        with pytest.raises(SourceError, match="further_inputs= raised"):
            check(module, x, reference=np.abs, further_inputs=lambda x: x > 0)
        with pytest.raises(ValueError, match="Inputs of your own go in more_inputs="):
            check(module, x, reference=np.abs, further_inputs=[(x,)])

    def test_an_input_that_the_reference_has_stored_stays(self, check):
        x, module = np.ones(4, "float32"), graph(lambda _, x, y: x + y, x=[4], y=[4])
        assert check.passes(module, x, 2 * x, reference=lambda x, y: x + 2)
        with pytest.raises(NumericsError):
            check(module, x, 2 * x, reference=lambda x, y: np.abs(x) + 2)


def test_a_slow_machine_gets_the_same_inputs(check, monkeypatch):
    a = te.placeholder((size(),), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i % 40] + 1)])
    now, seconds = time.monotonic, iter(range(10**9))
    monkeypatch.setattr(time, "monotonic", lambda: now() + next(seconds))
    with pytest.raises(NumericsError, match="for a generated input"):
        check(tvm.IRModule({"main": function}), reference=lambda a: a + 1, tvm_timeout=0)


def test_a_large_program_runs_few_inputs_and_says_so(check):
    calls = []
    module = graph(lambda _, x: op.abs(x), x=Tensor([2**22], "int8"))
    assert check.passes(module, reference=lambda x: calls.append(1) or np.abs(x))
    assert len(calls) == 3
    assert "some large programs ran only a few further inputs" in check.record.notes
