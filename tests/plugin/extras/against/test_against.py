"""--tvm-against on edits to the real frontends."""

import json
import os
import signal
import time

import pytest
from checkouts import Checkout, checks_in, effects_in
from projects import release_folder

TORCH = "relax/frontend/torch/base_fx_graph_translator.py"
ONNX = "relax/frontend/onnx/onnx_frontend.py"
AGAINST = "--tvm-overlay=src", "--tvm-against=HEAD"
EDIT = """
_unary = BaseFXGraphImporter._unary_op
def _edited(self, op):
    if op is None:
        op = relax.op.abs
    if op is relax.op.sin:
        return _unary(self, relax.op.cos)
    if op is relax.op.tan:
        return lambda node: 1 / 0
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
def test_refused(): from_fx(torch.fx.symbolic_trace(lambda x: torch.tan(x)), [((4,), "float32")])
def test_own_error(tvmir): assert False
"""


@pytest.fixture
def checkout(project):
    project.write("pytest.ini", "[pytest]\nnorecursedirs = src")
    project.test(TESTS)
    return Checkout(project, "src")


def test_each_check_gets_its_effect_and_only_broken_fails(project, checkout):
    checkout.append(TORCH, EDIT)
    checkout.replace("relax/frontend/nn/op.py", "_op.nn.silu(", "_op.nn.relu(")
    project.write("snapshots/test_a/test_none.txt", "<<<<<<< never read\n")
    reports = "--tvm-report=r.json", "--tvm-report=r.md"
    run = project.run(*AGAINST, "--tvm-audit", *reports, fresh=True).expect(
        "1 fixed, 4 broken, 2 still wrong, 2 changed, 4 with no effect; 7 of 8 edits ran",
        "found broken: test_a.py::test_broken (right -> NumericsError)",
        "broken: test_a.py::test_broken (right -> NumericsError)",
        "first wrong op: aten.sin",
        "failed outside a check: test_a.py::test_own_error\n",
        "changed code that it ran: silu (python/tvm/relax/frontend/nn/op.py:",
        "still wrong: test_a.py::test_still_wrong (NumericsError): 3 of 4 values differ",
        "reached by no case: _never_called (python/tvm/relax/frontend/torch/",
        "no case ran its new line: _edited (",
        passed=6,
        failed=5,
        changed=["r.json", "r.md"],  # Nor anything under .git.
    )
    assert run.output.count("reached by no case") == 1
    assert effects_in(project) == {
        **dict.fromkeys(["test_broken", "test_nn"], "broken"),
        **dict.fromkeys(["test_audited+import1", "test_refused+import1"], "broken"),
        **dict.fromkeys(["test_changed[2]", "test_changed[3]"], "changed"),
        **dict.fromkeys(
            ["test_broken+later", "test_none", "test_still_wrong", "test_raises"], "none"
        ),
        "test_fixed": "fixed",
    }
    markdown = project.read("r.md")
    assert markdown.startswith("**1 fixed, 4 broken")
    assert "`test_a.py::test_fixed`: NumericsError -> right" in markdown
    assert markdown.count("R.maximum(") == 1
    assert markdown.index("### Broken") < markdown.index("### Fixed") < markdown.index("_never")
    witness = project.read(checks_in(project)["test_broken"]["witness"])
    assert "def test_broken_matches_reference(" in witness
    assert "def test_fixed_matches_reference(" in witness
    assert witness.count("import torch") == 1


@pytest.mark.slow
def test_nothing_is_left_out_in_silence(project, checkout):
    checkout.replace(ONNX, '"Sinh": Sinh', '"Sinh": Cosh')
    checkout.replace(ONNX, "numpy_op = _np.subtract", "numpy_op = _np.add")
    project.write("src/src/relax/op/op.cc", "int edited;\n")
    project.write("src/python/tvm/relax/frontend/stray.py", "def broken(:\n")
    project.write("src/python/tvm/relax/frontend/unused.py", "x = 1\n")
    reports = [f"r.{suffix}" for suffix in ("json", "md", "html")]
    flags = (f"--tvm-report={name}" for name in reports)
    run = project.run(*AGAINST, "-k", "test_none", *flags, fresh=True).expect(
        "3 files not compared",
        "reached by no case: 'Sinh': Cosh (",
        "reached by no case: Sub.numpy_op = _np.add (",
        "not compared: src/relax/op/op.cc: both sides run on the same libraries",
        "stray.py: it is not valid Python",
        "unused.py: no case loaded it",
        passed=1,
        changed=reports,
    )
    assert run.ret == pytest.ExitCode.TESTS_FAILED
    assert len(json.loads(project.read("r.json"))["not_compared"]) == 3
    assert all("src/relax/op/op.cc" in project.read(name) for name in reports)


@pytest.mark.slow
def test_a_sweep_under_xdist_with_an_importer_that_crashes(project, checkout):
    checkout.append(ONNX, "\nimport os\nAbs.get_converter = lambda *_: os.abort()\n")
    chosen = "sweep and (abs or acosh_example)"
    project.run(
        *AGAINST, "--tvm-sweep=onnx", "-k", chosen, "-n", "1", "--tvm-report=r.json"
    ).expect("SIGABRT", "Abs(x: f32[3, 4, 5]), opset", passed=1, failed=1, changed=["r.json"])
    assert effects_in(project) == {"abs": "broken", "acosh_example": "none"}


@pytest.mark.slow
def test_a_new_converter_that_is_half_right(project, checkout):
    checkout.replace(ONNX, '"Sinh": Sinh,', '"Sinh": Sinh, "Det": Det, "Tan": Sinh,')
    checkout.replace(ONNX, '"Tan": Tan,', "")
    checkout.replace(ONNX, "class Sinh(", "class Det(OnnxOpConverter):\n    @classmethod\n    def _impl_v1(cls, bb, inputs, attr, params):\n        return relax.op.sum(inputs[0])\n\n\nclass Sinh(")  # fmt: skip
    project.test("""
        from onnx.parser import parse_model
        @pytest.mark.parametrize(("op", "shape"), [("Det", ""), ("Tan", "[2, 2]")], ids=["det", "tan"])
        def test_a(tvmir, op, shape):
            tvmir.check(parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g (float[2, 2] x) => (float{shape} y) {{ y = {op}(x) }}'))
    """)
    run = project.run(*AGAINST, fresh=True).expect(
        "broken: test_a.py::test_a[det] (unsupported -> NumericsError)",
        "The base refuses this model",
        "witness: ",
        failed=2,
    )
    assert run.output.count("changed code that it ran: class Det") == 1


@pytest.mark.slow
def test_two_releases_as_folders(project):
    project.test("""
        def test_split(tvmir): tvmir.check(lambda x: x.split(6), torch.arange(10.0), frontend="fx")
        def test_neg(tvmir): tvmir.check(torch.neg, x, frontend="fx")
    """)
    folder = f"--tvm-against={release_folder('0.26')}"
    run = project.run(folder, "--tvm-report=r.json", release="0.27")
    unknown = "not known which changes in the libraries these cases reached"
    run.expect("(0.26.0)", "their libraries differ", unknown, passed=2, changed=["r.json"])
    split, neg = map(checks_in(project).get, ("test_split", "test_neg"))
    assert (split["effect"], split["before"], split["after"]) == ("fixed", "NumericsError", "right")
    assert (neg["effect"] in ("none", "changed"), run.ret) == (True, pytest.ExitCode.OK)


@pytest.mark.slow
def test_a_killed_run_leaves_no_folder(project, checkout, tmp_path_factory):
    checkout.append(TORCH, EDIT)
    scratch = tmp_path_factory.mktemp("scratch")
    process = project.start(*AGAINST, env={"TMPDIR": str(scratch)})

    def comes_true(condition):
        deadline = time.monotonic() + 120
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.1)
        return condition()

    with process:
        assert comes_true(lambda: any(scratch.glob("tvmir-base-*/python")))
        os.kill(process.pid, signal.SIGKILL)
    assert comes_true(lambda: not any(scratch.glob("tvmir-base-*")))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tvm-against=HEAD"], "run pytest in a TVM checkout, or name one with --tvm-overlay"),
        (["--tvm-overlay=src", "--tvm-against=--output=x"], "has no revision '--output=x'"),
        (["--tvm-overlay=src", "--tvm-against=HEAD...main"], "always the working tree"),
        (["--tvm-overlay=plain", "--tvm-against=HEAD"], "is no git checkout"),
        ([*AGAINST, "--snapshot-update"], "it uses no snapshots"),
    ],
)
def test_misuse_is_an_error_before_any_test(project, checkout, arguments, cause):
    project.write("plain/python/tvm/relax/frontend/__init__.py", "")
    assert project.run(*arguments).expect(cause).ret == pytest.ExitCode.USAGE_ERROR


def test_a_base_that_does_not_fit(project, checkout):
    checkout.append(TORCH, "\nfrom tvm.relax import NewThing\n")
    checkout.commit()
    checkout.replace(TORCH, "from tvm.relax import NewThing", "")
    run = project.run(*AGAINST).expect(
        "the base, HEAD (", "does not fit the installed TVM", "NewThing", "install the release"
    )
    assert run.ret == pytest.ExitCode.USAGE_ERROR
