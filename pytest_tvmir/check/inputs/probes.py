"""For --tvm-probe: run a loaded module on many more inputs, and shrink one that it gets wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary
from pytest_tvmir.check.inputs.further import WORK, Candidates
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.slots import Changes
from pytest_tvmir.check.judge.judge import Judge
from pytest_tvmir.check.judge.oracle import Counterexample, Outputs
from pytest_tvmir.check.running.execution import Run
from pytest_tvmir.check.running.supervisor import Checkpoint, Supervisor
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.samples import FIRST, PROBE, Sample
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.open_results import has_ties

_ROUNDS = 2  # Each draws the further inputs anew.
_MOST_PROBES = 200
_MOST_SHRINKS = 120


@dataclass(frozen=True)
class _Probe:
    """It holds arrays and not a Sample, since a test's other inputs may not be picklable."""

    arrays: list[Array]
    expected: Outputs
    actual: Outputs = field(default_factory=list)
    failure: Failure | None = None
    """None while TVM is running it."""


class Prober:
    """Probes one target."""

    def __init__(
        self,
        inputs: Inputs,
        candidates: Candidates,
        dictionary: Dictionary,
        judge: Judge,
        target: Target,
        supervisor: Supervisor,
    ) -> None:
        self._inputs, self._frontend, self._first = inputs, inputs.frontend, inputs.samples[FIRST]
        self._candidates, self._dictionary, self._judge = candidates, dictionary, judge
        self._target, self._is_nonfinite = target, supervisor.settings.probe == "nonfinite"
        self._latest: Checkpoint[_Probe | None] = supervisor.checkpoint(None)

    def search(self, run: Run) -> None:
        """Call this in the process that has loaded the module."""
        affordable = WORK // self._dictionary.work(self._candidates.slots.arguments)
        for sample in itertools.islice(self._samples(), min(_MOST_PROBES, affordable + 1)):
            if found := self._try(run, values.arrays_in(sample)):
                self._latest.set(self._shrunk(run, found))
                return

    def counterexample(self, error: Failure | None) -> Counterexample | None:
        """Give what `search` found. `error` is what ended it, if TVM raised or crashed."""
        probe = self._latest.value
        if probe is None or (failure := probe.failure or error) is None:
            return None
        sample, tolerance = (
            values.with_arrays(self._first, probe.arrays),
            self._inputs.oracle.tolerance,
        )
        failure = replace(failure, sample=PROBE)
        return Counterexample(failure, sample, probe.actual, probe.expected, tolerance)

    def _samples(self) -> Iterator[Sample]:
        candidates = self._candidates
        if self._is_nonfinite:
            yield from self._empty()
            yield from map(candidates.slots.sample, self._extremes())
        for seed in range(1, _ROUNDS + 1):
            for changes in filter(None, candidates.values(seed)):
                # Each input changes alone, which the further inputs do not try.
                yield from (
                    candidates.slots.sample({place: array}) for place, array in changes.items()
                )
            for place, slot in enumerate(candidates.slots):
                if slot.may_change and self._inputs.oracle.checks_its_inputs:
                    yield candidates.slots.sample({place: np.zeros_like(slot.first)})

    def _empty(self) -> Iterator[Sample]:
        resizer = self._candidates.slots.resizer
        for lengths in [dict.fromkeys(resizer.first, 0), *({each: 0} for each in resizer.first)]:
            if lengths and np.isfinite(resizer.elements(lengths)):
                yield from filter(
                    None, [self._candidates.slots.resized_sample(resizer.arguments(lengths))]
                )

    def _extremes(self) -> Iterator[Changes]:
        """Put one extreme value into one input."""
        import ml_dtypes

        for place, slot in enumerate(self._candidates.slots):
            first = slot.first
            if not (slot.may_change and first.size) or first.dtype.kind == "b":
                continue
            if is_inexact(first.dtype):
                limits = ml_dtypes.finfo(first.dtype)
                extremes = [np.nan, np.inf, -np.inf, limits.max, limits.min, limits.tiny, -0.0]
            else:
                extremes = [np.iinfo(first.dtype).max, np.iinfo(first.dtype).min]
            for extreme in extremes:
                changed = first.copy()
                changed.flat[first.size // 2] = extreme
                yield {place: changed}

    def _try(self, run: Run, arrays: list[Array]) -> _Probe | None:
        sorts = self._dictionary.uses.sorts
        if sorts and any(has_ties(array) for array in arrays if is_inexact(array.dtype)):
            return None
        sample = values.with_arrays(self._first, arrays)
        (expected,) = self._inputs.answers([sample])
        if expected is None or not self._frontend.was_captured_for(sample, expected):
            return None
        self._latest.set(_Probe(arrays, expected))
        actual = run(PROBE, self._frontend.arguments(sample))
        self._latest.set(None)  # A crash from here on is not due to this input.
        found = self._judge.counterexample(self._target, PROBE, sample, actual, expected)
        return _Probe(arrays, expected, found.actual, found.failure) if found else None

    def _shrunk(self, run: Run, probe: _Probe) -> _Probe:
        """Zero ever smaller runs of elements, for as long as the result stays wrong."""
        attempts = itertools.count()
        for index in range(len(probe.arrays)):
            width = probe.arrays[index].size
            while width:
                for start in range(0, probe.arrays[index].size, width):
                    arrays = [array.copy() for array in probe.arrays]
                    if not arrays[index].ravel()[start : start + width].any():
                        continue
                    if next(attempts) >= _MOST_SHRINKS:
                        return probe
                    arrays[index].flat[start : start + width] = 0
                    probe = self._try(run, arrays) or probe
                width //= 2
        return probe
