"""What the benchmarks share. Each figure is a ratio or difference within one run."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

warnings.simplefilter("ignore")
_missed = []


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(repeats, **works):
    """The median time of each, taking turns so that a busy machine slows all alike."""
    times = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            times[name].append(seconds(work))
    return {name: statistics.median(values) for name, values in times.items()}


@dataclass(frozen=True)
class Process:
    seconds: float
    megabytes: float
    """The peak of the largest single process. A fork shares most of its parent's."""
    output: str


def run_pytest(folder, *arguments, env=None, may_fail=False):
    """A whole pytest process, which must pass. It can import the modules of this folder."""
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
        **(env or {}),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", *arguments]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        taken, process.returncode = time.perf_counter() - start, status
        log.seek(0)
        output = log.read()
    if status and not may_fail:
        sys.exit(output)
    return Process(taken, usage.ru_maxrss / 1024, output)


def report(label, value, at_most=None, unit=""):
    verdict = ""
    if at_most is not None:
        verdict = f"  (target {at_most:g}{unit}: {'met' if value <= at_most else 'MISSED'})"
        _missed.extend([label] if value > at_most else [])
    print(f"{label}: {value:.3g}{unit}{verdict}", flush=True)


def finish():
    sys.exit(1 if _missed else 0)
