"""A pass is named only when the input, the build and our own limits are ruled out."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm
from pass_modules import as_pass, graph, replacing, run_script
from tvm import relax, te
from tvm.relax import op
from tvm.relax import transform as X

from pytest_tvmir import CrashError, NumericsError, SourceError

twice = graph(lambda b, x: b.emit(op.exp(x)) + b.emit(op.exp(x)), x=[4])
to_sin = as_pass(replacing("R.exp(", "R.sin("), "ToSin")


@pytest.fixture
def wrong_build(monkeypatch):
    def spoil(module):
        return replacing("T.exp(", "T.sin(")(module) if "T.exp(" in module.script() else module

    monkeypatch.setattr(X, "RewriteDataflowReshape", lambda: as_pass(spoil, "Spoiler"))


@pytest.mark.usefixtures("wrong_build")
@pytest.mark.parametrize("model", [twice, lambda x: x.exp() * 2], ids=["ir", "torch"])
@pytest.mark.slow
def test_a_pass_of_the_build_is_named(check, model):
    record = check.failure(model, torch.ones(4), reference=lambda x: 2 * np.exp(np.asarray(x)))
    assert (record.first_wrong_pass, record.first_wrong_op) == ("Spoiler", None)
    assert "first wrong pass: Spoiler, in the build" in record.message


@pytest.mark.usefixtures("wrong_build")
@pytest.mark.slow
def test_a_sound_pass_is_not_blamed_for_the_build(check):
    cse, reference = X.EliminateCommonSubexpr(), lambda x: 2 * np.exp(x)
    assert check.failure(twice, passes=cse, reference=reference).first_wrong_pass == "Spoiler"
    passes = [cse, as_pass(replacing("R.add", "R.multiply"), "Wrong")]
    record = check.failure(twice, passes=passes, reference=reference)
    assert record.first_wrong_pass == "Wrong (pass 2 of 2)"


def test_a_schedule_is_not_blamed_for_its_lowering(check, monkeypatch):
    def spoil(module):
        assert "T.unroll" not in module.script(), "a planted fault"
        return module

    def unroll(module):
        schedule = tvm.s_tir.Schedule(module)
        schedule.unroll(schedule.get_loops("compute")[0])
        return schedule.mod

    monkeypatch.setattr(tvm.s_tir.transform, "LoopPartition", lambda: as_pass(spoil, "Spoiler"))
    a = te.placeholder((8,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] * 2)])
    assert check.failure(function, passes=unroll).first_wrong_pass == "Spoiler"


@pytest.mark.parametrize(
    "inner", [to_sin, as_pass(lambda module: 1 / 0, "ToSin")], ids=["wrong", "raises"]
)
def test_the_pass_inside_a_pipeline_is_named(check, inner):
    pipeline = as_pass(tvm.transform.Sequential([X.EliminateCommonSubexpr(), inner]), "_pipeline")
    record = check.failure(twice, passes=[X.LiftTransformParams(), pipeline])
    assert record.first_wrong_pass == "ToSin (pass 2 of 2)"


def test_only_the_passes_that_the_build_needs_are_listed(check):
    resized = graph(lambda b, x: op.image.resize2d(x, (4, 4)), x=[1, 1, 2, 2])
    with pytest.raises(SourceError, match="cannot do without LegalizeOps, so"):
        check(resized, passes=relax.get_pipeline("zero"))


def test_a_missing_function_is_a_limit(check):
    calling = graph(lambda b, x: op.call_pure_packed("no.such", x, ty_args=x.ty), x=[4])
    with pytest.raises(SourceError, match=r"(?s)calls no\.such.*register_global_func"):
        check(calling, reference=np.exp)
    with pytest.raises(SourceError, match=r"calls no\.such"):
        check(twice, passes=lambda module: calling)


def test_a_module_that_leaves_its_buffers_is_the_inputs_fault(check):
    a = te.placeholder((8,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i + 1])])
    with pytest.raises(SourceError, match="goes outside the buffer a"):
        check(function, passes=replacing("= a[v_i + 1]", "= a[v_i]"))


def test_a_pass_that_leaves_a_buffer_fails_though_the_values_are_right(check):
    a = te.placeholder((8,), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i])])
    record = check.failure(
        function, passes=replacing("= a[v_i]", "= a[v_i] + T.min(T.max(a[v_i + 1], 0.0), 0.0)")
    )
    assert (record.error, record.first_wrong_pass) == ("ExecutionError", "edit")


def test_a_gpu_schedule_runs_on_sizes_that_fill_several_blocks(check):
    def bind(module):
        schedule = tvm.s_tir.Schedule(module)
        loops = schedule.split(schedule.get_loops("compute")[0], [None, 64])
        for loop, axis in zip(loops, ("blockIdx.x", "threadIdx.x"), strict=True):
            schedule.bind(loop, axis)
        return schedule.mod

    a = te.placeholder((te.var("n"),), name="a")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] * 2)])
    with pytest.raises(NumericsError):
        check(function, passes=[bind, replacing("(n + 63) // 64", "1")])


def test_a_module_that_returns_unwritten_memory_is_the_inputs_fault(check):
    unwritten = graph(
        lambda b, x: op.builtin.alloc_tensor(relax.ShapeExpr([4]), "float32", 0), x=[4]
    )
    with pytest.raises(SourceError, match="nothing has written, which is the input's fault"):
        check(unwritten, passes=lambda module: twice)


@pytest.mark.parametrize(
    "write",
    [
        lambda y: torch.nn.functional.relu(y, inplace=True),
        lambda y: torch.nn.functional.relu(y.view(2, 2), inplace=True),
    ],
    ids=["whole", "view"],
)
def test_a_dropped_write_is_the_importers_fault(check, write):
    def model(x):
        y = x + 1
        write(y)
        return y * 3

    record = check.failure(model, torch.tensor([-3.0, 1, -2, 4]), frontend="fx")
    assert record.first_wrong_op.startswith("relu, ")
    assert "writes in place" in record.message


def test_a_pass_that_aborts_is_a_crash_and_records_stay_visible(check):
    seen = []

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module, info):
            seen.append(info.name)

    def mine(module):
        seen.append("mine")
        return X.EliminateCommonSubexpr()(module)

    with tvm.transform.PassContext(instruments=[Watch()]):
        assert check.passes(twice, passes=mine)
    assert seen == ["mine", "EliminateCommonSubexpr"]
    aborting = as_pass(lambda module: os.abort(), "Aborts")
    with pytest.raises(CrashError, match=r"(?s)SIGABRT while applying Aborts"):
        check(twice, passes=lambda module: aborting(module))


@pytest.mark.slow
def test_a_repro_holds_the_constants_and_applies_tvms_pass(check, monkeypatch):
    first, second = (relax.const(np.arange(4, dtype="float32") + n) for n in (1, 7))
    module = graph(lambda b, x: b.emit(x * first) - b.emit(x * second), x=[4])
    wrong = graph(lambda b, x: x * first, x=[4])
    monkeypatch.setattr(X, "FoldConstant", lambda: as_pass(lambda module: wrong, "FoldConstant"))
    with pytest.raises(NumericsError):
        check(module, passes=X.FoldConstant())
    assert "pytest_tvmir" not in check.repro
    assert run_script(check.record.repro).returncode == 0  # Another process has the real pass.
    with pytest.raises(NumericsError):
        check(module, reference=lambda x: x)
    assert "Not equal to tolerance" in run_script(Path(check.record.repro)).stderr
