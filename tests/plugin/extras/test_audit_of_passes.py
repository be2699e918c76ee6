import json

import pytest

TESTS = """
import os, pytest, tvm
from tvm import relax, te
x = relax.Var("x", relax.TensorType([4], "float32"))
def module(expr):
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(expr)
    return builder.get()
def becomes(expr):
    return tvm.transform.module_pass(lambda m, _: module(expr()), opt_level=0, name="Planted")
a = te.placeholder((8,), name="a")
doubled = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] * 2)])

def test_right(): relax.transform.ConvertToDataflow(1)(module(relax.op.exp(x)))
def test_same(): relax.transform.FoldConstant()(module(relax.op.exp(x)))
def test_wrong(): becomes(lambda: relax.op.sin(x))(module(relax.op.exp(x)))
def test_needed(): relax.transform.LegalizeOps()(module(relax.op.image.resize2d(relax.op.reshape(x, (1, 1, 2, 2)), (4, 4))))
def test_build(): relax.build(module(relax.op.exp(x)), "llvm")
def test_crash(): becomes(os.abort)(module(x))
def test_error():
    with pytest.raises(ZeroDivisionError):
        becomes(lambda: relax.op.sin(x))(module(relax.op.exp(x)))
        1 / 0
def test_ill_formed(): becomes(lambda: x)(module(relax.op.exp(relax.Var("stray", x.ty))))
def test_schedule():
    schedule = tvm.s_tir.Schedule(doubled)
    schedule.split(schedule.get_loops("compute")[0], [None, 3])
def test_wrong_schedule():
    schedule = tvm.s_tir.Schedule(doubled)
    schedule.state.replace(schedule.get_sref(schedule.get_loops("compute")[0]), halved(schedule))
def test_unfinished_schedule():
    b = te.compute(a.shape, lambda i: a[i] * 2, name="b")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([a, te.compute(a.shape, lambda i: -b[i])]))
    schedule.bind(schedule.get_loops("b")[0], "threadIdx.x")
def halved(schedule):
    loop = schedule.get(schedule.get_loops("compute")[0])
    return tvm.tirx.For(loop.loop_var, 0, 4, loop.kind, loop.body)
"""


def test_each_call_is_verified_failed_or_counted_by_reason(project):
    project.write("test_a.py", TESTS)
    project.run("--tvm-audit-passes", "--tvm-report=r.json").expect(
        "audit of Relax passes: 7 calls, 2 verified, 1 wrong, 4 not judged",
        "1 not judged: the build cannot do without the pass",
        "1 not judged: the test expects an error",
        "1 not judged: the module before is ill formed",
        "audit of TIR passes: 3 calls, 1 verified, 1 wrong, 1 not judged",
        "1 not judged: the schedule does not build",
        "first wrong pass: Planted",
        "first wrong pass: the schedule",
        "CrashError: TVM died of SIGABRT while applying Planted",
        passed=8,
        failed=3,
        changed=["r.json"],
    )
    wrong = [check for check in json.loads(project.read("r.json"))["checks"] if check["error"]]
    assert [(c["dialect"], bool(c["repro"])) for c in wrong] == [("Relax", True), ("TIR", True)]


def test_an_audit_that_saw_no_pass_fails(project):
    project.write("test_a.py", TESTS)
    run = project.run("--tvm-audit-passes", "-k", "build").expect(
        "no test applied a pass", passed=1
    )
    assert run.ret == pytest.ExitCode.TESTS_FAILED


@pytest.mark.parametrize("isolate", ["run", "none"])
@pytest.mark.parametrize("step", ["build", "analysis.well_formed"])
def test_running_out_of_time_is_not_called_wrong(project, isolate, step):
    slow_step = f"""
import time
def test_slow(monkeypatch):
    monkeypatch.setattr("tvm.relax.{step}", lambda *arguments, **keywords: time.sleep(60))
    test_right()
"""
    project.write("test_a.py", TESTS + slow_step)
    flags = "--tvm-audit-passes", "--tvm-timeout=2", f"--tvm-isolate={isolate}"
    project.run(*flags, "-k", "slow").expect("1 not judged: it is too large or too slow", passed=1)
