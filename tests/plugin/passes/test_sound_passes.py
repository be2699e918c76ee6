"""What sound passes produce runs, and a fault in it still shows."""

import numpy as np
import pytest
import tvm
from building import Tensor, size
from pass_modules import graph, replacing
from tvm import relax, te
from tvm.relax import op
from tvm.relax import transform as X
from tvm.relax.dpl import is_op, wildcard

from pytest_tvmir import BuildError, NumericsError, SourceError

W = np.array([1.5, -2, 4], "float32")
n = size("n")


def weighted(sizes=(3,)):
    def body(b, x, v, w):
        return b.emit(x * b.emit(v + v)) - b.emit(op.exp(w))

    return graph(body, {"num_input": 1}, x=list(sizes), v=list(sizes), w=list(sizes))


def in_float16(variable):
    return Tensor([3], "float16")


SIGNATURES = {
    "bind": [X.BindParams("main", {"v": W})],
    "bind and bundle": [X.BindParams("main", {"v": W}), X.BundleModelParams()],
    "bundle": [X.BundleModelParams()],
    "lift": [X.LiftTransformParams()],
    "lift shared": [X.LiftTransformParams(shared_transform=True)],
    "lift and bundle": [X.LiftTransformParams(), X.BundleModelParams()],
    "sizes": [X.BindSymbolicVars({"n": 7})],
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_new_inputs_are_derived_from_the_old(check, name):
    assert check.passes(weighted([n]), passes=SIGNATURES[name])
    assert "# not run" not in check.snapshot


@pytest.mark.parametrize("name", ["bundle", "lift", "sizes"])
def test_a_fault_beside_a_new_signature_shows(check, name):
    passes = [*SIGNATURES[name], replacing("R.exp(", "R.sin(")]
    record = check.failure(weighted([n]), passes=passes)
    assert (record.error, record.first_wrong_pass) == ("NumericsError", "edit (pass 2 of 2)")
    assert record.repro


def test_binding_a_weight_fixes_its_sizes(check):
    module = graph(lambda b, x, w: op.matmul(x, w), x=[n, 3], w=[3, size("m")])
    assert check.passes(module, passes=X.BindParams("main", {"w": np.ones((3, 4), "float32")}))


def test_weights_are_still_supplied_once_they_are_detached(check):
    attrs = {"num_input": 1, "params": [tvm.runtime.tensor(W)]}
    module = graph(lambda b, x, w: x * w, attrs, x=[3], w=[3])
    assert check.passes(module, passes=lambda m: relax.frontend.detach_params(m)[0])


def test_a_steep_function_has_a_right_gradient(check):
    module = graph(lambda b, x: op.sum(b.emit(op.sin(b.emit(x * relax.const(100.0))))), x=[16])
    assert check.passes(module, passes=X.Gradient("main"))


def test_new_dtypes(check):
    assert check.passes(weighted(), passes=X.UpdateParamType(in_float16), rtol=4e-3)


def test_a_bound_input_may_be_given_or_left_out(check):
    bind = SIGNATURES["bind"]
    assert check.passes(weighted(), W, W, passes=bind)
    assert check.passes(weighted(), W, W, W, passes=bind)
    with pytest.raises(NumericsError, match="Its input must be what they bound it to"):
        check(weighted(), W, -W, W, passes=bind)


def test_what_cannot_be_derived_is_asked_for(check):
    def bind(module):
        return tvm.IRModule({"main": module["main"].bind_params({"v": W})})

    with pytest.raises(SourceError, match=r"(?s)removed the parameter v.*Pass the inputs"):
        check(weighted(), passes=bind)
    assert check.passes(weighted(), W, W, W, passes=bind)
    with pytest.raises(SourceError, match=r"x: float32\[n\].*x: float32\[3\].*cannot be derived"):
        check(weighted([n]), passes=lambda module: weighted())


def test_a_pass_that_reorders_parameters_is_wrong(check):
    swapped = graph(lambda b, y, x: x - y, y=[3], x=[3])
    with pytest.raises(NumericsError):
        check(graph(lambda b, x, y: x - y, x=[3], y=[3]), passes=lambda module: swapped)


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.slow
def test_offloaded_functions_run_as_their_bodies(check, merge):
    pattern = is_op("relax.subtract")(wildcard(), is_op("relax.exp")(wildcard()))
    passes = [X.FuseOpsByPattern([("dnnl.part", pattern)], annotate_codegen=not merge)]
    passes += [X.MergeCompositeFunctions()] * merge
    assert check.passes(weighted(), passes=passes)
    assert "Codegen" in check.snapshot
    with pytest.raises(NumericsError):
        check(weighted(), passes=[*passes, replacing("R.exp(", "R.sin(")])


@pytest.mark.parametrize(
    "ty", [Tensor(dtype="float32"), Tensor(dtype="float32", ndim=2), Tensor(dtype=None)]
)
@pytest.mark.slow
def test_vague_types_are_made_concrete_for_the_run_alone(check, ty):
    module = graph(lambda b, x, y: b.emit(x + y) * b.emit(x + y), x=ty, y=ty)
    assert check.passes(module, passes=X.EliminateCommonSubexpr())
    assert "[3, " not in check.snapshot
    small, large = np.ones((2, 5), "float32"), np.ones((4, 3), "float32")
    assert check.passes(
        module, small, small, more_inputs=[(large, large)], reference=lambda x, y: (x + y) ** 2
    )
    with pytest.raises(NumericsError):
        check(module, passes=replacing("R.multiply", "R.add"))


def loss(b, x, w):
    return op.sum(b.emit(op.tanh(b.emit(op.nn.relu(b.emit(op.matmul(x, w)))))))


@pytest.mark.parametrize("wanted", [None, 1])
def test_an_adjoint_is_held_against_differences(check, wanted):
    module = graph(loss, x=[3, 3], w=[3, 3])
    gradient = X.Gradient("main", wanted and module["main"].params[wanted])
    assert check.passes(module, passes=gradient)
    assert "# not run" not in check.snapshot
    assert check.passes(module, passes=gradient, function="main_adjoint")
    slightly_wrong = replacing(
        'R.const(1.0, "float32")', 'R.const(1.05, "float32")', "main_adjoint"
    )
    with pytest.raises(NumericsError, match=r"(?s)main_adjoint.*central differences.*edit.*repro"):
        check(module, passes=[gradient, slightly_wrong])


def test_narrowed_floats_have_the_tolerance_of_the_narrowest(check):
    module = graph(lambda b, x, w: op.matmul(b.emit(op.sigmoid(x)), w), x=[4, 16], w=[16, 4])
    assert check.passes(module, passes=X.ToMixedPrecision(), rtol=4e-3)
    with pytest.raises(NumericsError, match="rtol 4e-3"):
        check(module, passes=[X.ToMixedPrecision(), replacing("R.sigmoid", "R.tanh")])
    with pytest.raises(NumericsError):
        check(module, passes=X.ToMixedPrecision(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["main", "doubled"])
def test_a_schedule_finds_a_bare_function_by_either_name(check, name):
    def split(module):
        schedule = tvm.s_tir.Schedule(module)
        schedule.split(schedule.get_loops(schedule.get_sblock("compute", name))[0], [None, 3])
        return schedule.mod

    a = te.placeholder((8,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] * 2)])
    assert check.passes(function.with_attr("global_symbol", "doubled"), passes=split)
    assert check.snapshot.count("def doubled(") == 2


def test_a_whole_pipeline_is_not_lowered_again(check):
    lowering = [
        X.ToNonDataflow(),
        X.RemovePurityChecking(),
        X.CallTIRRewrite(),
        X.LowerAllocTensor(),
    ]
    lowering += [X.LowerRuntimeBuiltin(), X.VMShapeLower(), X.AttachGlobalSymbol()]
    module = graph(lambda b, x: op.exp(x), x=[3])
    assert check.passes(module, passes=[X.LegalizeOps(), *lowering], reference=np.exp)
    with pytest.raises(BuildError, match="a step is missing"):
        check(module, passes=lowering, reference=np.exp)


def test_weights_that_are_listed_and_inlined(check):
    attrs = {"num_input": 1, "params": [tvm.runtime.tensor(W)]}
    module = graph(lambda b, x: x * relax.const(W), attrs, x=[3])
    assert check.passes(module, W, reference=lambda x: x * W)
