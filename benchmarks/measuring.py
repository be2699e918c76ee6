"""What the benchmarks share. Each figure is a ratio or difference within one run."""

import statistics
import sys
import time
import warnings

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


def report(label, value, at_most=None, unit=""):
    verdict = ""
    if at_most is not None:
        verdict = f"  (target {at_most:g}{unit}: {'met' if value <= at_most else 'MISSED'})"
        _missed.extend([label] if value > at_most else [])
    print(f"{label}: {value:.3g}{unit}{verdict}", flush=True)


def finish():
    sys.exit(1 if _missed else 0)
