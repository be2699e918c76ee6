"""The time from saving a converter to the verdict under --tvm-watch, against a cold run."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tvm
from measuring import finish, report, run_pytest

TEST = """
import torch
def test_linear(tvmir):
    tvmir.check(tvmir.portable(torch.nn.Linear(4, 3)), tvmir.portable(2, 4))
"""
FRONTENDS = "tvm/relax/frontend"
ROUNDS = 5


def wait_for_the_verdict(process):
    for line in process.stdout:
        if "1 passed" in line:
            return
    sys.exit("the watcher has ended")


with tempfile.TemporaryDirectory() as folder:
    # As on a contributor's machine, Python may keep bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, ".bytecode"))
    shutil.copytree(Path(tvm.__file__).parents[1] / FRONTENDS, Path(folder, "python", FRONTENDS))
    Path(folder, "test_a.py").write_text(TEST)
    converters = Path(folder, "python", FRONTENDS, "torch/base_fx_graph_translator.py")
    arguments = "test_a.py", "--tvm-overlay=."
    run_pytest(folder, *arguments, "--snapshot-update")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "--tvm-watch", *arguments]
    cold, warm = [], []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as watcher:
        wait_for_the_verdict(watcher)
        for number in range(ROUNDS):
            cold.append(run_pytest(folder, *arguments).seconds)
            start = time.perf_counter()
            converters.write_text(converters.read_text() + f"# Edit {number}.\n")
            wait_for_the_verdict(watcher)
            warm.append(time.perf_counter() - start)
        watcher.send_signal(signal.SIGTERM)
report("a cold run", statistics.median(cold), unit=" s")
report("from saving to the verdict", statistics.median(warm), unit=" s")
report("their ratio", statistics.median(warm) / statistics.median(cold), 0.3)
finish()
