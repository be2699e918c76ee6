"""What the plugin adds to pytest's start, and what isolation adds to a check."""

import statistics
import tempfile
from pathlib import Path

import torch
from measuring import finish, interleaved, report, run_pytest, seconds

from pytest_tvmir.pipeline.evaluate import evaluate
from pytest_tvmir.records import Case, Settings


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_plain(): assert 1 + 1 == 2")

        def pytest(*arguments):
            run_pytest(folder, *arguments)

        times = interleaved(31, on=pytest, off=lambda: pytest("-p", "no:tvmir"))
    report("added to pytest's start", 1000 * (times["on"] - times["off"]), 50, " ms")


def isolation():
    case = Case(lambda x: torch.relu(x) + 1, (torch.ones(3, 4),))

    def per_check(mode):
        """Several in a row, since a fork also slows its parent's next check."""
        return statistics.median(
            seconds(lambda: evaluate(case, Settings(isolate=mode))) for _ in range(7)
        )

    rounds = [{mode: per_check(mode) for mode in ("none", "run", "all")} for _ in range(5)]
    times = {mode: statistics.median(r[mode] for r in rounds) for mode in rounds[0]}
    report("a check with no isolation", 1000 * times["none"], unit=" ms")
    report("added by --tvm-isolate=run", 1000 * (times["run"] - times["none"]), 50, " ms")
    report("added by --tvm-isolate=all", 1000 * (times["all"] - times["none"]), unit=" ms")


start_up()
isolation()
finish()
