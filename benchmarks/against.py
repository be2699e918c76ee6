"""The first and a later run of --tvm-against, for a one-line edit, against one plain sweep.

usage: against.py onnx|opinfo [PYTEST_ARGUMENT...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tvm
from measuring import finish, report, run_pytest

# Each edit is a file, a text and its replacement. None of them makes a result wrong.
CONVERTERS = {
    "onnx": (
        "relax/frontend/onnx/onnx_frontend.py",
        "relax.op.tanh(inputs[0])",
        "-relax.op.tanh(-inputs[0])",
    ),
    "opinfo": (
        "relax/frontend/torch/base_fx_graph_translator.py",
        "relax.op.nn.softmax(x, dim)",
        "relax.op.nn.softmax(x + relax.const(0, x.ty.dtype), dim)",
    ),
}
LEGALIZER = (
    "relax/transform/legalize_ops/nn.py",
    "bb.call_te(topi.nn.softmax, call.args[0], call.attrs.axis)",
    "bb.call_te(topi.nn.softmax, call.args[0], axis=call.attrs.axis)",
)
NOT_PYTHON = ("__pycache__", "_version.py", "3rdparty", "include", "lib", "lib64", "src", "web")

suite, *arguments = sys.argv[1:]
sweep = [f"--tvm-sweep={suite}", "-n", "2", *arguments]
with tempfile.TemporaryDirectory() as folder:
    package = Path(folder, "python/tvm")
    shutil.copytree(Path(tvm.__file__).parent, package, ignore=shutil.ignore_patterns(*NOT_PYTHON))
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    plain = run_pytest(folder, *sweep, "--snapshot-update").seconds
    report("a plain sweep", plain, unit=" s")
    for kind, (name, old, new) in {"converter": CONVERTERS[suite], "legalizer": LEGALIZER}.items():
        source = (package / name).read_text()
        assert old in source
        (package / name).write_text(source.replace(old, new, 1))
        for which, target in (("first", 1.2), ("later", 0.1)):
            run = run_pytest(folder, *sweep, "--tvm-against=HEAD")
            report(f"a {kind}, the {which} run / a plain sweep", run.seconds / plain, target)
        print(run.output.partition("- tvmir -")[2].partition("\n")[2])
        (package / name).write_text(source)
finish()
