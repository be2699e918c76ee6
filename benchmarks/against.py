"""The first and a later run of the bare --tvm-against for a one-line edit, against a plain sweep.

usage: against.py [PYTEST_ARGUMENT...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tvm
from measuring import finish, report, run_pytest

# Each edit has a file, a text and its replacement, the sweeps that reach it, and the two targets.
# None of them makes a result wrong.
EDITS = {
    "an ONNX converter": (
        "relax/frontend/onnx/onnx_frontend.py",
        "relax.op.tanh(inputs[0])",
        "-relax.op.tanh(-inputs[0])",
        ["onnx"],
        (0.3, 0.05),
    ),
    "a torch converter": (
        "relax/frontend/torch/exported_program_translator.py",
        '"cosh.default": self._unary_op(relax.op.cosh)',
        '"cosh.default": self._unary_op(lambda x: relax.op.cosh(relax.op.abs(x)))',
        ["opinfo"],
        (0.3, 0.05),
    ),
    "a legalizer": (
        "relax/transform/legalize_ops/nn.py",
        "bb.call_te(topi.nn.softmax, call.args[0], call.attrs.axis)",
        "bb.call_te(topi.nn.softmax, call.args[0], axis=call.attrs.axis)",
        ["onnx", "opinfo"],
        (0.6, 0.1),
    ),
}
NOT_PYTHON = ("__pycache__", "_version.py", "3rdparty", "include", "lib", "lib64", "src", "web")

arguments = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    package = Path(folder, "python/tvm")
    shutil.copytree(Path(tvm.__file__).parent, package, ignore=shutil.ignore_patterns(*NOT_PYTHON))
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    seconds = {}
    for kind, (name, old, new, _, _) in EDITS.items():
        source = (package / name).read_text()
        assert old in source
        (package / name).write_text(source.replace(old, new, 1))
        for which, flags in (("first", ["--cache-clear"]), ("later", [])):
            run = run_pytest(folder, "--tvm-against=HEAD", *flags, *arguments)
            seconds[kind, which] = run.seconds
            report(f"{kind}, the {which} run", run.seconds, unit=" s")
        print(run.output.partition("- tvmir -")[2].partition("\n")[2], flush=True)
        (package / name).write_text(source)
    for sweep in ("onnx", "opinfo"):
        flags = f"--tvm-sweep={sweep}", "--snapshot-update"
        seconds[sweep] = run_pytest(folder, *flags, *arguments).seconds
        report(f"a plain {sweep} sweep", seconds[sweep], unit=" s")
for kind, (*_, sweeps, targets) in EDITS.items():
    for which, target in zip(("first", "later"), targets, strict=True):
        share = seconds[kind, which] / sum(seconds[sweep] for sweep in sweeps)
        report(f"{kind}, the {which} run / the plain sweeps", share, target)
finish()
