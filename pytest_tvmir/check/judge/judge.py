"""Compare TVM's outputs with an oracle's, under each tolerance that applies.

What a call writes is a result too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary
from pytest_tvmir.check.judge import rounding
from pytest_tvmir.check.judge.oracle import Counterexample, Oracle, Outputs
from pytest_tvmir.check.judge.rounding import Precision
from pytest_tvmir.check.judge.trial import Measured, Trial
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Aspect, Blame, Culprit, Failure, Stage, Step
from pytest_tvmir.core.samples import AGAIN, FIRST, Origin, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.comparison import Tolerance, compare, step_of, widened
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.effects import WithEffects, has_the_same_bits, tensors_in, written_inputs
from pytest_tvmir.tensors.open_results import Rounded, is_biased

_DRIFT = 4  # Rounding in 16 bits may add up to this many tolerances, over a whole output.
_NOISE_MARGIN = 256  # TVM sums from left to right, which loses far more than a framework's tree.
_NARROW_NOISE_MARGIN = 8  # The tolerances of 16-bit floats allow for that already.
_WORK_ON_A_COPY = "If only the outputs matter, let the model work on a copy."


class Judge:
    """The judge of all runs of one subject. It remembers what it has measured on the oracle."""

    def __init__(
        self, oracle: Oracle, precision: Precision, dictionary: Dictionary, supervisor: Supervisor
    ) -> None:
        self._oracle = oracle
        self._precision = precision
        self._dictionary = dictionary
        self._supervisor = supervisor
        self._warning: str | None = None
        """Says what a match has relied on, if the test should know."""
        self._noisy: set[SampleId] = set()
        """The samples with a small output that is mostly rounding error."""
        self._measured: Measured = {}
        self._first: Trial | None = None
        self._quantized: dict[SampleId, list[Rounded]] = {}

    def counterexample(
        self, target: Target, key: SampleId, sample: Sample, actual: Outputs, expected: Outputs
    ) -> Counterexample | None:
        """Judge one run. Return None if its outputs, and what it writes to its inputs, match."""
        oracle = self._oracle
        outputs = actual
        failure = Failure.at(Step(Stage.COMPARE, oracle.name, target, key))
        if self._precision.casts_outputs and len(actual) == len(expected):
            outputs = list(map(_in_dtype_of, actual, expected))
        closest = oracle.closest_valid(sample, outputs, expected)
        # Each test below turns this into a real counterexample by saying what is wrong.
        run = Counterexample(failure, sample, outputs, closest, oracle.tolerance)
        if cause := _lost_state(expected):
            return run.but(cause=cause)
        with np.errstate(all="ignore"):
            if found := self._wrong_output(run) or self._bias(run):
                return found
        cause = _wrong_write(oracle, sample, actual, expected, key.is_further)
        return run.but(cause=cause) if cause else None

    def weakness(self, expected: Mapping[SampleId, Outputs], are_made: bool) -> str | None:
        """Say why a match proves little.

        A test that has chosen its inputs should learn that they show little, whatever the further
        ones show. It cannot well choose them to move a quantized output, though.
        """
        oracle = self._oracle
        first = None
        counts_further = are_made or any(map(step_of, expected[FIRST]))
        for key, outputs in expected.items():
            if key == AGAIN or (key.is_further and not counts_further):
                continue
            at_own_scale = oracle.takes_any_inputs and key not in self._noisy
            found = comparison.weakness(oracle.own_outputs(outputs), oracle.tolerance, at_own_scale)
            if found is None:
                return self._warning
            first = first or found
        return self._warning or first

    def _wrong_output(self, run: Counterexample) -> Counterexample | None:
        """Compare the number, shapes and dtypes of the outputs, and then their values."""
        actual, expected, tolerance = run.actual, run.expected, run.tolerance
        if len(actual) != len(expected) or comparison.differ_in_type(actual, expected):
            mismatch = compare(actual, expected, tolerance)
            return run.but(mismatch=mismatch) if mismatch else None
        narrowed_to = self._precision.narrowed_to
        trial = Trial(
            run, self._oracle, narrowed_to, self._dictionary, self._supervisor, self._measured
        )
        if narrowed_to is not None:
            return self._in_a_narrower_float(trial, narrowed_to)
        if run.failure.sample == FIRST:
            self._first = trial
        found = self._beyond_the_tolerance(trial) or self._within_the_tolerance(trial)
        # TVM need not be more precise in float64 than the reference itself is.
        if found and tolerance == Tolerance() and self._first and self._first.has_a_float32_part:
            of_float32 = Tolerance(*tolerance.for_dtype(np.dtype("float32")))
            trial.run = replace(run, tolerance=of_float32)
            return self._beyond_the_tolerance(trial)
        return found

    def _beyond_the_tolerance(self, trial: Trial) -> Counterexample | None:
        """Look for elements that exceed the tolerance, and that no rule explains."""
        run = trial.run
        framework = self._oracle.frontend.framework
        left = [trial.unexplained(place, run.tolerance) for place in range(len(run.actual))]
        if trial.sides_with_the_other and trial.second_opinion:
            name = trial.second_opinion.name
            self._warning = (
                f"{framework} and {name} disagree, and TVM matches {name}; "
                "pass reference= to say which is right"
            )
        if all(output is None for output in left):
            return None
        pairs = zip(left, run.expected, strict=True)
        actual = [wanted if got is None else got for got, wanted in pairs]
        mismatch = compare(actual, run.expected, run.tolerance)
        found = replace(run.but(mismatch=mismatch), actual=actual)
        opinion = trial.second_opinion
        if opinion and compare(run.actual, opinion.outputs, run.tolerance):
            names = f"{framework} and {opinion.name}"
            return found.but(caveat=f"{names} disagree on this input, and TVM matches neither.")
        return self._unless_drift(found, trial) if self._oracle.is_a_module else found

    def _within_the_tolerance(self, trial: Trial) -> Counterexample | None:
        """Look for an error that the usual tolerance hides."""
        for place, wanted in enumerate(trial.run.expected):
            # Fixed outputs may be typed with few digits, and one with slack is rough anyway.
            if type(wanted) is not np.ndarray or not self._oracle.takes_any_inputs:
                continue
            if found := self._in_full_float64(trial, place) or self._at_its_own_scale(trial, place):
                return found
        return None

    def _in_a_narrower_float(self, trial: Trial, dtype: np.dtype[Any]) -> Counterexample | None:
        """Hold the outputs to the precision of a float that the passes have brought in."""
        run, given = trial.run, self._oracle.tolerance
        for place, wanted in enumerate(run.expected):
            is_float64 = np.asarray(wanted).dtype == "float64" and given == Tolerance()
            usual = comparison.FULL_FLOAT64 if is_float64 else given
            if not compare([run.actual[place]], [wanted], usual):
                continue
            tolerance = rounding.tolerance_of(np.asarray(wanted), dtype, given)
            left = trial.unexplained(place, tolerance)
            if left is not None:
                found = _in_one_output(run, place, left, tolerance)
                return self._unless_drift(found, trial) if found else None
            if given.rtol is None:
                self._warning = (
                    f"the passes bring in {dtype.name}, and the outputs match only to its "
                    f"precision; if that is meant, pass rtol={given.for_dtype(dtype)[0]:g}"
                )
        return None

    def _unless_drift(self, found: Counterexample, trial: Trial) -> Counterexample:
        """Blame rounding in 16 bits, if the error is small over each output as a whole."""
        dtypes = rounding.floats_among(self._dictionary.subject.dtypes)
        narrow = [dtype for dtype in dtypes if dtype.itemsize <= 2]
        run = trial.run
        if not (narrow and found.failure.mismatch) or found.failure.sample.is_further:
            return found
        rtol, _ = self._oracle.tolerance.for_dtype(narrow[0])
        share = max(_DRIFT * rtol, trial.eps * math.sqrt(trial.terms))
        for place, _ in found.failure.mismatch.wrong:
            got = np.ravel(run.actual[place])
            wanted = widened(np.ravel(run.expected[place]))
            is_small = np.linalg.norm(widened(got) - wanted) <= share * np.linalg.norm(wanted)
            if not (is_inexact(got.dtype) and is_small):
                return found
        atol = comparison.passing_atol(run.actual, run.expected, found.tolerance)
        return found.but(culprit=Culprit(Blame.DRIFT, narrow[0].name, passing_atol=atol))

    def _in_full_float64(self, trial: Trial, place: int) -> Counterexample | None:
        """Look for a float64 output that TVM has computed in float32."""
        if trial.run.expected[place].dtype != "float64" or trial.run.tolerance != Tolerance():
            return None
        left = trial.unexplained(place, comparison.FULL_FLOAT64)
        if left is None:
            return None
        found = _in_one_output(trial.run, place, left, comparison.FULL_FLOAT64)
        advice = "It has the precision of float32 only. If that is meant, pass rtol=1e-6."
        return found.but(advice=advice) if found else None

    def _at_its_own_scale(self, trial: Trial, place: int) -> Counterexample | None:
        """Give a small output a smaller `atol`, unless it is small because large terms cancel."""
        run = trial.run
        given, wanted = run.tolerance, run.expected[place]
        if run.failure.sample.origin is not Origin.GIVEN:
            return None
        is_small = comparison.small_rows(wanted, given)
        atol = given.own_scale_atol(np.where(is_small, wanted, np.zeros((), wanted.dtype)))
        if atol is None:
            return None
        got = np.where(is_small, run.actual[place], wanted)
        if not _in_one_output(run, place, got, replace(given, atol=atol)):
            return None
        # The reference's own error shows in a run in float64, or in one with nudged inputs.
        nudged = rounding.nudged(run.sample, rounding.NUDGE_ULPS * trial.eps, seed=0)
        noise = 0.0
        for other in (self._oracle.in_float64(run.sample), *self._oracle.try_outputs([nudged])):
            if other and list(map(np.shape, other)) == list(map(np.shape, run.expected)):
                difference = widened(np.asarray(other[place])) - widened(wanted)
                noise = max(noise, comparison.largest_value(np.where(is_small, difference, 0)))
        margin = _NOISE_MARGIN if wanted.itemsize > 2 else _NARROW_NOISE_MARGIN
        self._noisy.add(run.failure.sample)
        return _in_one_output(run, place, got, replace(given, atol=atol + margin * noise))

    def _bias(self, run: Counterexample) -> Counterexample | None:
        """Look for quantized outputs whose errors are of one step, but all go one way."""
        key = run.failure.sample
        if key.origin in (Origin.AGAIN, Origin.PROBE) or not any(map(step_of, run.expected)):
            return None

        @functools.cache
        def unrounded_outputs() -> dict[int, Any]:
            return dict(enumerate(self._oracle.frontend.unrounded(run.sample) or ()))

        def unrounded(index: int) -> Any:
            return unrounded_outputs().get(index)

        # One sample may have too few elements to show a bias, so the earlier ones count too.
        if key == FIRST:
            self._quantized = {}
        pairs = list(enumerate(zip(run.actual, run.expected, strict=True)))
        self._quantized[key] = [
            Rounded(got, wanted, functools.partial(unrounded, index))
            for index, (got, wanted) in pairs
        ]
        for index, (got, wanted) in pairs:
            if (run.tolerance.atol or 0) >= step_of(wanted):
                continue
            found = _in_one_output(run, index, got, replace(run.tolerance, atol=0))
            runs = [outputs[index] for outputs in self._quantized.values()]
            if found and (is_biased(runs[-1:]) or is_biased(runs)):
                return found.but(
                    advice="The errors are of one step, but they go one way, which rounding does "
                    f"not explain. atol={step_of(wanted):.9g} would allow that."
                )
        return None


def _in_one_output(
    run: Counterexample, place: int, got: Any, tolerance: Tolerance
) -> Counterexample | None:
    """Compare one output under another tolerance."""
    mismatch = compare([got], [run.expected[place]], tolerance)
    if mismatch is None:
        return None
    mismatch = replace(mismatch, wrong=((place, Aspect.VALUES),))
    return replace(run.but(mismatch=mismatch), tolerance=tolerance)


def _in_dtype_of(actual: Any, expected: Any) -> Any:
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return actual.astype(expected.dtype) if are_arrays else actual


def _lost_state(expected: Outputs) -> str | None:
    """Describe the state that a model keeps between calls, if it has any."""
    if not (isinstance(expected, WithEffects) and expected.buffers):
        return None
    return (
        f"the model writes to its own {', '.join(expected.buffers)}, and the IR cannot express "
        "that: it keeps nothing from one call to the next\n"
        "Call .eval() on a model with batch norm, or pass the state in and return the new one."
    )


def _wrong_write(
    oracle: Oracle, sample: Sample, actual: Outputs, expected: Outputs, is_further: bool
) -> str | None:
    """Describe an input that TVM leaves otherwise than the reference does."""
    by_tvm, by_the_reference = written_inputs(actual), written_inputs(expected)
    if not (by_tvm or by_the_reference):
        return None
    arguments = oracle.frontend.arguments(sample)
    for place, (name, given) in enumerate(_named_tensors(oracle, arguments)):
        got, wanted = by_tvm.get(place, given), by_the_reference.get(place, given)
        if has_the_same_bits(got, wanted):
            continue
        if place not in by_the_reference:
            return f"TVM overwrites the input {name}, which {oracle.name} leaves alone"
        if place not in by_tvm:
            # A function that is only a reference may use its copy of an input as scratch space.
            if not oracle.has_effects:
                continue
            lost = f"the model writes to its input {name}, and the IR loses that write"
            return f"{lost}\n{_WORK_ON_A_COPY}"
        if is_further:  # TVM does not promise to propagate NaN.
            got = np.where(np.isfinite(wanted), got, wanted)
        if mismatch := compare([got], [wanted], oracle.tolerance):
            return f"TVM writes other values to the input {name}\n{mismatch.details[0]}"
    return None


def _named_tensors(oracle: Oracle, arguments: Sequence[Any]) -> list[tuple[str, Any]]:
    names = dict(enumerate(parameter.name for parameter in oracle.frontend.parameters() or ()))
    named = []
    for position, argument in enumerate(arguments):
        name = names.get(position, str(position))
        named += [(name, tensor) for tensor in tensors_in([argument])]
    return named
