"""The text of each Relax construct, which is the same on every release."""

import re
import sys
import textwrap

import numpy as np
import pytest
import tvm
from building import Tensor, const, module_of, parse, prim_value, size, tensor, text, tir
from tvm import relax
from tvm.relax import op

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.arrays import host_view
from pytest_tvmir.printer import normal_form
from pytest_tvmir.printer.expressions import OperatorPrinter


def bindings(module, **arguments):
    return [line.strip() for line in text(module, **arguments).splitlines() if " = " in line]


def test_a_name_is_numbered_only_while_another_is_live():
    def body(emit, x):
        first = emit(op.exp(emit(op.exp(x))))
        emit(op.exp(first))
        parts = emit(op.split(emit(op.add(first, emit(op.exp(x)))), [1]))
        return relax.Tuple([emit(parts[1]), emit(op.exp(x))])

    form = normal_form(module_of(body, [3]))
    assert form.text == textwrap.dedent("""\
        def main(x: f32[3]) -> (f32[2], f32[3]):
            with dataflow:
                exp: f32[3] = R.exp(x)
                exp: f32[3] = R.exp(exp)
                exp_2: f32[3] = R.exp(exp)
                exp_2: f32[3] = R.exp(x)
                add: f32[3] = R.add(exp, exp_2)
                split: (f32[1], f32[2]) = R.split(add, axis=0, indices_or_sections=[1])
                split_1: f32[2] = split[1]
                exp: f32[3] = R.exp(x)
                out: (f32[2], f32[3]) = (split_1, exp)
            return out
        """)
    assert form.ops == (*["relax.exp"] * 4, "relax.add", "relax.split", "relax.exp")


def test_control_flow_and_calls():
    module = parse("""
        @I.ir_module
        class Module:
            I.module_attrs({"system_lib_prefix": "lib"})

            @R.function(private=True)
            def twice(a: R.Tensor(("n",), "float32")):
                return R.add(a, a)

            @R.function(pure=False)
            def main(c: R.Tensor((), "bool"), x: R.Tensor(ndim=1, dtype="float32"), s: R.Shape(["k"]), o: R.Tensor):
                R.func_attr({"num_input": 4})
                m = T.int64()
                y = R.match_cast(x, R.Tensor((m,), "float32"))

                @R.function
                def inner(b: R.Tensor((m,), "float32")) -> R.Tensor((m,), "float32"):
                    return R.multiply(b, y)

                if c:
                    z = Module.twice(y)
                else:
                    z = inner(y)
                p = R.call_packed("my.log", z, R.str("a\\nb"), R.dtype("int8"), R.shape([m * (m + 1)]), sinfo_args=R.Object)
                q = R.call_dps_packed("my.copy", (z,), out_sinfo=R.Tensor((m, 2), "uint8"))
                return (p, q)
    """)
    assert text(module) == EXPECTED_CONTROL_FLOW


EXPECTED_CONTROL_FLOW = r"""Module.attrs(system_lib_prefix="lib")

@impure
@attrs(num_input=4)
def main(c: bool[], x: f32[?], s: Shape[s0], o: Tensor[...]) -> (Object, u8[?, ?]):
    match_cast: f32[s1] = R.match_cast(x, f32[s1])
    func: Callable[[f32[s1]], f32[s1]]
    def func(b: f32[s1]) -> f32[s1]:
        multiply: f32[s1] = R.multiply(b, match_cast)
        return multiply
    if c:
        twice: f32[s1] = Module.twice(match_cast)
        branch: f32[s1] = twice
    else:
        call: f32[s1] = func(match_cast)
        branch: f32[s1] = call
    log: Object = R.ExternFunc("my.log")(branch, "a\nb", R.dtype("int8"), R.shape([s1 * (s1 + 1)]), ty_args=[Object])
    copy: u8[s1, 2] = R.call_dps_packed(R.ExternFunc("my.copy"), (branch,), ty_args=[u8[s1, 2]])
    return (log, copy)

@private
def twice(a: f32[s0]) -> f32[s0]:
    add: f32[s0] = R.add(a, a)
    return add
"""


def test_attributes_at_the_frozen_default_are_left_out():
    def conv(**attrs):
        return bindings(module_of(lambda _, x: op.nn.conv2d(x, x, **attrs), [1, 1, 2, 2]))[0]

    assert conv().endswith("R.nn.conv2d(x, x)")
    assert conv(strides=2, out_dtype="float64").endswith('x, out_dtype="float64", strides=[2, 2])')


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda: const(0.1, "float32"), "const(0.1, f32)"),
        (lambda: const(np.nextafter(np.float32(1), np.float32(2))), "const(1.0000001, f32)"),
        (lambda: const(-0.0, "float64"), "const(-0.0, f64)"),
        (lambda: const([np.nan, -np.inf, 65504], "float16"), "const([nan, -inf, 65504.0], f16[3])"),
        (
            lambda: const(np.array(0xFFC00001, "uint32").view("float32")),
            "const(nan(0xffc00001), f32)",
        ),
        (lambda: const(200, "uint8"), "const(200, u8)"),
        (lambda: const([[True], [False]]), "const([[True], [False]], bool[2, 1])"),
        (lambda: const(np.ones((0, 2), "int64")), "const([], i64[0, 2])"),
        (lambda: const(np.zeros(17, "int8")), 'const(i8[17], sha256="0a88111852095cae")'),
        (lambda: prim_value(tir.IntImm("int64", 3)), "3"),
        (lambda: prim_value(tir.IntImm("int32", 3)), "i32(3)"),
        (lambda: prim_value(tir.FloatImm("float64", 1e-20)), "1e-20"),
        (lambda: prim_value(tir.FloatImm("float32", 0.5)), "f32(0.5)"),
    ],
)
def test_values(value, expected):
    assert bindings(module_of(lambda emit: value()))[0].partition(" = ")[2] == expected


def test_symbols_are_numbered_by_appearance_and_keep_their_bounds():
    first, twin, other = size("s77"), size("s77"), size("a")
    bounds = {"tir_var_upper_bound": {"a": 8, "unused": 5, "s77": 16}}
    module = module_of(lambda _, x, y: y, [first, twin], [other, first - (other - 1)], attrs=bounds)
    assert text(module).splitlines()[:2] == [
        "@attrs(tir_var_upper_bound={s0: 16, s1: 16, s2: 8})",
        "def main(x: f32[s0, s1], y: f32[s2, s0 - (s2 - 1)]) -> f32[s2, s0 - (s2 - 1)]:",
    ]


def test_awkward_parameter_names_stay_apart_from_values():
    names = ["exp", "exp", "in.0\n", "s0", "lv3"]
    module = module_of(
        lambda emit, *x: op.add(emit(op.exp(x[1])), x[0]), *[[size()]] * 5, names=names
    )
    assert re.sub(r": f32\[s1\]", "", text(module)).splitlines()[:3] == [
        r"def main(exp, exp@2, `in.0\n`, s0, p4) -> f32[s1]:",
        "    with dataflow:",
        "        exp_2 = R.exp(exp@2)",
    ]


class TestWeights:
    ones, ramp = np.ones(3, "float32"), np.arange(3, dtype="float32")

    @staticmethod
    def shown(constant, weights, shares_storage=False):
        module = module_of(lambda _, x: op.add(x, constant), [3])
        line = bindings(module, weights=weights, shares_storage=shares_storage)[0]
        return line.partition("R.add(x, ")[2][:-1]

    def test_storage_tells_equal_weights_apart(self):
        shared = tensor(self.ones)
        weights = {"a": self.ones, "b": host_view(shared)}
        assert self.shown(relax.const(shared), weights, True) == 'weight("b", f32[3])'

    def test_by_value_all_matches_are_named(self):
        weights = {"b": self.ones, "c": self.ramp, "a": self.ones.copy()}
        assert self.shown(const(self.ones), weights) == 'weight("a" | "b", f32[3])'

    def test_a_converters_own_ones_are_not_a_weight(self):
        shareable = tensor(self.ones)
        assert self.shown(const(self.ones), {"a": host_view(shareable)}, True).startswith(
            "const([1.0,"
        )
        assert self.shown(const(1, "float32"), {"a": self.ones[0, ...]}) == "const(1.0, f32)"

    def test_a_strided_weight_is_found_by_value(self):
        strided = np.repeat(self.ramp, 2)[::2]
        assert self.shown(const(self.ramp), {"a": strided}, True) == 'weight("a", f32[3])'


class TestWhatThePrinterHasNeverSeen:
    def test_a_node_in_an_attribute(self):
        attrs = {
            "range": tvm.ir.Range(1, 5),
            "loop": tir.For(size(), 0, 2, 0, tir.Evaluate(7)),
            "t": tensor([1, 2], "int8"),
        }
        head = text(module_of(lambda _, x: x, [1], attrs=attrs)).splitlines()[0]
        assert "For(" in head
        assert "body=Evaluate(value=i32(7))" in head
        assert "t=const([1, 2], i8[2])" in head
        assert "0x" not in head

    def test_an_expression(self, monkeypatch):
        monkeypatch.delattr(OperatorPrinter, "print_TupleGetItem")
        module = module_of(lambda emit, x: emit(op.split(x, 2))[1], [2])
        assert bindings(module)[1].endswith("TupleGetItem(index=1, tuple_value=split, ty=f32[1])")

    def test_a_field(self, monkeypatch):
        module = module_of(lambda _, x: op.exp(x), [2])
        _, getters = releases._layout(module["main"].body.blocks[0].bindings[0].value)
        monkeypatch.setitem(getters, "precision", lambda _: "fast")
        assert bindings(module)[0].endswith('with_fields(R.exp(x), precision="fast")')

    def test_a_device(self):
        device = (getattr(tvm.ir, "VDevice", None) or relax.VDevice)("c", 1, "shared")
        x = relax.Var("x", Tensor([2], "float32", device))
        module = tvm.IRModule({"main": relax.Function([x], x)}, global_infos={"vdevice": [device]})
        assert text(module).startswith('Module.global_infos(vdevice=[VDevice(memory_scope="shared"')
        assert "x: f32[2] @ VDevice(" in text(module)


def test_a_long_program_needs_no_recursion():
    def body(emit, x):
        for _ in range(2 * sys.getrecursionlimit()):
            x = emit(op.exp(x))
        return x

    assert len(set(bindings(module_of(body, [1])))) == 3
