"""An error passes only if something explains it."""

import numpy as np
import pytest
import torch
import tvm
from building import Tensor, parse
from checks import onnx_model, plant
from pass_modules import graph, replacing
from tvm import relax
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

from pytest_tvmir import NumericsError, WeakCheckWarning
from pytest_tvmir.frontends.onnx.reference import OnnxReference


def through(x, narrow, wide):
    return op.astype(op.astype(x, narrow), wide)


def change_in_onnx(monkeypatch, name, change):
    converter = getattr(onnx_frontend, name)
    original = converter.get_converter(18)

    def planted(builder, *arguments):
        return change(builder.normalize(original(builder, *arguments)))

    monkeypatch.setattr(converter, "get_converter", lambda opset: planted)


class TestPrecision:
    def test_a_float64_result_that_went_through_float32(self, check, tvmir, monkeypatch):
        x = tvmir.portable(16, dtype=torch.float64) / 3 + 2
        assert check.passes(lambda x: x.float().sqrt().double() * x, x)
        plant(monkeypatch, "sqrt.default", lambda x: through(op.sqrt(x), "float32", "float64"))
        with pytest.raises(NumericsError, match=r"(?s)of float32 only.*wrong op: aten\.sqrt"):
            check(lambda x: x.sqrt() * 3, x)

    @pytest.mark.parametrize(
        ("wide", "narrow", "rtol"), [("float32", "float16", 0.004), ("float64", "float32", 0.0001)]
    )
    def test_a_pass_that_narrows_by_the_way_is_warned_of(self, check, wide, narrow, rtol):
        before = graph(lambda _, x: op.abs(x), x=Tensor([16], wide))
        after = graph(lambda _, x: through(op.abs(x), narrow, wide), x=Tensor([16], wide))
        with pytest.warns(WeakCheckWarning, match=f"bring in {narrow}.*pass rtol={rtol}"):
            check(before, passes=lambda _: after)
        assert check.passes(before, passes=lambda _: after, rtol=rtol)

    @pytest.mark.parametrize("addend", ['T.Cast("float32", a[i])', "T.float32(0.3)"])
    def test_a_sum_of_float64_in_a_float32_buffer_is_warned_of(self, check, addend):
        def summing(dtype, addend):
            return parse(f"""
                @T.prim_func(s_tir=True)
                def main(a: T.Buffer((8,), "float64"), b: T.Buffer((1,), "float64")):
                    total = T.alloc_buffer((1,), "{dtype}")
                    total[0] = 0
                    for i in range(8):
                        total[0] = total[0] + {addend}
                    b[0] = T.Cast("float64", total[0]) + a[0]
            """)

        before = summing("float64", addend.replace("float32", "float64"))
        after = tvm.IRModule({"main": summing("float32", addend)})
        with pytest.warns(WeakCheckWarning, match="bring in float32"):
            check(before, passes=lambda _: after)

    def test_a_narrow_type_excuses_only_its_own_rounding(self, check):
        def body(b, x, w):
            return op.matmul(x, w) * relax.const(2.0)

        passes = [relax.transform.ToMixedPrecision(), replacing("R.const(2.0", "R.const(2.002")]
        with pytest.raises(NumericsError, match="float16 widened again"):
            check(graph(body, x=[4, 16], w=[16, 4]), passes=passes)

    def test_a_long_sum_in_float32(self, check, monkeypatch):
        a, b = torch.randn(2, 32, 2048, generator=torch.Generator().manual_seed(0))
        assert check.passes(torch.mm, a, b.T)
        plant(monkeypatch, "mm.default", lambda a, b: op.matmul(a, b) + relax.const(0.002))
        with pytest.raises(NumericsError):
            check(torch.mm, a, b.T)

    def test_a_long_sum_in_float16(self, check, monkeypatch):
        types = "(float16[8, 64] a, float16[64, 8] b) => (float16[8, 8] y)"
        model = onnx_model(types + "{ y = MatMul(a, b) }")
        assert check.passes(model)
        change_in_onnx(monkeypatch, "MatMul", lambda y: y * relax.const(1.01, "float16"))
        with pytest.raises(NumericsError):
            check(model)


class TestTheReference:
    model = "(float[4] x) => (float[4] y) { y = Neg(x) }"

    @pytest.fixture
    def _wrong_onnxruntime(self, monkeypatch):
        """Its real faults depend on the CPU and on its version."""
        run = OnnxReference.run
        monkeypatch.setattr(OnnxReference, "run", lambda *args: [y + 1 for y in run(*args)])

    @pytest.mark.usefixtures("_wrong_onnxruntime")
    def test_tvm_is_not_blamed_on_onnxruntimes_word_alone(self, check, monkeypatch):
        with pytest.warns(WeakCheckWarning, match="disagree, and TVM matches onnx's evaluator"):
            check(onnx_model(self.model))
        change_in_onnx(monkeypatch, "Neg", op.abs)
        with pytest.raises(NumericsError, match=r"(?s)TVM matches neither.*Either side"):
            check(onnx_model(self.model))

    def test_an_undefined_cast_blames_nobody_and_hides_nothing(self, check, monkeypatch):
        model = onnx_model("(float[4] x) => (uint8[4] y) { r = Sqrt(x) y = Cast <to = 2> (r) }")
        x = np.array([-1, 1e12, 4, 9], "float32")
        change_in_onnx(monkeypatch, "Cast", lambda y: op.maximum(y, relax.const(2, "uint8")))
        assert check.passes(model, x, further_inputs=False)
        with pytest.raises(NumericsError, match=r"1 of 4 values differ; worst at \[2\]"):
            check(model, np.array([-1, 1e12, 1, 9], "float32"))

    def test_an_undefined_cast_in_torch(self, check, monkeypatch):
        def saturating(x, *_):
            return op.astype(op.clip(x, 0, 255), "uint8")

        plant(monkeypatch, "_to_copy.default", saturating)
        assert check.passes(lambda x: x.byte(), torch.tensor([-3.0, 300, 7.5]))


class TestQuantizedOnnx:
    model = """(float[64] x) => (int8[64] y) <float s = {0.2}, int8 z = {0}, float c = {0.1}> {
        p = Mul(x, c)
        y = QuantizeLinear(p, s, z)
    }"""
    odd = np.arange(-63, 64, 2, "float32")

    def test_a_value_between_two_steps_may_take_either(self, check, monkeypatch):
        change_in_onnx(monkeypatch, "Mul", lambda p: p * relax.const(1 + 2e-7))
        assert check.passes(onnx_model(self.model), self.odd)
        with pytest.raises(NumericsError):
            check(onnx_model(self.model), self.odd, atol=0)

    def test_no_other_value_may(self, check, monkeypatch):
        change_in_onnx(monkeypatch, "Mul", lambda p: p + relax.const(0.02))
        with pytest.raises(NumericsError, match="first wrong op: Mul"):
            check(onnx_model(self.model), self.odd - 0.1)
