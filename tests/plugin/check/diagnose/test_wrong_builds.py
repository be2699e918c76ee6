"""Miscompiles of TVM 0.27. A reference that TVM had built would share them."""

import numpy as np
import pytest
import tvm
from building import parse
from checks import onnx_model
from pass_modules import graph, replacing
from tvm import relax, s_tir, te, tirx

from pytest_tvmir import CheckError, NumericsError

INNOCENT = tirx.transform.CommonSubexprElim()


def kernel(source, statement, result="int32"):
    return parse(f"""
        @T.prim_func(s_tir=True)
        def main(a: T.Buffer((16,), "{source}"), b: T.Buffer((16,), "{result}")):
            for i in range(16):
                {statement}
    """)


@pytest.mark.parametrize(
    ("statement", "guilty"),
    [
        (
            "b[i] = T.Select((i - 8) * -2 > T.truncmod(i - 8, 16), a[i], 0)",
            tirx.transform.StmtSimplify(),
        ),
        ("b[i] = a[i] + i % 3 // -3", s_tir.transform.RenormalizeSplitPattern()),
    ],
    ids=["truncmod", "negative divisor"],
)
def test_only_the_guilty_pass_is_named(check, statement, guilty):
    function, name = kernel("int32", statement), guilty.info.name
    assert check.failure(function, passes=guilty).first_wrong_pass == name
    assert "in the build" not in check.record.message
    # The build has a StmtSimplify in each of two namespaces.
    assert check.failure(function, passes=INNOCENT).first_wrong_pass.endswith(name.split(".")[1])
    assert "wrong with or without the passes under test" in check.record.message


def test_the_code_generator_is_named_if_each_state_is_right(check):
    statement = 'wide: T.let[T.float32] = T.Cast("float32", a[i]); b[i] = wide * wide'
    function = kernel("bfloat16", statement, "float32")
    record = check.failure(function, passes=tirx.transform.BF16ComputeLegalize())
    assert record.first_wrong_pass == "the code generator for llvm"


def test_a_right_schedule_is_not_blamed_for_a_wrong_build(check):
    a = te.placeholder((4,), "int32", name="a")
    b = te.compute(a.shape, lambda i: a[i] * 2, name="b")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: b[i] * 2, name="c")])
    schedule = s_tir.Schedule(function)
    (loop,) = schedule.get_loops("c")
    schedule.compute_at("b", loop)
    schedule.vectorize(loop)
    assert check.failure(function, passes=schedule).first_wrong_pass == "tirx.VectorizeLoop"


def test_a_comparison_of_nan_with_itself_is_not_blessed(check):
    """apache/tvm#17158"""
    function = kernel("float32", "b[i] = T.Select(T.EQ(a[i], a[i]), 1, 0)")
    with pytest.raises(NumericsError, match="in the build"):
        check(function, np.full(16, np.nan, "float32"), passes=INNOCENT)


def test_a_false_hint_is_laid_on_the_step_that_made_it(check):
    function = parse("""
        @T.prim_func(s_tir=True)
        def main(a: T.Buffer((4,), "int32"), c: T.Buffer((4,), "int32")):
            b = T.sblock_alloc_buffer((4,), "int32")
            for i in range(4):
                with T.sblock("b"):
                    T.reads(a[i])
                    T.writes(b[i])
                    b[i] = a[i] * 2
                with T.sblock("c"):
                    T.reads(b[0:i + 1])
                    T.writes(c[i])
                    T.sblock_attr({"explicit_read_region": [0]})
                    c[i] = b[0] + b[i]
    """)
    with pytest.raises(CheckError, match=r"outside the T\.reads and T\.writes"):
        check(function, passes=[INNOCENT, replacing("b[0:i + 1]", "b[i]")])
    assert check.record.first_wrong_pass == "edit (pass 2 of 2)"


@pytest.fixture
def exp_legalized_as_sin():
    op = tvm.ir.Op.get("relax.exp")
    right = op.get_attr("FLegalize")
    op.reset_attr("FLegalize")
    op.set_attr("FLegalize", lambda builder, call: builder.call_te(tvm.topi.sin, call.args[0]))
    yield
    op.reset_attr("FLegalize")
    op.set_attr("FLegalize", right)


@pytest.mark.usefixtures("exp_legalized_as_sin")
def test_a_wrong_legalizer_is_told_from_a_wrong_converter(check):
    record = check.failure(onnx_model("(float[4] x) => (float[4] y) { y = Exp(x) }"))
    assert record.first_wrong_pass == "LegalizeOps", record.message
    assert "converted by" not in record.message


@pytest.mark.usefixtures("exp_legalized_as_sin")
def test_a_wrong_legalizer_is_not_laid_on_the_pass_under_test(check):
    module = graph(lambda b, x: b.emit(relax.op.exp(x)) + b.emit(relax.op.exp(x)), x=[4])
    cse = relax.transform.EliminateCommonSubexpr()
    record = check.failure(module, passes=cse, reference=lambda x: 2 * np.exp(x))
    assert record.first_wrong_pass == "LegalizeOps"
