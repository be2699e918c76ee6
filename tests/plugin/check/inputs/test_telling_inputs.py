"""Inputs and tolerances that can tell a wrong program from a right one, and the other way round."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from building import Tensor, const, module_of, size
from checks import onnx_model, plant
from tvm import relax, te
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

from pytest_tvmir import NumericsError, SourceError
from pytest_tvmir.check.dictionary import InputUses, Use
from pytest_tvmir.ir.programs.modules import program_for

T = tvm.tirx


def elementwise(body, dtype="int32"):
    a, b = (te.placeholder((64,), dtype, name) for name in "ab")
    function = te.create_prim_func([a, b, te.compute((64,), lambda i: body(a[i], b[i]))])
    return tvm.IRModule({"main": function})


def graph(body, **types):
    variables = [relax.Var(name, Tensor(*spec)) for name, spec in types.items()]
    return program_for(body(*variables)).module


class TestMadeInputs:
    @pytest.mark.parametrize(
        ("right", "wrong", "dtype"),
        [
            (lambda a, b: a // b, lambda a, b: a * b, "int32"),
            (lambda a, b: a // b, T.truncdiv, "int32"),
            (lambda a, b: a * b, T.min, "int64"),
            (lambda a, b: a + b, lambda a, b: (a + b).astype("int8").astype("int32"), "int32"),
            (
                lambda a, b: a // (T.abs(a) + 2) + b,
                lambda a, b: T.truncdiv(a, T.abs(a) + 2) + b,
                "int32",
            ),
            (lambda a, b: T.Select(a >= b, a, -b), lambda a, b: T.Select(a > b, a, -b), "float32"),
            (
                lambda a, b: T.tanh(a) + b,
                lambda a, b: (T.exp(2 * a) - 1) / (T.exp(2 * a) + 1) + b,
                "float32",
            ),
            (lambda a, b: T.min(a, 6.0) + b, lambda a, b: a + b, "float32"),
            (lambda a, b: T.min(a, 100.0) + b, lambda a, b: a + b, "float32"),
        ],
    )
    def test_signs_and_magnitudes(self, check, right, wrong, dtype):
        assert check.passes(elementwise(right, dtype), passes=lambda module: module)
        with pytest.raises(NumericsError, match="for a generated input"):
            check(elementwise(right, dtype), passes=lambda _: elementwise(wrong, dtype))

    def test_sizes_are_not_always_three_and_four(self, check):
        def zeros(columns):
            n, m = size("n"), size("m")
            return module_of(lambda _, x: op.ones([columns(n, m)], "float32"), [n, m])

        with pytest.raises(
            NumericsError, match=r"generated input.*\n  shape \(2,\), expected \(1,\)"
        ):
            check(zeros(lambda n, m: m), passes=lambda _: zeros(lambda n, m: n + 1))

    def test_the_failing_input_can_be_pasted(self, check):
        clipped = module_of(lambda _, x: op.clip(x, -5, 5), [8])
        failure = check.failure(clipped, reference=lambda x: x)
        more_inputs = eval(failure.message.partition("more_inputs=")[2].splitlines()[0])
        with pytest.raises(NumericsError, match=r"more_inputs\[0\]"):
            check(clipped, np.ones(8, "float32"), more_inputs=more_inputs, reference=lambda x: x)

    @pytest.mark.parametrize("legalized", [False, True])
    @pytest.mark.parametrize(
        ("body", "restricted"),
        [
            (lambda a, b, c: op.take(a, b) + c, "b"),
            (lambda a, b, c: op.take(a, b * c), "bc"),
            (lambda a, b, c: op.take(a, op.take(b, c)), "bc"),
            (lambda a, b, c: op.floor_divide(a, b) + c, ""),
            (lambda a, b, c: op.floor_mod(a, b - c), "bc"),
            (lambda a, b, c: op.left_shift(a, b) + c, "b"),
        ],
    )
    def test_only_indices_and_divisors_are_restricted(self, body, restricted, legalized):
        module = graph(body, **dict.fromkeys("abc", ([4], "int64")))
        program = program_for(relax.transform.LegalizeOps()(module) if legalized else module)
        uses = InputUses(program.module, program.variables())
        restricting = Use.INDEX | Use.PART_OF_AN_INDEX | Use.PART_OF_A_DIVISOR | Use.SHIFT
        found = (name for n, name in enumerate("abc") if uses.of_parameter(n)[0] & restricting)
        assert "".join(found) == restricted

    def test_indices_cover_their_axis(self, check):
        types = {"table": ([10], "float32"), "i": ([8], "int64")}
        clipped = graph(lambda t, i: op.take(t, op.minimum(i, const(1, "int64"))), **types)
        with pytest.raises(NumericsError):
            check(graph(op.take, **types), passes=lambda _: clipped)

    def test_an_overflow_of_integers_is_no_fault(self, check):
        assert check.passes(
            onnx_model(
                "(int32[5, 6] x) => (int32[5, 1] y) <int64[1] a = {1}> { y = ReduceProd(x, a) }"
            )
        )

    @pytest.mark.parametrize(
        "nodes",
        [
            "y = Softplus(x)",
            "e = Exp(x) s = ReduceSum(e) y = Div(e, s)",
            "t = Transpose(x) p = MatMul(x, t) q = Sin(p) y = MatMul(q, x)",
            "c = Cast <to = 3> (x) y = Cast <to = 1> (c)",
            "e = Exp(x) c = Cast <to = 6> (e) y = Cast <to = 1> (c)",
            "t = Tan(x) y = Mul(t, t)",
        ],
    )
    def test_no_false_alarm(self, check, nodes):
        assert check.passes(onnx_model(f"(float[n, m] x) => (float[n, m] y) {{ {nodes} }}"))


class TestSmallOutputs:
    @pytest.mark.parametrize("classes", [32_000, 128_000])
    def test_a_softmax_that_is_a_little_off(self, check, tvmir, monkeypatch, classes):
        logits = tvmir.portable(1, classes)
        assert check.passes(lambda x: x.softmax(-1), logits)
        plant(monkeypatch, "_softmax.default", lambda x, *_: op.nn.softmax(x) * relax.const(1.05))
        failure = check.failure(lambda x: (x, (x + 1).softmax(-1)), logits)
        assert failure.message.startswith("output 1 on llvm differs")
        assert failure.first_wrong_op.startswith("aten._softmax")
        assert failure.repro

    def test_a_confident_row_does_not_hide_the_others(self, check, tvmir, monkeypatch):
        logits = tvmir.portable(2, 32_000)
        logits[0, 0] = 30
        assert check.passes(lambda x: x.softmax(-1), logits)
        rows = relax.const(np.array([[1], [1.05]], "float32"))
        plant(monkeypatch, "_softmax.default", lambda x, *_: op.nn.softmax(x) * rows)
        with pytest.raises(NumericsError, match=r"worst at \[1, "):
            check(lambda x: x.softmax(-1), logits)

    def test_what_is_lost_beside_a_one_is_no_fault(self, check, tvmir):
        assert check.passes(torch.expm1, tvmir.portable(8) * 1e-5)

    def test_a_sample_of_zeros_excuses_nothing(self, check, monkeypatch):
        plant(monkeypatch, "neg.default", lambda x: x)
        with pytest.raises(NumericsError):
            check(torch.neg, torch.arange(8) * 1e-7, more_inputs=[torch.zeros(8)])

    def test_through_onnx_and_a_pass(self, check, monkeypatch):
        tiny = np.arange(1, 5, dtype="float32") * 1e-8
        fault = classmethod(lambda cls, builder, inputs, *_: inputs[0])
        monkeypatch.setattr(onnx_frontend.Neg, "_impl_v13", fault)
        with pytest.raises(NumericsError):
            check(onnx_model("(float[4] x) => (float[4] y) { y = Neg(x) }"), tiny)
        before, after = (module_of(lambda _, x, n=n: x * const(n, "float32"), [4]) for n in (2, 3))
        with pytest.raises(NumericsError):
            check(before, tiny, passes=lambda _: after)

    @pytest.mark.filterwarnings("ignore::pytest_tvmir.WeakCheckWarning")
    @pytest.mark.parametrize(
        "model",
        [
            lambda x: (x - x.mean(1, keepdim=True)).mean(1),
            lambda x: x.softmax(1).sum(1) - 1,
            lambda x: F.layer_norm(x, [1000]).mean(),
            lambda x: (x * 1e-6).exp() - 1,
            lambda x: x.sin() ** 2 + x.cos() ** 2 - 1,
        ],
    )
    def test_cancellation_is_no_fault(self, check, model):
        for _ in range(3):
            assert check.passes(model, torch.randn(3, 1000))


class TestConstantOutputs:
    @pytest.mark.parametrize(
        ("model", "key", "fault"),
        [
            (lambda x, y: x == y, "eq.Tensor", lambda x, y: op.not_equal(x, x)),
            (lambda x, y: x > 70.5, "gt.Scalar", lambda x, _: op.not_equal(x, x)),
            (lambda x, y: (x - 9).relu(), "relu.default", op.zeros_like),
            (lambda x, y: x.isnan(), "isnan.default", lambda x: op.less(x, x)),
            (lambda x, y: (x == y).sum(), "eq.Tensor", lambda x, y: op.not_equal(x, x)),
        ],
    )
    def test_one_more_input_varies_them(self, check, tvmir, monkeypatch, model, key, fault):
        inputs = tvmir.portable(3, 4), tvmir.portable(3, 4)
        assert check.passes(model, *inputs)
        plant(monkeypatch, key, fault)
        with pytest.raises(NumericsError, match=r"(?s)for a generated input.*more_inputs="):
            check(model, *inputs)

    @pytest.mark.parametrize(
        "model",
        [
            lambda x, i: torch.zeros_like(x),
            lambda x, i: x.relu() >= 0,
            lambda x, i: x.relu().isnan(),
            lambda x, i: x.index_select(0, i) > 99,
        ],
    )
    def test_no_false_alarm(self, check, tvmir, model):
        assert check.passes(model, tvmir.portable(4), torch.tensor([3, 0]))


class TestTies:
    numbers = torch.tensor([[2, 0, 2, 1, 0, 2, 1, 1] * 4] * 2)

    @pytest.mark.parametrize("frontend", ["export", "fx"])
    @pytest.mark.parametrize(
        "model",
        [
            lambda x, n: x.relu().topk(8),
            lambda x, n: x.gather(1, x.relu().topk(8)[1]) * 2,
            lambda x, n: x.relu().topk(8, largest=False)[1],
        ],
    )
    def test_any_valid_order_passes(self, check, tvmir, model, frontend):
        assert check.passes(model, tvmir.portable(4, 10), self.numbers, frontend=frontend)

    @staticmethod
    def last_first(x, axis=-1, *_):
        length = relax.const(31, "int64")
        return length - op.argsort(op.flip(x, axis), axis, dtype="int64")

    def test_the_opposite_order_of_ties_passes_unless_the_sort_is_stable(self, check, monkeypatch):
        plant(monkeypatch, "argsort", self.last_first, "fx")
        assert check.passes(lambda n: n.argsort(), self.numbers, frontend="fx")
        with pytest.raises(NumericsError, match=r"first wrong op: Tensor\.argsort"):
            check(lambda n: n.argsort(stable=True), self.numbers, frontend="fx")

    @pytest.mark.parametrize(
        "fault",
        [
            lambda x, *_: op.argsort(x, descending=True, dtype="int64"),
            lambda x, *_: op.argsort(op.zeros_like(x), dtype="int64"),
            lambda x, *_: op.argsort(x, dtype="int64") * relax.const(0, "int64"),
        ],
    )
    def test_an_order_that_is_not_valid_is_tvms_fault(self, check, monkeypatch, fault):
        plant(monkeypatch, "argsort", fault, "fx")
        with pytest.raises(NumericsError, match=r"first wrong op: Tensor\.argsort"):
            check(lambda n: n.argsort(), self.numbers, frontend="fx")

    def test_a_fault_beside_the_ties_is_named(self, check, tvmir, monkeypatch):
        plant(monkeypatch, "sin.default", op.cos)
        with pytest.raises(NumericsError, match=r"first wrong op: aten\.sin"):
            check(lambda x: (x.relu().topk(8), x.sin()), tvmir.portable(4, 10))

    def test_hand_built_ir(self, check):
        def last_first(n):
            return 31 - n.flip(-1).argsort(stable=True).int()

        types = {"n": ([2, 32], "int64")}
        assert check.passes(graph(op.argsort, **types), self.numbers, reference=last_first)
        with pytest.raises(SourceError, match="perhaps only in the order of ties"):
            check(graph(lambda n: op.argsort(n + n), **types), self.numbers, reference=last_first)
        with pytest.raises(NumericsError):
            check(
                graph(lambda n: op.argsort(-n), **types),
                torch.arange(64).view(2, 32),
                reference=last_first,
            )
        with pytest.raises(NumericsError):
            check(
                graph(lambda n: op.argsort(n, descending=True), **types),
                self.numbers,
                reference=last_first,
            )

    @pytest.mark.parametrize(
        "outputs",
        [
            lambda x, n: op.topk(x, 64)[0],
            lambda x, n: relax.Tuple([op.argsort(n + n), x]),
            lambda x, n: op.topk(x, 64),
        ],
    )
    def test_ties_excuse_only_what_depends_on_the_order(self, check, outputs):
        types = {"x": ([64], "float32"), "n": ([64], "int32")}
        before, after = (
            graph(lambda x, n, f=f: outputs(f(x), n), **types)
            for f in (lambda x: op.clip(x, 0, 6), op.nn.relu)
        )
        with pytest.raises(NumericsError):
            check(before, passes=lambda _: after)
