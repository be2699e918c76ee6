"""Run a built module on edge inputs, and shrink one that it gets wrong."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.check.execution import Run
from pytest_tvmir.check.probes import edges
from pytest_tvmir.check.probes.edges import Inputs
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.rounding import without_nonfinite, without_rounding
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failed, Mismatch
from pytest_tvmir.core.samples import FIRST, PROBE, Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.orderings import may_order_ties
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.ties import has_ties

_LEAST_SECONDS, _SHARE_OF_THE_CHECK = 1.0, 0.4
_MOST_SHRINKS = 120


@dataclass(frozen=True)
class Finding:
    """Arrays only, so that it can come back from a child."""

    inputs: Inputs
    mismatch: Mismatch | None = None
    actual: Sequence[Any] = ()
    expected: Sequence[Any] = ()


class Prober:
    def __init__(
        self, reference: Reference, program: Program, printed: NormalForm, supervisor: Supervisor
    ) -> None:
        self._reference, self._frontend = reference, reference.frontend
        self._program, self._supervisor = program, supervisor
        self._tolerance = reference.tolerance
        self._nonfinite = supervisor.settings.probe == "nonfinite"
        self._first = reference.samples[FIRST]
        self._given = values.arrays_in(self._first)
        self._constants = edges.usable_constants([*self._frontend.constants(), *printed.numbers])
        self._avoids_ties = may_order_ties(printed.ops)

    def sample(self, inputs: Inputs) -> Sample:
        return values.with_arrays(self._first, inputs)

    def _candidates(self) -> Iterator[Inputs]:
        given, seen = self._given, set[int]()
        least_size = 0 if self._nonfinite else 1
        for inputs in itertools.chain(
            [given],
            edges.edge_sizes(given, self._program, self._constants, least_size),
            edges.edge_values(given, self._constants),
            edges.nonfinite_values(given) if self._nonfinite else (),
        ):
            inputs = [np.asarray(array) for array in inputs]
            key = hash(tuple((array.shape, array.tobytes()) for array in inputs))
            if seen and key not in seen:
                yield inputs
            seen.add(key)

    def search(self, run: Run) -> Finding | None:
        """`supervisor.kept` is always the input being run, in case that kills the process."""
        budget = max(_LEAST_SECONDS, _SHARE_OF_THE_CHECK * self._supervisor.elapsed)
        deadline = time.monotonic() + budget
        for inputs in self._candidates():
            if finding := self._try(run, inputs):
                return self._shrunk(run, finding)
            if time.monotonic() > deadline:
                self._supervisor.note("some slow models ran out of time for all their probes")
                break
        self._supervisor.keep(None)
        return None

    def _nearby(self, samples: Sequence[Sample]) -> list[list[Any] | None]:
        self._supervisor.keep(None)
        return self._reference.nearby(samples)

    def _try(self, run: Run, inputs: Inputs) -> Finding | None:
        if self._avoids_ties and any(has_ties(a) for a in inputs if is_inexact(a.dtype)):
            return None
        sample = self.sample(inputs)
        if (expected := self._nearby([sample])[0]) is None:
            return None
        self._supervisor.keep(Finding(inputs, expected=expected))
        try:
            actual = run(PROBE, self._frontend.arguments(sample))
        except (Failed, CheckError):
            if self._frontend.was_captured_for(sample, expected):
                raise
            return None
        if not self._nonfinite:
            actual = without_nonfinite(actual, expected, expected)
        if not comparison.compare(actual, expected, self._tolerance):
            return None
        actual = without_rounding(actual, expected, sample, self._nearby)
        mismatch = comparison.compare(actual, expected, self._tolerance)
        if mismatch is None or not self._frontend.was_captured_for(sample, expected):
            return None
        return Finding(inputs, mismatch, actual, expected)

    def _shrunk(self, run: Run, finding: Finding) -> Finding:
        """Zero ever smaller runs of elements for as long as the result stays wrong."""
        trials = itertools.count()
        for index in range(len(finding.inputs)):
            width = finding.inputs[index].size
            while width:
                for start in range(0, finding.inputs[index].size, width):
                    array = finding.inputs[index].copy()
                    if not array.ravel()[start : start + width].any():
                        continue
                    if next(trials) >= _MOST_SHRINKS:
                        return finding
                    array.flat[start : start + width] = 0
                    inputs = [array if i == index else a for i, a in enumerate(finding.inputs)]
                    finding = self._try(run, inputs) or finding
                width //= 2
        return finding
