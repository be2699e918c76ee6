"""Sizes and values that the numbers and dtypes of a program suggest."""

import numpy as np
import pytest
import torch
import tvm
from building import Tensor, size
from checks import onnx_model, plant
from pass_modules import graph
from tvm import relax, te
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

from pytest_tvmir import NumericsError

T = tvm.tirx
X = np.arange(5, dtype="float32")


def kernel(element):
    n = size()
    a = te.placeholder((n,), "float32", "a")
    return tvm.IRModule(
        {"main": te.create_prim_func([a, te.compute((n,), lambda i: element(a, i, n))])}
    )


def doubled(a, i, n):
    return a[i] * 2


def elementwise(body, dtype):
    return graph(lambda _, x, y: body(x, y), x=Tensor([16], dtype), y=Tensor([16], dtype))


def through(x, narrow, wide):
    return op.astype(op.astype(x, narrow), wide)


class TestSizes:
    @pytest.mark.parametrize(
        "wrong",
        [
            lambda a, i, n: a[i % 300] * 2,
            lambda a, i, n: T.Select(n == 1, a[i], a[i] * 2),
            lambda a, i, n: T.Select(n % 48 == 0, a[i], a[i] * 2),
            lambda a, i, n: a[i.astype("uint8").astype("int64")] * 2,
        ],
    )
    def test_a_fault_at_some_sizes(self, check, wrong):
        with pytest.raises(NumericsError, match="for a generated input"):
            check(kernel(doubled), passes=lambda _: kernel(wrong))

    def test_a_declared_bound_is_reached_and_not_passed(self, check):
        def module(limit):
            n = size()

            def body(_, x):
                return op.where(op.arange(n) < relax.const(limit, "int64"), x, -x)

            return graph(body, {"tir_var_upper_bound": {"n": 40}}, x=[n])

        assert check.passes(module(40), reference=lambda x: x)
        with pytest.raises(NumericsError):
            check(module(39), reference=lambda x: x)

    def test_a_size_that_would_fill_the_memory_is_not_tried(self, check):
        lengths = []

        def outer(x):
            lengths.append(len(x))
            return x[:, None] * x + 50_000

        def body(_, x):
            return op.expand_dims(x, 1) * x + relax.const(50_000.0)

        assert check.passes(graph(body, x=[size()]), reference=outer)
        assert 64 < max(lengths) <= 1024

    def test_a_size_that_empties_a_tensor_is_not_tried(self, check):
        pool = "y = MaxPool <kernel_shape = [3]> (x)"
        assert check.passes(onnx_model(f"(float[1, 1, n] x) => (float[1, 1, m] y) {{ {pool} }}"))

    def test_one_example_of_a_dynamic_shape_through_export(self, check, tvmir, monkeypatch):
        x, shapes = tvmir.portable(4, 3), ({0: torch.export.Dim("n", max=64)},)
        assert check.passes(lambda x: x.mean(0), x, dynamic_shapes=shapes)
        plant(monkeypatch, "mean.dim", lambda x, *_: op.sum(x, [0]) / relax.const(4.0))
        with pytest.raises(NumericsError, match=r"(?s)generated input.*wrong op: aten\.mean"):
            check(lambda x: x.mean(0), x, dynamic_shapes=shapes)

    def test_one_example_by_name_through_onnx(self, check, monkeypatch):
        model = onnx_model(
            "(float[5] a, float[n] b) => (float[k] y) { y = Concat <axis = 0> (a, b) }"
        )
        assert check.passes(model, kwargs={"b": X + 1, "a": X})

        def first_ten(cls, builder, inputs, *_):
            return op.strided_slice(op.concat(list(inputs)), [0], [0], [10])

        monkeypatch.setattr(onnx_frontend.Concat, "_impl_v13", classmethod(first_ten))
        with pytest.raises(NumericsError, match="for a generated input"):
            check(model, kwargs={"b": X + 1, "a": X})

    @pytest.mark.parametrize("reference", [X * 2, lambda a: X * 2])
    def test_a_fixed_reference_answers_for_its_own_size_only(self, check, reference):
        assert check.passes(kernel(doubled), X, reference=reference)


class TestValues:
    @pytest.mark.parametrize(
        ("dtype", "right", "wrong"),
        [
            ("int64", op.add, lambda x, y: through(x + y, "float32", "int64")),
            ("int64", op.add, lambda x, y: through(x + y, "int32", "int64")),
            ("int32", lambda x, y: through(x - y, "int16", "int32"), op.subtract),
            ("int32", op.greater, lambda x, y: x - y > relax.const(0)),
            ("float16", op.maximum, lambda x, y: op.clip(op.maximum(x, y), -999, 999)),
            ("float32", op.add, lambda x, y: op.minimum(x + y, relax.const(5000.0))),
            ("float32", lambda x, y: op.round(x), lambda x, y: op.floor(x + relax.const(0.5))),
            (
                "float16",
                lambda x, y: op.astype(op.sqrt(op.square(op.astype(x, "float32"))), "float16"),
                lambda x, y: op.sqrt(op.square(x)),
            ),
        ],
    )
    def test_a_fault_at_some_values(self, check, dtype, right, wrong):
        with pytest.raises(NumericsError):
            check(elementwise(right, dtype), passes=lambda _: elementwise(wrong, dtype))

    def test_a_pass_may_take_it_that_nothing_overflows(self, check):
        large = relax.const(100_000)
        before = elementwise(lambda x, y: op.floor_divide(x * large, large), "int32")
        assert check.passes(before, passes=lambda _: elementwise(lambda x, y: x, "int32"))

    @pytest.mark.parametrize(("dtype", "narrow"), [("float32", "float16"), ("int64", "int32")])
    def test_given_inputs_that_a_wrong_cast_leaves_alone(self, check, monkeypatch, dtype, narrow):
        plant(monkeypatch, "neg.default", lambda x: through(-x, narrow, dtype))
        with pytest.raises(NumericsError, match=r"(?s)generated input.*wrong op: aten\.neg"):
            check(torch.neg, X.astype(dtype))


@pytest.mark.parametrize(
    ("model", "key", "fault"),
    [
        (lambda x: x > 0.3, "gt.Scalar", lambda x, _: op.greater(x, relax.const(0.302))),
        (lambda x: x < x.flip(0) * 0 + 1, "lt.Tensor", op.less_equal),
        (torch.round, "round.default", lambda x: op.floor(x + relax.const(0.5))),
    ],
)
def test_a_threshold_that_the_given_input_misses(check, monkeypatch, model, key, fault):
    x = torch.tensor([-1.9, -0.7, 0.2, 0.9, 1.2, 1.7, 1.9, -1.2])
    assert check.passes(model, x)
    plant(monkeypatch, key, fault)
    with pytest.raises(NumericsError, match="for a generated input"):
        check(model, x)


@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("float32", lambda x, y: op.max(x), lambda x, y: op.nn.relu(op.max(x))),
        ("float32", lambda x, y: op.greater_equal(x * relax.const(4.0) + y * relax.const(0.0), relax.const(2.75)), lambda x, y: op.greater(x * relax.const(4.0) + y * relax.const(0.0), relax.const(2.75))),
    ],
)  # fmt: skip
def test_a_fault_that_random_values_hide(check, dtype, before, after):
    def module(body):
        return graph(lambda _, x, y: body(x, y), x=Tensor([64], dtype), y=Tensor([64], dtype))

    with pytest.raises(NumericsError, match="for a generated input"):
        check(module(before), passes=lambda _: module(after))


def test_a_kernel_runs_with_its_sizes_in_any_order_that_stays_in_bounds(check):
    def two_sizes(element):
        n, m = size(), T.Var("m", "int64")
        a, b = te.placeholder((n,), "float32", "a"), te.placeholder((m,), "float32", "b")
        result = te.compute((n,), lambda i: element(a, b, i, n, m))
        return tvm.IRModule({"main": te.create_prim_func([a, b, result])})

    def wrong(a, b, i, n, m):
        return T.Select(n > m, a[i], a[i] * 2)

    with pytest.raises(NumericsError, match="for a generated input"):
        check(two_sizes(lambda a, b, i, n, m: a[i] * 2), passes=lambda _: two_sizes(wrong))
    assert check.passes(
        two_sizes(lambda a, b, i, n, m: a[i] + b[i]),
        passes=lambda _: two_sizes(lambda a, b, i, n, m: b[i] + a[i]),
    )


def test_a_quantizer_that_does_not_saturate(check, monkeypatch):
    def convert(cls, builder, inputs, attributes, parameters):
        return through(op.round(inputs[0] / inputs[1]), "int32", "int8")

    model = onnx_model("(float[8] x) => (int8[8] y) <float s = {0.25}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }")  # fmt: skip
    assert check.passes(model)
    monkeypatch.setattr(onnx_frontend.QuantizeLinear, "get_converter", lambda _: lambda *a: convert(None, *a))  # fmt: skip
    with pytest.raises(NumericsError, match="for a generated input"):
        check(model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_no_size_makes_a_sum_too_long_for_its_dtype(check, dtype):
    shapes = (dict.fromkeys(range(3), torch.export.Dim.AUTO),)
    x = torch.linspace(0.1, 1.9, 24, dtype=dtype).reshape(2, 3, 4)
    assert check.passes(lambda x: (x * x).sum(), x, dynamic_shapes=shapes)


def test_a_size_of_zero_that_the_importer_takes_for_a_symbol(check):
    model = onnx_model("(float[2, 0] x, float[2, 1] z) => (float[2, 1] y) { y = Concat <axis = 1> (x, z) }")  # fmt: skip
    assert check.passes(model, np.zeros((2, 0), "float32"), X[:2, None])
