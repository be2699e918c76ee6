"""The real frontends in a git checkout, edited as a contributor would."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tvm

FRONTEND = "src/python/tvm/relax/frontend"
TORCH = f"{FRONTEND}/torch/base_fx_graph_translator.py"
AGAINST = "--tvm-overlay=src", "--tvm-against=HEAD"
EDIT = """
_unary = BaseFXGraphImporter._unary_op
def _edited(self, op):
    if op is None:
        op = relax.op.abs
    if op is relax.op.sin:
        return _unary(self, relax.op.cos)
    if op is relax.op.exp:
        return _unary(self, lambda x: relax.op.maximum(op(x), op(x)))
    return _unary(self, op)
def _selu(self, node):
    return self.block_builder.emit(relax.op.nn.selu(self.env[node.args[0]]))
def _never_called():
    return 1
BaseFXGraphImporter._unary_op, BaseFXGraphImporter._elu = _edited, _selu
"""
TESTS = """
import tvm
from tvm.relax.frontend.torch import from_fx
def test_broken(tvmir):
    tvmir.check(torch.sin, x)
    tvmir.check(torch.neg, x, name="later")
@pytest.mark.parametrize("n", [2, 3])
def test_changed(tvmir, n): tvmir.check(torch.exp, x[:n])
@pytest.mark.tvm_known_bug("the scale is ignored")
def test_fixed(tvmir): tvmir.check(torch.nn.functional.selu, x)
def test_none(tvmir): assert tvmir.check(torch.neg, x).outputs[0][1] == -1
def test_still_wrong(tvmir): tvmir.check(lambda x: torch.add(x, x, alpha=3), x)
def test_raises(tvmir):
    with pytest.raises(ConversionError): tvmir.check(torch.erfinv, x)
def test_nn(tvmir): tvmir.check(tvm.relax.frontend.nn.SiLU(), x, reference=torch.nn.SiLU())
def test_audited(): from_fx(torch.fx.symbolic_trace(lambda x: torch.sin(x)), [((4,), "float32")])
"""


@pytest.fixture
def git(project):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *identity, *arguments], cwd=project.path / "src", check=True)

    installed = Path(tvm.__file__).parent / "relax/frontend"
    shutil.copytree(
        installed, project.path / FRONTEND, ignore=shutil.ignore_patterns("__pycache__")
    )
    project.write("pytest.ini", "[pytest]\nnorecursedirs = src")
    project.test(TESTS)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        git(*arguments)
    return git


def effects(project):
    checks = json.loads(project.read("r.json"))["checks"]
    return {
        check["test"].partition("::")[2]: check["effect"]
        for check in checks
        if check["name"] != "later"
    }


def test_each_check_gets_its_effect_and_only_broken_fails(project, git):
    project.write(TORCH, project.read(TORCH) + EDIT)
    op = f"{FRONTEND}/nn/op.py"
    project.write(op, project.read(op).replace("_op.nn.silu(", "_op.nn.relu("))
    project.write("snapshots/test_a/test_none.txt", "<<<<<<< never read\n")
    reports = "--tvm-report=r.json", "--tvm-report=r.md"
    run = project.run(*AGAINST, "--tvm-audit", *reports, fresh=True).expect(
        "1 fixed, 3 broken, 2 changed, 4 with no effect",
        "broken: test_a.py::test_broken (right -> NumericsError)",
        "first wrong op: aten.sin",
        "reached by no case: _never_called (python/tvm/relax/frontend/torch/",
        "no case ran its new line: _edited (",
        passed=6,
        failed=3,
        changed=["r.json", "r.md"],  # Nor anything under .git.
    )
    assert run.output.count("reached by no case") == 1
    assert effects(project) == {
        **dict.fromkeys(["test_broken", "test_audited", "test_nn"], "broken"),
        **dict.fromkeys(["test_changed[2]", "test_changed[3]"], "changed"),
        **dict.fromkeys(["test_none", "test_still_wrong", "test_raises"], "none"),
        "test_fixed": "fixed",
    }
    markdown = project.read("r.md")
    assert "| fixed | `test_a.py::test_fixed` | NumericsError | right |" in markdown
    assert (markdown.count("R.maximum("), markdown.count("in 1 more check")) == (1, 1)


def test_a_sweep_under_xdist_with_an_importer_that_crashes(project, git):
    onnx = f"{FRONTEND}/onnx/onnx_frontend.py"
    crash = "\nimport os\nAbs.get_converter = lambda *_: os.abort()\n"
    project.write(onnx, project.read(onnx) + crash)
    chosen = "sweep and (abs or acosh_example)"
    project.run(
        *AGAINST, "--tvm-sweep=onnx", "-k", chosen, "-n", "1", "--tvm-report=r.json"
    ).expect("SIGABRT", passed=1, failed=1, changed=["r.json"])
    assert effects(project) == {"abs": "broken", "acosh_example": "none"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tvm-against=HEAD"], "it needs --tvm-overlay"),
        (["--tvm-overlay=src", "--tvm-against=--output=x"], "has no revision '--output=x'"),
        (["--tvm-overlay=plain", "--tvm-against=HEAD"], "is no git checkout"),
        ([*AGAINST, "--snapshot-update"], "it uses no snapshots"),
    ],
)
def test_misuse_is_an_error_before_any_test(project, git, arguments, cause):
    project.write("plain/python/tvm/relax/frontend/__init__.py", "")
    assert project.run(*arguments).expect(cause).ret == pytest.ExitCode.USAGE_ERROR


def test_a_base_that_does_not_fit(project, git):
    fitting = project.read(TORCH)
    project.write(TORCH, fitting + "\nfrom tvm.relax import NewThing\n")
    git("commit", "-qam", "too new")
    project.write(TORCH, fitting)
    run = project.run(*AGAINST).expect(
        "the base, HEAD (", "does not fit the installed TVM", "NewThing"
    )
    assert run.ret == pytest.ExitCode.USAGE_ERROR
