import numpy as np
import pytest
import torch
import tvm
from building import Tensor, const, module_of, size, structural_equal
from checks import onnx_model
from tvm import relax, te
from tvm.ir.transform import PassContext, Sequential
from tvm.relax import op

from pytest_tvmir import ConversionError, NumericsError, SourceError

exp = module_of(
    lambda emit, x: op.add(emit(op.exp(x)), const(2, "float32") * const(3, "float32")), [4]
)
fold, tidy = relax.transform.FoldConstant(), relax.transform.CanonicalizeBindings()


def replacing(body, name, opt_level=0):
    def replace(module, context):
        module["main"] = module_of(body, [4])["main"]  # In place, as careless passes do.
        return module

    return tvm.transform.module_pass(replace, opt_level=opt_level, name=name)


wrong = replacing(lambda _, x: op.sin(x), "Wrong")


@pytest.fixture
def exp_legalized_as_sin():
    exp_op = tvm.ir.Op.get("relax.exp")
    original = exp_op.get_attr("FLegalize")
    exp_op.reset_attr("FLegalize")
    exp_op.set_attr("FLegalize", lambda builder, call: builder.call_te(tvm.topi.sin, call.args[0]))
    yield
    exp_op.reset_attr("FLegalize")
    exp_op.set_attr("FLegalize", original)


def test_the_snapshot_shows_before_and_after(project):
    project.test("""
        from tvm import relax
        def test_a(tvmir):
            ir = relax.Var("x", relax.TensorType([2], "float32")) + relax.const(2.0) * relax.const(3.0)
            passes = [relax.transform.ConvertToDataflow(1), relax.transform.FoldConstant()]
            result = tvmir.check_pass(ir, passes)
            assert result.ops == ["relax.add"] and "before" not in result.ir
    """)
    project.bless().expect(passed=1, changed=["snapshots/test_a/test_a.txt"])
    before, after = project.read("snapshots/test_a/test_a.txt").split("# after ")
    assert "# before\ndef main" in before
    assert ("R.multiply" in before, "R.add(x, const(6.0, f32))" in after) == (True, True)


def test_a_pass_that_changes_nothing_says_so(check):
    check(exp, passes=tidy)
    assert check.snapshot.startswith("# CanonicalizeBindings changed nothing\n")
    assert check.snapshot.count("def main") == 1


@pytest.mark.parametrize(
    ("group", "count"),
    [(list, 3), (Sequential, 3), (lambda p: [p[0], Sequential([Sequential(p[1:])])], 2)],
)
def test_the_first_wrong_pass_is_named(check, group, count):
    also_wrong = replacing(lambda _, x: op.cos(x), "AlsoWrong")
    copy = exp.clone()
    with pytest.raises(NumericsError, match=r"(?s)module before.*wrong pass: Wrong \(pass 2 of"):
        check(exp, passes=group([fold, wrong, also_wrong]))
    assert structural_equal(exp, copy)
    assert (check.record.first_wrong_pass, check.record.first_wrong_op) == (
        f"Wrong (pass 2 of {count})",
        None,
    )


def test_opt_levels_count_only_inside_a_sequential(check):
    late = replacing(lambda _, x: op.sin(x), "Late", opt_level=3)
    with pytest.raises(NumericsError):
        check(exp, passes=late)
    check(exp, passes=Sequential([late]))
    assert "# skipped: Late (its opt level is 3" in check.snapshot
    with PassContext(opt_level=3), pytest.raises(NumericsError):
        check(exp, passes=Sequential([late]))
    with PassContext(opt_level=3, disabled_pass=["Late"]):
        check(exp, passes=Sequential([late]))
    assert "the PassContext disables it" in check.snapshot


@pytest.mark.usefixtures("exp_legalized_as_sin")
@pytest.mark.parametrize(
    "legalize",
    [
        relax.transform.LegalizeOps(),
        Sequential([relax.transform.LegalizeOps()]),
        lambda module: relax.transform.LegalizeOps()(module),
        relax.get_pipeline("zero"),
    ],
    ids=["pass", "sequential", "callable", "pipeline"],
)
def test_a_wrong_legalization_cannot_agree_with_itself(check, legalize):
    with pytest.raises(NumericsError, match="first wrong pass"):
        check(exp, passes=legalize)
    with pytest.raises(NumericsError, match="first wrong pass"):
        check(exp, passes=legalize, reference=lambda x: np.exp(x) + 6)


def test_a_module_that_cannot_run_is_the_inputs_fault(check):
    missing = module_of(lambda _, x: op.call_pure_packed("no.such", x, ty_args=x.ty), [4])
    with pytest.raises(SourceError, match=r"(?s)the input's fault.*no\.such.*unverified="):
        check(missing, passes=fold)
    assert check(missing, passes=fold, unverified="it calls out").outputs is None


def test_ill_formed_ir_is_laid_at_the_right_door(check):
    stray = replacing(lambda _, x: op.add(x, relax.Var("stray", x.ty)), "Stray")
    with pytest.raises(ConversionError, match="first wrong pass: Stray"):
        check(exp, passes=[fold, stray, tidy])
    with pytest.raises(SourceError, match="before the passes is ill formed"):
        check(stray(exp.clone()), passes=tidy)


@pytest.mark.parametrize(
    ("passes", "error", "cause"),
    [
        (lambda module: 1 / 0, ConversionError, "applying <lambda> failed: ZeroDivisionError"),
        (lambda module: None, ValueError, "returned a NoneType, not an IRModule"),
        (relax.transform.FoldConstant, ValueError, r"call it first: FoldConstant\(\)"),
        ("FoldConstant", ValueError, "not a str"),
        ([], ValueError, "at least one pass"),
    ],
)
def test_bad_passes(check, passes, error, cause):
    with pytest.raises(error, match=cause):
        check(exp, passes=passes)


def test_made_inputs_have_distinct_sizes_and_safe_indices(check):
    table = relax.Var("table", Tensor([size("n"), size("m")], "float32"))
    indices = relax.Var("indices", Tensor([50], "int64"))
    outcome = check(relax.Tuple([op.take(table, indices, axis=0), table, indices]), passes=tidy)
    assert (outcome.outputs[1].shape, set(outcome.outputs[2])) == ((3, 4), {0, 1})


def test_a_tir_pass_that_drops_an_initialisation(check):
    def row_sums(initialised):
        a, k = te.placeholder((2, 3), name="a"), te.reduce_axis((0, 3))
        function = te.create_prim_func([a, te.compute((2,), lambda i: te.sum(a[i, k], k))])
        script = function.script().replace(
            "with T.init()", "with T.init()" if initialised else "if v_i < 0"
        )
        return tvm.IRModule({"main": tvm.script.from_source(script)})

    with pytest.raises(NumericsError, match="2 of 2 values differ"):
        check(row_sums(True), passes=lambda module: row_sums(False))


def test_every_stage_of_lowering_prints_and_runs(check):
    legalized = relax.transform.LegalizeOps()(module_of(lambda _, x: op.nn.softmax(x), [size(), 4]))
    (function,) = (f for f in legalized.functions.values() if not isinstance(f, relax.Function))
    with tvm.target.Target("llvm", host="llvm") as target:
        lower = [tvm.tirx.transform.BindTarget(target), tvm.tirx.get_tir_pipeline("s_tir")[0]]
        function = function.with_attr("global_symbol", "main")
        outcome = check(function, passes=lower, unverified="it is lowered already")
    assert "T.block" not in outcome.ir
    assert "with_fields" not in outcome.ir


@pytest.mark.parametrize("frontend", ["export", "fx", "onnx"])
def test_a_model_is_imported_first(check, frontend):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())
    inputs = [torch.arange(8.0).reshape(2, 4) / 8]
    if frontend == "onnx":
        model, inputs = onnx_model("(float[4] x) => (float[4] y) { y = Tanh(x) }"), []
    legalize = relax.transform.LegalizeOps()
    assert check.passes(model, *inputs, passes=legalize, frontend=frontend)
    wrong = relax.transform.LegalizeOps({"relax.tanh": lambda builder, call: call.args[0]})
    record = check.failure(model, *inputs, passes=wrong, frontend=frontend)
    assert (record.error, record.first_wrong_pass) == ("NumericsError", "LegalizeOps")
