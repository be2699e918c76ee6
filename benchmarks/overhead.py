"""What the plugin adds to pytest's start, and what isolation adds to a check."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from measuring import finish, interleaved, report

from pytest_tvmir.pipeline.evaluate import evaluate
from pytest_tvmir.records import Case, Settings


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_plain(): assert 1 + 1 == 2")

        def pytest(*arguments):
            command = [sys.executable, "-m", "pytest", "-p", "no:randomly", *arguments]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        times = interleaved(31, on=pytest, off=lambda: pytest("-p", "no:tvmir"))
    report("added to pytest's start", 1000 * (times["on"] - times["off"]), 50, " ms")


def isolation():
    case = Case(lambda x: torch.relu(x) + 1, (torch.ones(3, 4),))
    works = {
        mode: functools.partial(evaluate, case, Settings(isolate=mode))
        for mode in ("none", "run", "all")
    }
    times = interleaved(41, **works)
    report("a check with no isolation", 1000 * times["none"], unit=" ms")
    report("added by --tvm-isolate=run", 1000 * (times["run"] - times["none"]), 50, " ms")
    report("added by --tvm-isolate=all", 1000 * (times["all"] - times["none"]), unit=" ms")


start_up()
isolation()
finish()
