"""A sweep under --tvm-against, for an edit to one converter, against the whole sweep.

usage: against.py onnx|opinfo [PYTEST_ARGUMENT...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tvm
from measuring import finish, report, run_pytest

EDITS = {
    "onnx": (
        "onnx/onnx_frontend.py",
        "relax.op.tanh(inputs[0])",
        "-relax.op.tanh(-inputs[0])",
        0.3,
    ),
    "opinfo": (
        "torch/exported_program_translator.py",
        "self._unary_op(relax.op.tanh)",
        "self._unary_op(lambda x: -relax.op.tanh(-x))",
        0.5,
    ),
}

suite, *arguments = sys.argv[1:]
name, old, new, target = EDITS[suite]
with tempfile.TemporaryDirectory() as folder:
    frontend = Path(folder, "python/tvm/relax/frontend")
    shutil.copytree(
        Path(tvm.__file__).parent / "relax/frontend",
        frontend,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    source = (frontend / name).read_text()
    assert old in source
    (frontend / name).write_text(source.replace(old, new))
    sweep = [f"--tvm-sweep={suite}", "--tvm-overlay=.", "-n", "2", *arguments]
    against = run_pytest(folder, *sweep, "--tvm-against=HEAD")
    whole = run_pytest(folder, *sweep, "--snapshot-update")
for run in (against, whole):
    print(run.output.partition("- tvmir -")[2].partition("\n")[2], f"{run.seconds:.0f} s")
report("--tvm-against / the whole sweep", against.seconds / whole.seconds, target)
finish()
