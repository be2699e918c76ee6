"""The one loop that tries candidate inputs on the oracle.

The candidates come from three sources. generated.py makes them from the program,
constant_outputs.py tries to vary an output that is constant, and probes.py takes edge values.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.core.samples import Sample


def accepted(
    candidates: Iterable[Sample], oracle: Oracle, at_once: int | None = 1, on_budget: bool = False
) -> Iterator[tuple[Sample, Outputs]]:
    """Yield the candidates that the oracle takes, each with its expected outputs.

    A compiled oracle is built for each call, so it is asked about `at_once` candidates at a time.
    """
    remaining = iter(candidates)
    while batch := list(itertools.islice(remaining, at_once)):
        for sample, outputs in zip(batch, oracle.try_outputs(batch, on_budget), strict=True):
            if outputs is not None:
                yield sample, outputs
