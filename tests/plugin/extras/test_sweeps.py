"""A slice of each sweep, from an empty folder."""

import re

import pytest

from pytest_tvmir.core.failure import Reason
from pytest_tvmir.extras.sweep.plugin import load_suite

FOLDER = "snapshots/sweeps/opinfo/"
ONLY = """
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.name in {names}]
"""
PLANTED = """
import os, pytest, checks
from tvm import relax
@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with pytest.MonkeyPatch.context() as patch:
        checks.plant(patch, {key!r}, {emit})
        return (yield)
"""


@pytest.fixture(scope="module", autouse=True)
def opinfo():
    return load_suite("opinfo")


def only(project, *names, extra=""):
    project.write("conftest.py", ONLY.format(names=names) + extra)


def verdicts(project, name):
    return set(re.findall(r"# sample .*\n# (.*)", project.read(f"{FOLDER}{name}.txt")))


def test_a_first_update_records_and_a_second_run_is_green(project):
    names = "cos", "nn.functional.selu", "lgamma", "empty", "bernoulli", "T", "t"
    only(project, *names)
    project.run("--tvm-sweep=opinfo", "-k", "cos").expect("is missing", "-k cos", failed=1)
    run = project.bless("--tvm-sweep=opinfo")
    run.assert_outcomes(passed=6, xfailed=1)
    assert len({name.lower() for name in run.changed}) == len(names)
    assert re.search(r"opinfo sweep +operators +samples\n +right +3 ", run.output)
    assert verdicts(project, "cos") == {"right"}
    assert "known bug: NumericsError" in verdicts(project, "nn.functional.selu")
    assert verdicts(project, "lgamma") == {"unverified: unsupported lgamma.default"}
    assert verdicts(project, "empty") == {"unverified: uninitialised memory"}
    assert "unverified: random" in verdicts(project, "bernoulli")
    project.run("--tvm-sweep=opinfo").expect(passed=6, xfailed=1)


@pytest.mark.parametrize(
    ("emit", "kind"), [("relax.op.sin", "NumericsError"), ("lambda a: os.abort()", "CrashError")]
)
def test_a_right_sample_never_becomes_a_known_bug(project, emit, kind):
    sweep, snapshot = ("--tvm-sweep=opinfo", "--tvm-sweep-samples=1"), f"{FOLDER}cos.txt"
    only(project, "cos")
    project.bless(*sweep).expect(passed=1, changed=[snapshot])
    only(project, "cos", extra=PLANTED.format(key="cos.default", emit=emit))
    project.bless(*sweep).expect(f"{kind}: sample ", f"delete {snapshot}", "changed: cos", failed=1)
    project.run(*sweep, "--lf").expect(failed=1)
    (project.path / snapshot).unlink()
    project.bless(*sweep).expect(xfailed=1, changed=[snapshot])
    only(project, "cos")
    project.run(*sweep).expect(f"-# known bug: {kind}", "+# right", failed=1)
    project.bless(*sweep).expect("changed: cos", passed=1, changed=[snapshot])


def test_probes_and_targets_change_no_snapshot(project):
    sweep = "--tvm-sweep=opinfo", "--tvm-sweep-samples=1"
    only(project, "nn.functional.relu")
    project.bless(*sweep)
    project.bless(*sweep, "--tvm-probe=nonfinite").expect("for a probe differs", failed=1)
    project.bless(*sweep, "--tvm-target=vulkan").expect(skipped=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "pattern"),
    [("add", "alpha="), ("sum", "-1]"), ("sum", "keepdim=True"), ("div.floor_rounding", "f32")],
)
def test_samples_cover_the_arguments(opinfo, name, pattern):
    operators = opinfo.operators("opinfo")
    assert len(operators) >= 600
    assert any(pattern in label for label, *_ in opinfo.samples_of(operators[name], 3, False))


@pytest.mark.slow
def test_onnx_cases_under_xdist(project):
    only(project, "abs", "add_bcast", "bernoulli", "det_2d", "string_concat")
    run = project.bless("--tvm-sweep=onnx", "-n", "1", "-W", "error")
    run.assert_outcomes(passed=5)
    assert "# sample 0\n# right\n" in project.read("snapshots/sweeps/onnx/abs.txt")
    assert "# unverified: unsupported Det" in project.read("snapshots/sweeps/onnx/det_2d.txt")
    assert "# unverified: random" in project.read("snapshots/sweeps/onnx/bernoulli.txt")


@pytest.mark.slow
def test_samples_do_not_follow_the_hash_seed(project):
    arguments = ("--tvm-sweep=opinfo", "-k", "meshgrid")
    project.bless(*arguments, env={"PYTHONHASHSEED": "4"}, fresh=True).assert_outcomes(passed=2)
    project.run(*arguments, env={"PYTHONHASHSEED": "1"}, fresh=True).expect(passed=2)


def test_drift_is_not_recorded_as_a_bug(project):
    chaotic = """
import functools, torch
from pytest_tvmir.extras.sweep import opinfo
cos = opinfo.operators("opinfo")["cos"].op
cos.op = lambda a: functools.reduce(lambda a, _: torch.sin(a * 7), range(16), a)
"""
    only(project, "cos", extra=chaotic)
    project.bless("--tvm-sweep=opinfo", "--tvm-sweep-samples=1").assert_outcomes(passed=1)
    assert verdicts(project, "cos") == {f"unverified: {Reason.DRIFT.value}"}


@pytest.mark.parametrize(("flags", "limit"), [((), 30), (("--tvm-timeout=300",), 300)])
def test_an_explicit_time_limit_holds(project, flags, limit):
    spy = """
from pytest_tvmir.extras.sweep import operators
evaluate = operators.evaluate
operators.evaluate = lambda case, settings: print("limit", settings.timeout) or evaluate(case, settings)
"""
    only(project, "cos", extra=spy)
    run = project.bless("--tvm-sweep=opinfo", "--tvm-sweep-samples=1", "-s", *flags)
    run.expect(f"limit {limit}.0", passed=1, changed=[f"{FOLDER}cos.txt"])


def test_a_broken_unique_is_not_taken_for_ties(project):
    only(project, "unique_length_1", "unique_sorted_with_axis")
    project.bless("--tvm-sweep=onnx").assert_outcomes(passed=2)
    broken = """
from tvm import relax
unique = relax.op.set.numpy_unique
import tvm
@tvm.register_global_func("relax.run.unique", override=True)
def reversed_values(*arguments):
    first, *rest = unique(*arguments)
    return [tvm.runtime.tensor(first.numpy() + 1), *rest]
"""
    only(project, "unique_length_1", "unique_sorted_with_axis", extra=broken)
    project.bless("--tvm-sweep=onnx").expect("NumericsError", "never turns a right", failed=2)


CUDA_BUILD_OF_TORCH = """
import os, torch
parent = os.getpid()
def rng_state(*_):
    assert os.getpid() == parent, "Cannot re-initialize CUDA in forked subprocess"
    return torch.zeros(16, dtype=torch.uint8)
torch.cuda.is_available, torch.cuda.get_rng_state = lambda: True, rng_state
torch.cuda.set_rng_state = lambda *_: None
"""
NO_DECOMPOSING_IN_A_FORK = """
import os, torch
parent, decompose = os.getpid(), torch.export.ExportedProgram.run_decompositions
def run_decompositions(*arguments): return decompose(*arguments) if os.getpid() == parent else 1 / 0
torch.export.ExportedProgram.run_decompositions = run_decompositions
"""


@pytest.mark.parametrize(
    "trouble", [CUDA_BUILD_OF_TORCH, NO_DECOMPOSING_IN_A_FORK], ids=["cuda", "other"]
)
def test_trouble_in_our_fork_is_not_recorded_as_the_frameworks(project, trouble):
    only(project, "cos", extra=trouble)
    project.bless("--tvm-sweep=opinfo", "--tvm-sweep-samples=1").assert_outcomes(passed=1)
    assert verdicts(project, "cos") == {"right"}


def test_with_a_cuda_build_of_torch_a_failure_keeps_its_diagnosis(project):
    project.write("conftest.py", CUDA_BUILD_OF_TORCH)
    project.test("def test_a(tvmir): tvmir.check(torch.nn.functional.selu, x)")
    project.run().expect("first wrong op: aten.elu", "repro: ", failed=1)


def test_a_sweep_that_judged_nothing_fails(project):
    only(project, "empty")
    run = project.bless("--tvm-sweep=opinfo")
    assert "the opinfo sweep judged nothing" in run.output
    assert run.ret == pytest.ExitCode.TESTS_FAILED


def test_a_nonfinite_sample_has_a_place_and_an_older_snapshot_gains_it(project):
    only(project, "nanmean")
    file = "snapshots/sweeps/opinfo/nanmean.txt"
    project.bless("--tvm-sweep=opinfo").expect(xfailed=1, changed=[file])
    whole = project.read(file)
    older, _, added = whole.rpartition("\n# sample ")
    assert ("# known bug" in older, "# known bug: NumericsError" in added) == (False, True)
    project.write(file, older)
    project.run("--tvm-sweep=opinfo").expect(passed=1)
    project.bless("--tvm-sweep=opinfo").expect(xfailed=1, changed=[file])
    assert project.read(file) == whole


def test_nan_in_another_operand_is_another_sample(project):
    only(project, "addr")
    project.bless("--tvm-sweep=opinfo", "--tvm-sweep-samples=1").assert_outcomes(xfailed=1)


def test_through_fx_and_in_other_dtypes(project):
    only(project, "abs", "abs-float16", "abs-int64", "unique")
    project.bless("--tvm-sweep=opinfo-fx", "--tvm-sweep=opinfo-dtypes", "--tvm-sweep-samples=1")
    assert "inp_0" in project.read("snapshots/sweeps/opinfo-fx/abs.txt")
    assert "known bug" not in project.read("snapshots/sweeps/opinfo-fx/unique.txt")
    for dtype, short in (("float16", "f16["), ("int64", "i64[")):
        text = project.read(f"snapshots/sweeps/opinfo-dtypes/abs-{dtype}.txt")
        assert ("# right" in text, short in text) == (True, True)
