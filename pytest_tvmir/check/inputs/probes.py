"""For --tvm-probe: run a loaded module on edge values, and shrink an input that it gets wrong."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_tvmir.check.inputs import edges
from pytest_tvmir.check.inputs.edges import Arrays
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.search import accepted
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.judging.judge import Judge
from pytest_tvmir.check.judging.oracle import Outputs
from pytest_tvmir.check.running.execution import Run
from pytest_tvmir.check.running.supervisor import Checkpoint, Supervisor
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failed, Failure
from pytest_tvmir.core.samples import FIRST, PROBE
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.orderings import may_order_ties
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.ties import has_ties

_LEAST_SECONDS, _SHARE_OF_THE_CHECK = 1.0, 0.4
_MOST_SHRINKS = 120


@dataclass(frozen=True)
class _Probe:
    """It holds arrays and not a Sample, since a test's other inputs may not be picklable."""

    arrays: Arrays
    expected: Outputs
    actual: Outputs = field(default_factory=list)
    failure: Failure | None = None
    """None while TVM is running it."""


def can_probe(inputs: Inputs) -> bool:
    """An oracle that rejects no input would let an index out of range through."""
    has_bound_values = any(p.value is not None for p in inputs.frontend.parameters() or ())
    return inputs.oracle.takes_any_inputs and not (inputs.oracle.is_compiled or has_bound_values)


class Prober:
    """Probes one target."""

    def __init__(
        self,
        inputs: Inputs,
        judge: Judge,
        program: Program,
        printed: NormalForm,
        target: Target,
        supervisor: Supervisor,
    ) -> None:
        self._oracle, self._frontend, self._judge = inputs.oracle, inputs.frontend, judge
        self._program, self._target, self._supervisor = program, target, supervisor
        self._first = inputs.samples[FIRST]
        self._constants = edges.usable_constants([*self._frontend.constants(), *printed.numbers])
        self._avoids_ties = may_order_ties(printed.ops)
        self._latest: Checkpoint[_Probe | None] = supervisor.checkpoint(None)

    def search(self, run: Run) -> None:
        """Call this in the process that has loaded the module."""
        budget = max(_LEAST_SECONDS, _SHARE_OF_THE_CHECK * self._supervisor.elapsed_seconds)
        deadline = time.monotonic() + budget
        for arrays in self._candidates():
            if found := self._try(run, arrays):
                self._latest.set(self._shrunk(run, found))
                return
            if time.monotonic() > deadline:
                self._supervisor.note("some slow models ran out of time for all their probes")
                return

    def counterexample(self, error: Failure | None) -> Counterexample | None:
        """Give what `search` found. `error` is what ended it, if TVM raised or crashed."""
        probe = self._latest.value
        if probe is None or (failure := probe.failure or error) is None:
            return None
        sample = values.with_arrays(self._first, probe.arrays)
        failure = replace(failure, sample=PROBE)
        return Counterexample(failure, sample, probe.actual, probe.expected, self._oracle.tolerance)

    def _candidates(self) -> Iterator[Arrays]:
        given, seen = values.arrays_in(self._first), set[int]()
        nonfinite = self._supervisor.settings.probe == "nonfinite"
        for arrays in itertools.chain(
            [given],
            edges.empty_tensors(given, self._program) if nonfinite else (),
            edges.edge_values(given, self._constants),
            edges.nonfinite_values(given) if nonfinite else (),
        ):
            arrays = [np.asarray(array) for array in arrays]
            key = hash(tuple((array.shape, array.tobytes()) for array in arrays))
            if seen and key not in seen:
                yield arrays
            seen.add(key)

    def _try(self, run: Run, arrays: Arrays) -> _Probe | None:
        if self._avoids_ties and any(has_ties(a) for a in arrays if is_inexact(a.dtype)):
            return None
        for sample, expected in accepted([values.with_arrays(self._first, arrays)], self._oracle):
            self._latest.set(_Probe(arrays, expected))
            try:
                actual = run(PROBE, self._frontend.arguments(sample))
            except (Failed, CheckError):
                if self._frontend.was_captured_for(sample, expected):
                    raise
                actual = expected
            self._latest.set(None)  # A crash from here on is not due to this input.
            found = self._judge.counterexample(self._target, PROBE, sample, actual, expected)
            if found and self._frontend.was_captured_for(sample, expected):
                return _Probe(arrays, expected, found.actual, found.failure)
        return None

    def _shrunk(self, run: Run, probe: _Probe) -> _Probe:
        """Zero ever smaller runs of elements, for as long as the result stays wrong."""
        attempts = itertools.count()
        for index in range(len(probe.arrays)):
            width = probe.arrays[index].size
            while width:
                for start in range(0, probe.arrays[index].size, width):
                    array = probe.arrays[index].copy()
                    if not array.ravel()[start : start + width].any():
                        continue
                    if next(attempts) >= _MOST_SHRINKS:
                        return probe
                    array.flat[start : start + width] = 0
                    probe = self._try(run, edges.with_one(probe.arrays, index, array)) or probe
                width //= 2
        return probe
