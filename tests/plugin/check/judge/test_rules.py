"""The rules for rounding and for open results hide no fault, and blame no valid result."""

import numpy as np
import pytest
import torch
import tvm
from building import const, size
from checks import onnx_model, plant, plant_in_onnx
from pass_modules import graph
from tvm import relax
from tvm.relax import op

from pytest_tvmir import NumericsError, WeakCheckWarning
from pytest_tvmir.check.judge import rounding


class TestRounding:
    def test_a_float64_constant_that_was_rounded_to_float32(self, check, tvmir, monkeypatch):
        x = tvmir.portable(8, dtype=torch.float64)
        assert check.passes(lambda x: x * 0.3, x)
        plant(monkeypatch, "mul.Tensor", lambda x, n: x * const(float(np.float32(n)), "float64"))
        with pytest.raises(NumericsError, match=r"(?s)of float32 only.*wrong op: aten\.mul"):
            check(lambda x: x * 0.3, x)

    def test_a_variance_in_one_pass(self, check):
        def in_one_pass(_, x):
            return op.mean(x * x, 1) - op.mean(x, 1) * op.mean(x, 1)

        with pytest.raises(NumericsError, match="for a generated input"):
            check(graph(in_one_pass, x=[4, 32]), reference=lambda x: x.var(1))

    def test_an_overflow_on_the_way_to_a_finite_result(self, check):
        module = graph(lambda _, x: op.log(op.exp(x) + const(1, "float32")), x=[16])
        with pytest.raises(NumericsError, match="inf, expected"):
            check(module, reference=lambda x: np.logaddexp(x, np.float32(0)))

    def test_a_wrong_gradient_cannot_excuse_itself(self, check, monkeypatch):
        def with_garbage(module):
            module = relax.transform.Gradient("main")(module)
            return tvm.script.from_source(
                module.script().replace(
                    'R.ones(R.shape([]), dtype="float32")', 'R.const(1e30, "float32")'
                )
            )

        module = graph(lambda _, x: op.sum(x * x), x=[3, 4])
        with pytest.raises(NumericsError, match="main_adjoint"):
            check(module, passes=with_garbage)

    def test_a_gradient_that_is_wrong_only_at_zero(self, check):
        def through_a_quotient(module):
            text = relax.transform.Gradient("main")(module).script()
            assert "R.cos(x)" in text
            return tvm.script.from_source(text.replace("R.cos(x)", "R.cos(x) * x / x"))

        with pytest.raises(NumericsError, match="for a generated input, in the function main_adj"):
            check(graph(lambda _, x: op.sum(op.sin(x)), x=[6]), passes=through_a_quotient)

    def test_a_narrow_float_that_overflows_on_the_way(self, check):
        def layers(_, x, w):
            return op.nn.relu(op.matmul(op.nn.relu(op.matmul(x, w)), w))

        module = graph(layers, x=[4, 32], w=[32, 32])
        assert check.passes(module, passes=relax.transform.ToMixedPrecision(), rtol=4e-3)

    @pytest.mark.parametrize("name", ["Tidy", "ToMixedPrecision", "fix_dtype_fp16"])
    def test_the_name_of_a_pass_decides_nothing(self, check, name):
        def narrowing(limit):
            def body(_, x):
                return op.astype(op.clip(op.astype(x, "float16"), -limit, limit), "float32")

            return tvm.transform.module_pass(lambda *_: graph(body, x=[64]), 0, name)

        before = graph(lambda _, x: op.clip(x, -9, 9), x=[64])
        with pytest.warns(WeakCheckWarning, match="bring in float16"):
            check(before, passes=narrowing(9))
        with pytest.raises(NumericsError, match="for a generated input"):
            check(before, passes=narrowing(10), rtol=4e-3)

    @pytest.mark.parametrize("count", [16, 256, 4096])
    def test_noise_is_explained_and_an_even_fault_of_its_size_is_not(self, count):
        typical, judged = np.ones(count), np.ones(count, bool)
        for seed in range(20):
            noise = abs(np.random.default_rng(seed).normal(size=count))
            assert rounding.is_rounding(noise, typical / 100, typical, judged).all()
        assert not rounding.is_rounding(3 * typical, typical / 100, typical, judged).any()


class TestOpenResults:
    def test_ties_that_saturation_makes(self, check):
        def reference(x):
            return np.tanh(x).argmin(1)

        assert check.passes(
            graph(lambda _, x: op.argmin(op.tanh(x), 1), x=[size(), 12]), reference=reference
        )
        with pytest.raises(NumericsError):
            check(graph(lambda _, x: op.argmax(op.tanh(x), 1), x=[size(), 12]), reference=reference)

    def test_a_nan_on_the_way_to_an_argmax(self, check):
        module = graph(lambda _, x: op.argmax(op.sqrt(x), 1), x=[4, 6])
        x = np.arange(24, dtype="float32").reshape(4, 6)
        assert check.passes(module, x, reference=lambda x: np.sqrt(x).argmax(1))
        assert check.passes(lambda x: x.sqrt().argmax(1), x)

    def test_a_shift_by_the_width_or_more(self, check, monkeypatch):
        model = onnx_model(
            '(uint8[32] x, uint8[32] n) => (uint8[32] y) { y = BitShift <direction = "LEFT"> (x, n) }'
        )
        plant_in_onnx(monkeypatch, "BitShift", lambda x, n: op.left_shift(x, n % const(8, "uint8")))
        assert check.passes(model)
        plant_in_onnx(monkeypatch, "BitShift", lambda x, n: op.left_shift(x, n % const(4, "uint8")))
        with pytest.raises(NumericsError):
            check(model)

    def test_indices_that_repeat_in_onnx(self, check, monkeypatch):
        model = onnx_model(
            "(float[5] x, int64[3, 1] i, float[3] u) => (float[5] y) { y = ScatterND(x, i, u) }"
        )
        inputs = np.zeros(5, "float32"), np.array([[1], [4], [1]]), np.float32([1, 2, 3])

        def first_wins(x, i, updates):
            return op.scatter_nd(
                x, op.floor_mod(op.flip(i, 0), const(5, "int64")), op.flip(updates, 0)
            )

        plant_in_onnx(monkeypatch, "ScatterND", first_wins)
        assert check.passes(model, *inputs)
        plant_in_onnx(monkeypatch, "ScatterND", lambda x, i, u: first_wins(x, i, -u))
        with pytest.raises(NumericsError, match=r"1 of 5 values differ; worst at \[4\]"):
            check(model, *inputs)

    def test_indices_that_repeat_in_torch(self, check, monkeypatch):
        def first_wins(x, axis, index, updates):
            return op.scatter_elements(x, op.flip(index, 0), op.flip(updates, 0), axis)

        plant(monkeypatch, "scatter.src", first_wins)
        inputs = torch.zeros(4), torch.tensor([2, 0, 2]), torch.tensor([1.0, 2, 3])
        assert check.passes(lambda x, i, u: x.scatter(0, i, u), *inputs)

    def test_random_numbers_are_no_open_result(self, check):
        failure = check.failure(torch.nn.Dropout(), torch.ones(64))
        assert "the reference differs from itself" in failure.message
