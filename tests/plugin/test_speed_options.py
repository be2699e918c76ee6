"""--tvm-run=changed, and speed-ups that must change nothing."""

import gc

import pytest
import torch
from torch.export import exported_program

from pytest_tvmir.frontends.torch import internals

x = torch.arange(4.0)
TESTS = """
def test_same(tvmir):
    print("outputs", tvmir.check(torch.neg, x, frontend="fx").outputs)
def test_edited(tvmir):
    tvmir.check(torch.abs, x, frontend="fx", reference=x)
@pytest.mark.tvm_known_bug("a")
def test_bug(tvmir):
    tvmir.check(torch.neg, x, frontend="fx", reference=x)
"""


def test_changed_runs_only_what_differs_and_known_bugs(project):
    project.test(TESTS)
    project.bless("--tvm-run=changed").assert_outcomes(passed=2, xfailed=1)
    project.run("--tvm-run=changed", "-s").expect("2 not run", "outputs None", passed=2, xfailed=1)
    project.test(TESTS.replace("torch.abs", "torch.exp"))
    project.bless("--tvm-run=changed").expect("NumericsError", passed=1, failed=1, xfailed=1)


def test_changed_does_not_trust_an_unverified_snapshot(project):
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx', unverified='a')")
    project.bless()
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx', reference=x)")
    project.bless("--tvm-run=changed").expect("NumericsError", failed=1)


@pytest.mark.parametrize("other", ["--tvm-probe=edges", "--tvm-target=cuda"])
def test_changed_goes_with_neither_probes_nor_other_targets(project, other):
    run = project.run("--tvm-run=changed", other).expect("--tvm-run=changed goes with neither")
    assert run.ret == pytest.ExitCode.USAGE_ERROR


def test_torch_and_the_collector_are_left_as_they_were(check):
    def state():
        linear = torch.ops.aten.linear.default
        hooks = dict(vars(exported_program)), dict(vars(type(linear)))
        return (
            hooks,
            dict(linear.py_kernels),
            gc.isenabled(),
            gc.get_freeze_count(),
            gc.get_threshold(),
        )

    check(torch.nn.Linear(4, 2), x, tvm_no_speedups=True)
    before = state()
    check(torch.nn.Linear(4, 2), x)
    assert state() == before


def test_an_operator_that_is_registered_later_is_decomposed(check):
    check(torch.neg, x)
    library = torch.library.Library("tvmir_test", "FRAGMENT")
    library.define("thrice(Tensor x) -> Tensor")
    library.impl("thrice", lambda x: x * 3, "CompositeImplicitAutograd")
    assert check(lambda x: torch.ops.tvmir_test.thrice(x), x).ops == ["relax.multiply"]


def test_on_a_torch_that_is_built_otherwise_they_fall_back(check, monkeypatch):
    expected = check(torch.nn.SiLU(), x).ir
    with monkeypatch.context() as patch:
        patch.delattr(exported_program, "_get_decomp_for_cia")
        internals._decomposer.cache_clear()
        assert internals._decomposer() is None
    try:
        assert check(torch.nn.SiLU(), x).ir == expected
    finally:
        internals._decomposer.cache_clear()
