"""`pytest --tvm-against=main` at the root of a checkout that has all of TVM's Python."""

import pytest
from checkouts import Checkout, checks_in, effects_in

AGAINST = "--tvm-against=main", "--tvm-report=r.json"
TESTS = """
import numpy as np, tvm
from tvm import relax
from tvm.relax.frontend import nn
v = relax.Var("v", relax.TensorType([4], "float32"))
def test_legalizer(tvmir): tvmir.check(torch.tanh, x, frontend="fx")
def test_topi(tvmir): tvmir.check(relax.op.cosh(v), x, reference=torch.cosh)
def test_default(tvmir):
    tvmir.check(nn.LayerNorm(4), x.reshape(1, 4) / 4, reference=torch.nn.LayerNorm(4))
def test_pass(tvmir):
    tvmir.check_pass(relax.op.tanh(v), relax.transform.LegalizeOps(), x, reference=torch.tanh)
def test_refactored(tvmir): tvmir.check(torch.exp, x, frontend="fx", kernels="cuda")
"""


@pytest.fixture
def checkout(project):
    project.test("def test_of_tvm(): assert False", "tests/test_of_tvm.py")
    return Checkout(project, ".", part="")


@pytest.mark.slow
def test_edits_past_the_importer(project, checkout):
    checkout.replace("relax/transform/legalize_ops/unary.py", "(topi.tanh,", "(topi.sinh,")
    checkout.replace("topi/math.py", "te.cosh(", "te.cos(")
    checkout.replace("topi/math.py", "lambda *i: te.exp(x(*i))", "lambda *at: te.exp(x(*at))")
    checkout.replace("relax/frontend/nn/modules.py", "1e-5", "1e-1")
    project.test(TESTS)
    project.run(*AGAINST, "test_a.py", fresh=True).expect(
        "first changed pass: LegalizeOps, in the build for llvm",
        "the lowered IR is identical for 2 cases",
        failed=4,
        passed=1,
        changed=["r.json"],
    )
    checks = checks_in(project)
    assert effects_in(project) == {
        **dict.fromkeys(["test_legalizer", "test_topi", "test_default", "test_pass"], "broken"),
        **dict.fromkeys(["test_refactored", "test_refactored+cuda-kernels"], "none"),
    }
    legalizer = checks["test_legalizer"]
    assert legalizer["first_changed_pass"] == "LegalizeOps"
    assert "T.sinh(" in "".join(line for line in legalizer["diff"] if line[0] == "+")
    assert "changed code that it ran: register_legalize('relax.tanh'" in legalizer["message"]
    assert "converted by" not in legalizer["message"]
    assert (
        "changed code that it ran: cosh.<lambda> (python/tvm/topi/"
        in checks["test_topi"]["message"]
    )
    assert "the signature of LayerNorm.__init__" in checks["test_default"]["message"]


@pytest.mark.slow
def test_a_schedule_that_is_wrong_only_on_a_gpu(project, checkout):
    rule = "s_tir/dlight/gpu/fallback.py"
    checkout.replace(
        rule, "max_threads_per_block],", "max_threads_per_block], disable_predication=True,"
    )
    project.test("def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx')")
    project.run(*AGAINST, "test_a.py", fresh=True).expect(
        "(right -> ExecutionError on emulated-cuda)",
        "changed code that it ran: Fallback.apply (",
        "in the build for cuda",
        failed=1,
        changed=["r.json"],
    )


@pytest.mark.slow
def test_the_bare_command_runs_the_sweep_that_reaches_the_edit_and_caches_the_base(
    project, checkout
):
    translator = "relax/frontend/torch/fx_translator.py"
    checkout.replace(translator, "def _sqrt(self, node: fx.Node) -> relax.Var:\n", "def _sqrt(self, node: fx.Node) -> relax.Var:\n        return self._unary_op(relax.op.exp)(node)\n")  # fmt: skip
    chosen = "-k", "((sqrt and not rsqrt) or acosh or test_of_tvm) and not variants"

    def run():
        project.run(*AGAINST, *chosen, fresh=True).expect(
            "tvmir: the base is main (",
            "tvmir: sweeps: opinfo-fx, opinfo-variants.",
            f"tvmir: differs: python/tvm/{translator}",
            "broken: sweep-opinfo-fx::sqrt (right -> NumericsError)",
            "torch.sqrt(x: f32[20, 20])",
            "not run again, as they reach no changed code",
            failed=1,
            passed=1,
            changed=["r.json"],
        )
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*.gz")}

    cache = project.path / ".pytest_cache/d/tvmir-against"
    first = run()
    damaged = max(first, key=first.get)
    damaged.write_bytes(damaged.read_bytes()[:-20])
    assert [path for path, time in run().items() if time != first[path]] == [damaged]


def test_the_base_is_the_merge_base(project, checkout):
    checkout.git("branch", "topic")
    checkout.replace("topi/math.py", "te.cosh(", "te.cos(")
    checkout.commit()
    checkout.git("checkout", "-q", "topic")
    run = project.run("--tvm-against=main...HEAD").expect(
        "the merge base of main (", "nothing changed: the base and the change are the same files"
    )
    assert run.ret == pytest.ExitCode.OK
