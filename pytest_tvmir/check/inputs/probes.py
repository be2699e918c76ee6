"""For --tvm-probe: run a loaded module on many more inputs, and shrink one that it gets wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_tvmir.check.inputs.further import WORK
from pytest_tvmir.check.inputs.kinds import other_values
from pytest_tvmir.check.inputs.slots import Changes, Slots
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
# Each probe, and each step of shrinking, is one run of the oracle and one of TVM.
_MOST_PROBES = 200
_MOST_SHRINKS = 120


@dataclass(frozen=True)
class _Probe:
    """One try. It holds arrays and not a Sample, whose other inputs may not be picklable."""

    arrays: list[Array]
    expected: Outputs
    actual: Outputs = field(default_factory=list)
    failure: Failure | None = None
    """None while TVM is running it."""


class Prober:
    """The search on one target."""

    def __init__(self, slots: Slots, judge: Judge, target: Target, supervisor: Supervisor) -> None:
        self._slots = slots
        self._inputs = slots.inputs
        self._judge = judge
        self._target = target
        self._is_nonfinite = supervisor.settings.probe == "nonfinite"
        self._latest: Checkpoint[_Probe | None] = supervisor.checkpoint(None)

    def search(self, run: Run) -> None:
        """Look for a wrong result. Call this in the process that has loaded the module."""
        affordable = WORK // self._slots.dictionary.work(self._slots.arguments)
        for sample in itertools.islice(self._samples(), min(_MOST_PROBES, affordable + 1)):
            if found := self._try(run, values.arrays_in(sample)):
                self._latest.set(self._shrunk(run, found))
                return

    def counterexample(self, error: Failure | None) -> Counterexample | None:
        """Return what `search` found. `error` is what ended it, if TVM raised or crashed."""
        probe = self._latest.value
        if probe is None:
            return None
        failure = probe.failure or error
        if failure is None:
            return None
        failure = replace(failure, sample=PROBE)
        sample = values.with_arrays(self._inputs.samples[FIRST], probe.arrays)
        tolerance = self._inputs.oracle.tolerance
        return Counterexample(failure, sample, probe.actual, probe.expected, tolerance)

    def _samples(self) -> Iterator[Sample]:
        slots = self._slots
        if self._is_nonfinite:
            yield from self._empty()
            yield from map(slots.sample, self._extremes())
        for seed in range(1, _ROUNDS + 1):
            for changes in other_values(slots, seed):
                # Each input changes alone, which the further inputs do not try.
                for place, array in changes.items():
                    yield slots.sample({place: array})
            for place, slot in enumerate(slots):
                if slot.may_change and slots.oracle.checks_its_inputs:
                    yield slots.sample({place: np.zeros_like(slot.first)})

    def _empty(self) -> Iterator[Sample]:
        """Set all symbolic sizes to zero, and then one at a time."""
        resizer = self._slots.resizer
        for lengths in [dict.fromkeys(resizer.first, 0), *({each: 0} for each in resizer.first)]:
            if not (lengths and np.isfinite(resizer.elements(lengths))):
                continue
            if sample := self._slots.resized_sample(resizer.arguments(lengths)):
                yield sample

    def _extremes(self) -> Iterator[Changes]:
        """Put one extreme value into one input."""
        import ml_dtypes

        for place, slot in enumerate(self._slots):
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
        """Run some inputs, and return them as a probe if they are valid and TVM is wrong."""
        sorts = self._slots.dictionary.uses.sorts
        if sorts and any(has_ties(array) for array in arrays if is_inexact(array.dtype)):
            return None
        sample = values.with_arrays(self._inputs.samples[FIRST], arrays)
        (expected,) = self._inputs.answers([sample])
        if expected is None or not self._inputs.frontend.was_captured_for(sample, expected):
            return None
        self._latest.set(_Probe(arrays, expected))
        actual = run(PROBE, self._inputs.frontend.arguments(sample))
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
