"""--tvm-run=changed, and speed-ups that must change nothing."""

import gc
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("frontend", ["export", "fx"])
def test_changed_sees_an_importer_that_scales_weights_in_place(project, frontend):
    test = """
        from tvm.relax.frontend import torch as importers
        model = torch.nn.Sequential(torch.nn.Linear(4, 2))
        def scaling(importer):
            def scaled(captured, *arguments, **options):
                for weight in captured.parameters():
                    weight.data *= {scale}
                return importer(captured, *arguments, **options)
            return scaled
        def test_a(tvmir, monkeypatch):
            for name in ("from_fx", "from_exported_program"):
                monkeypatch.setattr(importers, name, scaling(getattr(importers, name)))
            before = model[0].weight.clone()
            try:
                tvmir.check(model, x, frontend="{frontend}")
            finally:
                assert torch.equal(model[0].weight, before)
    """
    project.test(test.format(scale=1, frontend=frontend))
    project.bless().assert_outcomes(passed=1)
    project.test(test.format(scale=2, frontend=frontend))
    run = project.bless("--tvm-run=changed").expect("NumericsError", "first wrong op", failed=1)
    assert "During handling" not in run.output


def test_changed_does_not_trust_an_unverified_snapshot(project):
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx', unverified='a')")
    project.bless()
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx', reference=x)")
    project.bless("--tvm-run=changed").expect("NumericsError", failed=1)


@pytest.mark.parametrize("other", ["--tvm-probe=edges", "--tvm-target=cuda"])
def test_changed_goes_with_neither_probes_nor_other_targets(project, other):
    run = project.run("--tvm-run=changed", other).expect("--tvm-run=changed goes with neither")
    assert run.ret == pytest.ExitCode.USAGE_ERROR


def test_torch_and_the_collector_are_left_as_they_were(check, tvmir):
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

    def in_a_thread(number):
        return tvmir.check(torch.nn.Linear(4, 2), x, name=f"thread{number}").ir

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(in_a_thread, range(6)))) == 1
    assert state() == before


def test_an_operator_that_is_registered_later_is_decomposed(check):
    check(torch.neg, x)
    library = torch.library.Library("tvmir_test", "FRAGMENT")
    library.define("thrice(Tensor x) -> Tensor")
    library.impl("thrice", lambda x: x * 3, "CompositeImplicitAutograd")
    assert check(lambda x: torch.ops.tvmir_test.thrice(x), x).ops == ["relax.multiply"]


@pytest.mark.parametrize("name", ["_get_decomp_for_cia", "_override_composite_implicit_decomp"])
def test_on_a_torch_that_is_built_otherwise_they_fall_back(check, monkeypatch, name):
    expected = check(torch.nn.SiLU(), x).ir
    with monkeypatch.context() as patch:
        if name == "_get_decomp_for_cia":
            patch.delattr(exported_program, name)
        else:  # As in torch 2.6.
            patch.setattr(exported_program, name, lambda table, safe=True: None)
        internals._decomposer.cache_clear()
        assert internals._decomposer() is None
    try:
        assert check(torch.nn.SiLU(), x).ir == expected
    finally:
        internals._decomposer.cache_clear()
