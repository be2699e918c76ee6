"""`check_pass` on what a schedule's author has in hand."""

import numpy as np
import pytest
import tvm
from pass_modules import run_script
from tvm import relax, te
from tvm.s_tir import Schedule, dlight

from pytest_tvmir import BuildError, CheckError, ConversionError, SourceError

A100 = tvm.target.Target("nvidia/nvidia-a100")
UNPREDICATED = "split(k, [None, 5], disable_predication=True)"


def matmul(rows=8, name="matmul", stored=12):
    a, b = te.placeholder((rows, stored), name="A"), te.placeholder((stored, 16), name="B")
    k = te.reduce_axis((0, 12), name="k")
    c = te.compute((rows, 16), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return te.create_prim_func([a, b, c]).with_attr("global_symbol", name)


def tiled(module, **options):
    schedule = Schedule(module)
    i, j, k = schedule.get_loops("C")
    _, inner = schedule.split(j, [None, 4])
    outer, _ = schedule.split(k, [None, 5], **options)
    schedule.reorder(outer, inner)
    schedule.parallel(i)
    return schedule


def unpredicated(module):
    return tiled(module, disable_predication=True)


FORMS = {
    "schedule": lambda make, function: make(function),
    "trace": lambda make, function: make(function).trace,
    "function": lambda make, function: lambda module: make(module),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_module(check, form):
    function = matmul()
    result = check(function, passes=FORMS[form](tiled, function))
    assert result.ir == check(function, passes=lambda module: tiled(module).mod).ir.replace(
        "<lambda>", "the trace" if form == "trace" else "the schedule"
    )
    assert "def matmul(" in result.ir


@pytest.mark.parametrize("form", FORMS)
def test_the_first_wrong_primitive_is_named(check, form):
    function = matmul()
    with pytest.raises(CheckError) as raised:
        check(function, passes=FORMS[form](unpredicated, function))
    assert check.record.first_wrong_pass == UNPREDICATED
    assert "<lambda>" not in str(raised.value)
    assert "Fix TVM" not in str(raised.value)


def test_so_it_is_in_a_function_that_returns_the_module(check):
    def tile(module):
        return unpredicated(module).mod

    record = check.failure(matmul(), passes=[tvm.tirx.transform.RemoveNoOp(), tile])
    assert record.first_wrong_pass == f"tile, at {UNPREDICATED} (pass 2 of 2)"


def test_the_repro_applies_the_trace(check):
    def without_its_start(module):
        schedule = Schedule(module)
        start = schedule.decompose_reduction("C", schedule.get_loops("C")[0])
        schedule.split(schedule.get_loops(start)[1], [None, 4])
        schedule.split(schedule.get_loops("C_update")[2], [None, 5], disable_predication=True)
        return schedule

    # The extra steps stay inside the buffers. Outside them, zeros would give the right sum.
    record = check.failure(matmul(stored=15), passes=without_its_start)
    assert "disable_predication=True" in check.repro
    assert run_script(record.repro).returncode != 0


@pytest.mark.parametrize("form", FORMS)
def test_a_schedule_of_one_function_goes_back_into_its_module(check, form):
    builder, function = relax.BlockBuilder(), matmul().without_attr("global_symbol")
    a, b = (relax.Var("x", relax.TensorType(shape, "float32")) for shape in ([8, 12], [12, 16]))
    with builder.function("main", [a, b]):
        kernel = builder.add_func(function, "kernel")
        builder.emit_func_output(
            relax.call_tir(kernel, [a, b], relax.TensorType([8, 16], "float32"))
        )
    module = builder.get()

    def passes(make):
        if form == "function":
            return lambda module: make(module["kernel"])
        return FORMS[form](make, module["kernel"])

    assert check.passes(module, passes=passes(tiled))
    assert check.failure(module, passes=passes(unpredicated)).first_wrong_pass == UNPREDICATED


def test_a_schedule_of_another_module_is_not_tvms_fault(check):
    a, b = te.placeholder((8, 12), name="A"), te.placeholder((12, 16), name="B")
    other = te.create_prim_func([a, b, te.compute((8, 16), lambda i, j: a[i, 0], name="C")])
    schedule = Schedule(other)
    schedule.fuse(*schedule.get_loops("C"))
    with pytest.raises(CheckError, match=r"(?s)Was it made of another\?.*Either side may be wrong"):
        check(matmul(), passes=schedule)


def test_a_primitive_that_refuses_is_not_tvms_fault(check):
    def refused(module):
        schedule = Schedule(module)
        schedule.parallel(schedule.get_loops("C")[2])

    with pytest.raises(ConversionError, match=r"(?s)ScheduleError.*the test may be at fault"):
        check(matmul(), passes=refused)


def test_another_layout_of_an_argument_needs_a_reference(check):
    a = te.placeholder((4, 4), name="A")
    function = te.create_prim_func([a, te.compute((4, 4), lambda i, j: a[i, j] * 2, name="C")])
    schedule = Schedule(function)
    schedule.transform_layout("C", ("read", 0), lambda i, j: (j, i))
    with pytest.raises(SourceError, match="TransformLayout may be meant to change the result"):
        check(function, passes=schedule)
    assert check.passes(function, passes=schedule, reference=lambda a: a.T * 2)


def two_stages(size=10):
    a = te.placeholder((size,), name="A")
    b = te.compute((size,), lambda i: a[i] * 2, name="B")
    return te.create_prim_func([a, te.compute((size,), lambda i: b[i] + 1, name="C")])


def overrun(schedule, block, factor=4):
    schedule.split(schedule.get_loops(block)[-1], [None, factor], disable_predication=True)
    return schedule


class TestOverruns:
    @pytest.mark.parametrize("factor", [4, 2**22])
    def test_a_crash_is_not_blamed_on_the_build(self, check, factor):
        function = two_stages()
        record = check.failure(function, passes=overrun(Schedule(function), "C", factor))
        assert record.first_wrong_pass == f"split(i, [None, {factor}], disable_predication=True)"
        assert "goes outside the buffer" in record.message

    def test_that_of_an_intermediate_buffer_is_found(self, check):
        a = te.placeholder((12,), name="A")
        b = te.compute((10,), lambda i: a[i] * 2, name="B")
        function = te.create_prim_func([a, te.compute((10,), lambda i: b[i] + 1, name="C")])
        record = check.failure(function, passes=overrun(Schedule(function), "B"))
        assert "goes outside the buffer B" in record.message

    def test_a_narrower_dtype_is_no_excuse(self, check):
        schedule = Schedule(function := two_stages())
        schedule.unsafe_set_dtype("B", 0, "int8")
        record = check.failure(function, passes=overrun(schedule, "C"))
        assert record.first_wrong_pass == "split(i, [None, 4], disable_predication=True)"

    def test_nor_is_another_layout(self, check):
        schedule = Schedule(function := matmul(rows=12))
        schedule.transform_layout("C", ("read", 0), lambda i, j: (j, i))
        arguments = {"passes": overrun(schedule, "C", 5), "reference": lambda a, b: a.T @ b}
        assert check.failure(function, **arguments).first_wrong_pass == UNPREDICATED


def test_reordering_a_long_sum_of_halves_is_drift(check):
    a, k = te.placeholder((2, 4096), "float16", name="A"), te.reduce_axis((0, 4096), name="k")
    total = te.compute((2,), lambda i: te.sum(a[i, k], axis=k), name="B")
    function = te.create_prim_func([a, te.compute((2,), lambda i: total[i].astype("float32"))])
    schedule = Schedule(function)
    schedule.rfactor(schedule.split(schedule.get_loops("B")[1], [None, 16])[1], 0)
    rows = np.random.default_rng(0).uniform(0, 0.9, (2, 4096)).astype("float16")
    assert check.passes(function, rows, passes=schedule)
    record = check.failure(function, rows, passes=schedule, rtol=1e-4)
    assert "rounding in float16 that adds up" in record.message
    assert record.first_wrong_pass is None


def test_a_reordered_argmax_may_pick_another_of_equal_values(check):
    def combine(best, new):
        return tuple(tvm.tirx.Select(best[1] >= new[1], best[n], new[n]) for n in (0, 1))

    argmax = te.comm_reducer(combine, lambda i, v: (tvm.tirx.const(-1, i), te.min_value(v)))
    index, value = te.placeholder((8,), "int32"), te.placeholder((8,))
    k = te.reduce_axis((0, 8), name="k")
    results = te.compute((), lambda: argmax((index[k], value[k]), axis=k), name="B")
    schedule = Schedule(function := te.create_prim_func([index, value, *results]))
    schedule.rfactor(schedule.split(schedule.get_loops("B")[0], [None, 4])[1], 0)
    places, values = np.arange(8, dtype="int32"), np.arange(8, dtype="float32")
    assert check.passes(function, places, values, passes=schedule)
    with pytest.raises(SourceError, match="only in the order of ties"):
        check(function, places, np.minimum(values, 3), passes=schedule)


def test_a_wrong_reference_for_another_layout_is_not_tvms_fault(check):
    schedule = Schedule(function := matmul(rows=12))
    schedule.transform_layout("C", ("read", 0), lambda i, j: (j, i))
    with pytest.raises(CheckError, match="Either side may be wrong"):
        check(function, passes=schedule, reference=lambda a, b: a.T @ b + 1)


def test_a_schedule_must_be_made_of_the_module_that_it_gets(check):
    wrong = unpredicated(function := matmul())
    for module, passes in [(wrong.mod, wrong), (function, [wrong, Schedule(function)])]:
        with pytest.raises(ValueError, match="was not made of the module that it is applied to"):
            check(module, passes=passes)


@pytest.mark.parametrize("is_public", [True, False])
def test_one_schedule_may_go_on_from_another(check, is_public):
    function = matmul() if is_public else matmul().without_attr("global_symbol")
    first = tiled(function)
    second = Schedule(first.mod)
    second.unroll(second.get_loops("C")[-1])
    assert "unroll" in check(function, passes=[Schedule(function), first, second]).ir


@pytest.mark.parametrize(("first", "second"), ["BC", "CB"])
def test_no_stage_may_be_left_on_the_host(check, first, second):
    schedule = Schedule(function := two_stages())
    schedule.bind(schedule.get_loops(first)[0], "threadIdx.x")
    with pytest.raises(BuildError, match=r"(?s)outside all GPU threads.*unfinished.*Either side"):
        check(function, passes=schedule)
    schedule.bind(schedule.get_loops(second)[0], "threadIdx.x")
    assert check.passes(function, passes=schedule)


class TestDlight:
    def test_a_bare_rule_runs_under_the_current_target(self, check):
        with A100:
            assert "threadIdx.x" in check(matmul(), passes=dlight.gpu.Fallback()).ir
            check(matmul(), passes=dlight.gpu.Transpose())
            assert "# Transpose changed nothing" in check.snapshot
        with pytest.raises(ValueError, match="the dlight rule Fallback needs a target"):
            check(matmul(), passes=dlight.gpu.Fallback())

    def test_a_rules_wrong_primitive_is_named(self, check):
        @dlight.ScheduleRule.from_callable("Tiling")
        def rule(function, target, tunable):
            schedule = Schedule(function)
            i, j, k = schedule.get_loops("C")
            schedule.bind(i, "blockIdx.x")
            schedule.split(k, [None, 5], disable_predication=True)
            schedule.bind(j, "threadIdx.x")
            return schedule

        with A100:
            record = check.failure(matmul(), passes=rule)
        assert record.first_wrong_pass == f"Tiling, at {UNPREDICATED}"

    @pytest.mark.parametrize("target", ["opencl", "nvidia/nvidia-a100"])
    def test_what_cuda_lacks_is_no_fault_of_another_gpus_schedule(self, check, target):
        a = te.placeholder((4, 16), name="A")
        function = te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j], name="C")])

        def wide(module):
            schedule = Schedule(module)
            i, j = schedule.get_loops("C")
            schedule.bind(i, "threadIdx.x")
            schedule.vectorize(j)
            return schedule

        with tvm.target.Target(target):
            if target != "opencl":
                assert (
                    check.failure(function, passes=wide).first_wrong_pass == "wide, at vectorize(j)"
                )
            else:
                check(function, passes=wide)
                assert check.record.targets == {"interpreter": "right"}
                note = "a schedule for opencl was interpreted, and the device's code did not run"
                assert note in check.record.notes
