"""What isolation adds to a check, over the small models.

Each mode has a process of its own: a fork slows its parent's next check, and a build in the
parent would warm it for later children. They take turns, so that a busy machine slows all alike.
Two processes doing the same can differ by 10 ms a check, so each round starts new ones.

usage: isolation.py [ROUNDS]
"""

import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from measuring import finish, report, seconds
from small_models import MODELS

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.evaluate import evaluate
from pytest_tvmir.frontends.torch.export import TorchExport

MODES = ("none", "run", "all")


def milliseconds(mode, index):
    _, model, x = MODELS[index]

    def check():
        outcome = evaluate(Case(model, (x,), frontends=[TorchExport]), Settings(isolate=mode))
        assert outcome.status.matched, outcome.failures

    return 1000 * seconds(check)


def one_round():
    """For each mode, the time of each check."""
    times = {mode: [] for mode in MODES}
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {mode: stack.enter_context(ProcessPoolExecutor(1, spawn)) for mode in MODES}
        for mode, worker in workers.items():  # The first check loads most of torch.
            worker.submit(milliseconds, mode, 0).result()
        for index in range(len(MODELS)):
            for mode, worker in workers.items():
                times[mode].append(worker.submit(milliseconds, mode, index).result())
    return times


def main(count):
    rounds = [one_round() for _ in range(count)]
    plain = [time for times in rounds for time in times["none"]]
    report("the median check with no isolation", statistics.median(plain), unit=" ms")
    for mode in MODES[1:]:
        by_round = [[a - b for a, b in zip(t[mode], t["none"], strict=True)] for t in rounds]
        added = [time for times in by_round for time in times]
        report(f"added by --tvm-isolate={mode}, median", statistics.median(added), unit=" ms")
        print("  by round:", *(round(statistics.median(times)) for times in by_round))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
    finish()
