"""Every function in a snapshot ran, or the snapshot says that it did not."""

import numpy as np
import pytest
import tvm
from building import Tensor, parse
from tvm import relax, te
from tvm.relax import op

from pytest_tvmir import ConversionError, NumericsError

VECTOR = Tensor([8], "float32")


def module(types=None, private=(), **bodies):
    """Each body takes `x` and the functions before it."""
    builder, known = relax.BlockBuilder(), {}
    for name, body in bodies.items():
        x = relax.Var("x", (types or {}).get(name, VECTOR))
        with builder.function(name, [x], private=name in private):
            known[name] = builder.emit_func_output(
                body(x, known) if body.__name__ == "<lambda>" else body(x)
            )
    return builder.get()


def becomes(*afters):
    return [lambda _, after=after: after for after in afters]


def not_run(check):
    return [line[11:] for line in check.snapshot.splitlines() if line.startswith("# not run: ")]


@pytest.mark.parametrize("first", ["main", "prefill"])
@pytest.mark.parametrize("reference", [None, np.exp])
def test_a_second_function_that_a_pass_breaks(check, first, reference):
    before, right, wrong = (
        module(**{first: op.exp}, second=body)
        for body in (op.sin, lambda x, _: -op.sin(-x), op.cos)
    )
    arguments = {"reference": reference, "function": first} if reference else {}
    assert check.passes(before, passes=becomes(right), **arguments)
    assert not_run(check) == []
    with pytest.raises(NumericsError, match=r"first wrong pass: <lambda> \(pass 2 of 3"):
        check(
            before,
            passes=becomes(right, wrong, module(**{first: op.exp}, second=op.tan)),
            **arguments,
        )


def test_a_change_in_a_callee_is_one_in_its_caller(check):
    before, after = (
        module(private=["inner"], main=op.exp, inner=body, decode=lambda x, f: f["inner"](x))
        for body in (op.sin, op.cos)
    )
    with pytest.raises(NumericsError, match="in the function decode"):
        check(before, passes=becomes(after))


def test_a_public_prim_func_beside_relax(check):
    def with_kernel(factor):
        a, whole = te.placeholder((8,)), module(main=op.exp)
        kernel = te.create_prim_func([a, te.compute((8,), lambda i: a[i] * factor)])
        whole["kernel"] = kernel.with_attr("global_symbol", "kernel")
        return whole

    with pytest.raises(NumericsError, match="in the function kernel"):
        check(with_kernel(2), passes=becomes(with_kernel(3)))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({}, {"b": op.sin}, "it is new, so there is nothing to compare it with"),
        (
            {"b": lambda x, _: x, "types": {"b": Tensor([8], "int4")}},
            {"b": lambda x, _: (x, x), "types": {"b": Tensor([8], "int4")}},
            "its inputs cannot be made",
        ),
        (
            {"b": op.sin},
            {"b": op.sin, "types": {"b": Tensor([2, 4], "float32")}},
            "the passes changed its parameters",
        ),
        (
            {"b": lambda x, _: op.call_pure_packed("vm.builtin.copy", ty_args=VECTOR)},
            {"b": op.sin},
            "it does not run before the passes",
        ),
    ],
)
def test_what_cannot_run_is_said(check, before, after, reason):
    assert check.passes(module(main=op.exp, **before), passes=becomes(module(main=op.exp, **after)))
    assert not_run(check) == [f"b ({reason})"]


def test_check_runs_one_function_and_names_the_others(check):
    three = module(inner=op.exp, main=lambda x, f: f["inner"](x), decode=op.sin)
    assert check.passes(three, reference=np.exp)
    assert not_run(check) == ["decode (the inputs are for main)"]
    assert check.passes(three, reference=np.sin, function="decode")
    assert not_run(check) == [f"{name} (the inputs are for decode)" for name in ("inner", "main")]


def test_a_function_that_a_pass_adds_can_be_given_a_reference(check):
    before, passes = module(main=op.exp), becomes(module(main=op.exp, extra=op.sin))
    assert check.passes(before, passes=passes, function="extra", reference=np.sin)
    assert not_run(check) == []
    with pytest.raises(NumericsError, match="first wrong pass"):
        check(before, passes=passes, function="extra", reference=np.cos)
    with pytest.raises(ValueError, match="extra is new, so it needs reference="):
        check(before, passes=passes, function="extra")


def test_a_pass_that_writes_to_a_constant_cannot_agree_with_itself(check):
    constant = relax.const(np.arange(8, dtype="float32"))

    def in_place(unchanged):
        tensor = getattr(constant, "value", None) or constant.data
        tensor.copyfrom(tensor.numpy() * 2)
        return unchanged

    with pytest.raises(ConversionError, match="wrote to a constant of the module"):
        check(module(main=lambda x, _: x + constant), passes=in_place)


def kernel(*lines):
    return parse(
        """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32"), C: T.Buffer((8,), "float32")):
    rows = T.decl_buffer((2, 4), "float32", data=C.data)
    for i in range(8):
"""
        + "".join(f"        {line}\n" for line in lines)
    )


ONES = np.ones(8, "float32")


@pytest.mark.parametrize("inputs", [[], [ONES, ONES * 0, ONES]], ids=["made", "given"])
@pytest.mark.parametrize("reference", [None, lambda a, *_: a])
@pytest.mark.parametrize(
    ("wrong", "buffer"),
    [
        (["B[i] = B[i] + A[i]"], "B"),
        (["B[i] = A[i]", "A[i] = T.float32(9)"], "A"),
        (["B[i] = A[i]", "rows[0, 0] = T.float32(9)"], "C"),
    ],
)
def test_every_buffer_counts_and_none_starts_as_zeros(check, wrong, buffer, reference, inputs):
    after = tvm.IRModule({"main": kernel(*wrong)})
    with pytest.raises(NumericsError, match=rf"\(the buffer {buffer}\)"):
        check(kernel("B[i] = A[i]"), *inputs, passes=becomes(after), reference=reference)


def test_a_buffer_that_is_written_through_a_view_is_an_output(check):
    both = kernel("B[i] = A[i]", "rows[i // 4, i % 4] = -A[i]")
    assert check.passes(both, ONES, reference=lambda a: (a, -a))


def test_a_kernel_that_adds_to_its_output_is_right(check):
    adds = kernel("B[i] = B[i] + A[i]")
    swapped = tvm.IRModule({"main": kernel("B[i] = A[i] + B[i]")})
    assert check.passes(adds, ONES, ONES * 0, ONES, passes=becomes(swapped), reference=ONES)
    assert len(check(adds, passes=becomes(swapped)).outputs) == 1


def test_a_kernel_under_relax_that_writes_to_its_input(check):
    def calling(function):
        builder = relax.BlockBuilder()
        callee = builder.add_func(function.without_attr("global_symbol"), "copy")
        x, y = relax.Var("x", VECTOR), relax.Var("y", VECTOR)
        with builder.function("main", [x, y]):
            builder.emit_func_output(relax.call_tir(callee, [x, y], VECTOR))
        return builder.get()

    before, after = calling(kernel("C[i] = A[i]")), calling(kernel("C[i] = A[i]", "B[i] = A[i]"))
    assert len(check(before, passes=becomes(before)).outputs) == 1
    with pytest.raises(NumericsError, match=r"\(the buffer y\)"):
        check(before, passes=becomes(after))


def test_a_function_that_a_pass_hides_or_removes(check):
    before = module(main=op.exp, b=op.sin)
    with pytest.raises(NumericsError, match="in the function b"):
        check(before, passes=becomes(module(private=["b"], main=op.exp, b=op.cos)))
    with pytest.raises(ConversionError, match="removed the function b"):
        check(before, passes=becomes(module(main=op.exp)), function="b")
