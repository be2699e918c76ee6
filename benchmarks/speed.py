"""Whole pytest processes side by side: plain TVM calls against the plugin.

usage: speed.py [REPEATS] [--scale]    --scale adds the run with ten times the tests.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from measuring import finish, report, run_pytest

HEAD = """
import os, pytest
from small_models import MODELS
MODELS = (MODELS * int(os.environ.get("TIMES", 1)))[: int(os.environ.get("MOST", 10**6))]
@pytest.mark.parametrize(("model", "x"), [m[1:] for m in MODELS], ids=map(str, range(len(MODELS))))
"""
BODIES = {
    "plain": "def test(model, x):\n import plain_tvm\n plain_tvm.check(model, x)",
    "structural": "def test(model, x):\n import plain_tvm, tvm\n m = plain_tvm.imported(model, x)\n"
    " tvm.ir.assert_structural_equal(m, m.clone())",
    "plugin": "def test(tvmir, model, x):\n tvmir.check(model, x)",
}
STAGES = """
import collections, time, pytest
from pytest_tvmir.check import harness
from pytest_tvmir.check.references import Function
from pytest_tvmir.check import subjects
from pytest_tvmir.frontends.torch.export import TorchExport
from pytest_tvmir.snapshot.fixture import SnapshotCheck
spent, calls = collections.Counter(), collections.Counter()
def timed(stage, owner, name):
    function = getattr(owner, name)
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        calls[stage] += 1
        spent[stage] += (time.perf_counter() - start) * (calls[stage] > 1)
        return result
    setattr(owner, name, wrapper)
timed("export", TorchExport, "capture")
timed("reference", Function, "outputs")
timed("decompose and import", TorchExport, "convert")
timed("print", subjects, "normal_form")
timed("fork, build and run", harness, "execute")
timed("snapshot", SnapshotCheck, "act_on")
def pytest_terminal_summary():
    for stage in spent:
        print(f"stage {stage}: {1000 * spent[stage] / (calls[stage] - 1):.1f} ms a check")
"""
RUNS = {
    "A, plain calls": (["test_plain.py", "-p", "no:tvmir"], {}),
    "B, structural equality": (["test_structural.py", "-p", "no:tvmir"], {}),
    "default": (["test_plugin.py"], {}),
    "changed": (["test_plugin.py", "--tvm-run=changed"], {}),
    "probes": (["test_plugin.py", "--tvm-probe=edges"], {}),
    "two workers": (["test_plugin.py", "-n", "2"], {}),
    "A, one test": (["test_plain.py", "-p", "no:tvmir"], {"MOST": "1"}),
    "one test": (["test_plugin.py"], {"MOST": "1"}),
}
RATIOS = [
    ("B, structural equality", "A, plain calls", None),
    ("default", "A, plain calls", 0.70),
    ("changed", "A, plain calls", 0.33),
    ("probes", "default", 1.5),
    ("two workers", "default", None),
    ("one test", "A, one test", 1.1),
]


def main(folder, repeats, scale):
    for name, body in BODIES.items():
        (folder / f"test_{name}.py").write_text(HEAD + body)
    (folder / "stages.py").write_text(STAGES)
    blessing = run_pytest(folder, "test_plugin.py", "--snapshot-update", "-p", "stages")
    print(
        *(
            line
            for line in blessing.output.splitlines()
            if line.startswith("stage") or " passed" in line
        ),
        sep="\n",
    )

    results = {name: [] for name in RUNS}
    for _ in range(repeats):
        for name, (arguments, env) in RUNS.items():
            results[name].append(run_pytest(folder, *arguments, env=env))
    seconds = {name: statistics.median(r.seconds for r in runs) for name, runs in results.items()}
    memory = {name: max(r.megabytes for r in runs) for name, runs in results.items()}
    for name, runs in results.items():
        spread = f"{min(r.seconds for r in runs):.1f} to {max(r.seconds for r in runs):.1f}"
        print(f"{name}: {seconds[name]:.1f} s ({spread}), peak {memory[name]:.0f} MB")
    for name, other, target in RATIOS:
        report(f"{name} / {other}", seconds[name] / seconds[other], target)
    if scale:
        large = run_pytest(folder, "test_plugin.py", "--snapshot-update", env={"TIMES": "10"})
        report("ten times the tests, time", large.seconds / seconds["default"], 10.5)
        report("ten times the tests, memory", large.megabytes / memory["default"], 1.2)


with tempfile.TemporaryDirectory() as temporary:
    count = int(next((word for word in sys.argv[1:] if word.isdecimal()), 3))
    main(Path(temporary), count, "--scale" in sys.argv)
finish()
