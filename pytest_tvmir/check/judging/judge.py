"""Compare TVM's outputs with an oracle's. Every allowance for an error is made here."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pytest_tvmir.check.judging import effects, narrowing, open_results, rounding
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.judging.narrowing import Precision
from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Aspect, Blame, Culprit, Failed, Failure, Stage, Step
from pytest_tvmir.core.samples import AGAIN, FIRST, Origin, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.ir.input_uses import Use
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.bias import Rounded, is_biased
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, step_of, widened
from pytest_tvmir.tensors.dtypes import is_inexact

_FAST_TANH = 2**-11  # The error of the tanh that fast math gives on a CUDA device.
_MOST_ROUNDING = 1 / 64  # Of an output's largest value, on the test's own inputs.
_DRIFT = 4  # In tolerances, over a whole output.
# TVM sums from left to right, which loses far more than the frameworks' trees do. The tolerances
# of 16-bit floats allow for that already.
_NOISE_MARGIN, _NARROW_NOISE_MARGIN = 256, 8


class Judge:
    def __init__(
        self, oracle: Oracle, precision: Precision, dictionary: Dictionary, supervisor: Supervisor
    ) -> None:
        self.oracle, self.precision = oracle, precision
        self.dictionary, self.supervisor = dictionary, supervisor
        self.warning: str | None = None
        """Says what a match has relied on, if the test should know."""
        self.noisy: set[SampleId] = set()
        """The samples with a small output that is mostly rounding error."""
        self._quantized: dict[SampleId, list[Rounded]] = {}

    def counterexample(
        self, target: Target, key: SampleId, sample: Sample, actual: Outputs, expected: Outputs
    ) -> Counterexample | None:
        """Give None if the outputs and the effects match."""
        oracle, outputs = self.oracle, actual
        failure = Failure.at(Step(Stage.COMPARE, oracle.name, target, key))
        if self.precision.casts_outputs and len(actual) == len(expected):
            outputs = list(map(_in_dtype_of, actual, expected))
        closest = oracle.closest_valid(outputs, expected)
        match = Counterexample(failure, sample, outputs, closest, oracle.tolerance)
        if cause := effects.lost_state(expected):
            return match.but(cause=cause)
        with np.errstate(all="ignore"):
            if found := _Comparison(self, match).fault() or self._bias(match):
                return found

        def differs(got: Array, wanted: Array) -> Any:
            if key.is_further:
                got = np.where(np.isfinite(wanted), got, wanted)
            return compare([got], [wanted], oracle.tolerance)

        cause = effects.wrong_write(oracle, sample, actual, expected, differs)
        return match.but(cause=cause) if cause else None

    def weakness(self, expected: Mapping[SampleId, Outputs], are_made: bool) -> str | None:
        """Say why a match proves little.

        A test that has chosen its inputs should learn that they show little, whatever the further
        ones show. It cannot well choose them to move a quantized output, though.
        """
        oracle, first = self.oracle, None
        counts_further = are_made or any(map(step_of, expected[FIRST]))
        for key, outputs in expected.items():
            if key == AGAIN or (key.is_further and not counts_further):
                continue
            at_own_scale = oracle.takes_any_inputs and key not in self.noisy
            found = comparison.weakness(oracle.own_outputs(outputs), oracle.tolerance, at_own_scale)
            if found is None:
                return self.warning
            first = first or found
        return self.warning or first

    def _bias(self, match: Counterexample) -> Counterexample | None:
        """One sample may have too few elements to show a bias, so the earlier ones count too."""
        key, frontend = match.failure.sample, self.oracle.frontend
        if key.origin in (Origin.AGAIN, Origin.PROBE) or not any(map(step_of, match.expected)):
            return None
        if key == FIRST:
            self._quantized = {}
        real = functools.cache(lambda: dict(enumerate(frontend.unrounded(match.sample) or ())))
        self._quantized[key] = [
            Rounded(got, wanted, functools.partial(lambda n: real().get(n), index))
            for index, (got, wanted) in enumerate(zip(match.actual, match.expected, strict=True))
        ]
        for index, (got, wanted) in enumerate(zip(match.actual, match.expected, strict=True)):
            if (match.tolerance.atol or 0) >= step_of(wanted):
                continue
            found = _in_one_output(match, index, got, replace(match.tolerance, atol=0))
            runs = [outputs[index] for outputs in self._quantized.values()]
            if found and (is_biased(runs[-1:]) or is_biased(runs)):
                return found.but(
                    advice="The errors are of one step, but they go one way, which rounding does "
                    f"not explain. atol={step_of(wanted):.9g} would allow that."
                )
        return None


class _Comparison:
    """The outputs of one run. The reference runs again only if some element is off."""

    def __init__(self, judge: Judge, match: Counterexample) -> None:
        self._judge, self._match, self._oracle = judge, match, judge.oracle
        self._sample, self._expected = match.sample, match.expected
        self._is_further = match.failure.sample.is_further
        self._is_default = self._oracle.tolerance == Tolerance()

    def fault(self) -> Counterexample | None:
        match, tolerance = self._match, self._match.tolerance
        if len(match.actual) != len(self._expected) or comparison.differ_in_type(
            match.actual, self._expected
        ):
            mismatch = compare(match.actual, self._expected, tolerance)
            return match.but(mismatch=mismatch) if mismatch else None
        if self._judge.precision.narrowed_to is not None:
            return self._in_a_narrower_float(self._judge.precision.narrowed_to)
        places = range(len(match.actual))
        left = [self._unexplained(place, tolerance) for place in places]
        if any(each is not None for each in left):
            triples = zip(left, match.actual, self._expected, strict=True)
            actual = [wanted if got is None else got for got, _, wanted in triples]
            found = match.but(mismatch=compare(actual, self._expected, tolerance))
            return self._described(replace(found, actual=actual))
        return next(filter(None, map(self._within_the_tolerance, places)), None)

    def _unexplained(self, place: int, tolerance: Tolerance) -> Array | None:
        """Give None, or else TVM's output with the expected value wherever it may be off."""
        got, wanted = self._match.actual[place], self._expected[place]
        if got is None or np.array_equal(got, wanted):
            return None
        wrong = comparison.wrong_elements(got, wanted, tolerance)
        explanations = self._explanations(place, tolerance)
        while wrong.any():
            if (explained := next(explanations, None)) is None:
                return np.asarray(np.where(wrong, got, wanted), np.asarray(got).dtype)
            wrong = wrong & ~explained
        return None

    def _explanations(self, place: int, tolerance: Tolerance) -> Iterator[Array]:
        """Yield the elements that need not match, for one reason after another."""
        judge, uses = self._judge, self._judge.dictionary.uses
        got, wanted = (np.asarray(each[place]) for each in (self._match.actual, self._expected))
        is_strict = (
            self._match.failure.is_from_probe and judge.supervisor.settings.probe == "nonfinite"
        )
        if self._is_further and not is_strict:
            yield ~np.isfinite(wanted)  # TVM does not promise to propagate NaN.
        if self._is_further and judge.precision.narrowed_to is not None:
            yield ~np.isfinite(got)  # The narrow type may overflow, which its warning covers.
        target = self._match.failure.target
        is_on_a_device = target and target.kind == "cuda" and not target.is_emulated
        if (
            is_on_a_device
            and self._is_default
            and any("tanh" in op for op in judge.dictionary.subject.ops)
        ):
            yield abs(widened(got) - widened(wanted)) <= _FAST_TANH * comparison.largest_value(
                wanted
            )
        if self._is_further or self._is_default or judge.precision.narrowed_to is not None:
            yield self._by_rounding(place, tolerance)
        yield self._open_by_the_format[place]
        if self._is_further and Use.RANKED in uses.of_rounded_values:
            yield self._open_by_saturation[place]
        if self._is_further and uses.orders and self._oracle.computes_nan(self._sample):
            yield np.asarray(np.isfinite(got) | ~np.asarray(is_inexact(got.dtype)))
        yield self._by_the_second_opinion(place, tolerance)

    @cached_property
    def _terms(self) -> int:
        return self._judge.dictionary.longest_sum(self._oracle.frontend.arguments(self._sample))

    @cached_property
    def _eps(self) -> float:
        """An importer's IR is under test, so its dtypes say nothing of what the model needs."""
        arrays = [*values.arrays_in(self._sample), *self._expected]
        dtypes = [array.dtype for array in arrays if isinstance(array, np.ndarray)]
        if self._oracle.is_compiled:
            dtypes += narrowing.floats_among(self._judge.dictionary.source.dtypes)
        if (narrowed_to := self._judge.precision.narrowed_to) is not None:
            dtypes.append(narrowed_to)
        return rounding.narrowest_eps(dtypes)

    @cached_property
    def _responses(self) -> list[rounding.Response] | None:
        if not (self._eps and self._oracle.takes_any_inputs):
            return None
        return rounding.responses(
            self._oracle, self._sample, self._expected, self._eps, self._terms
        )

    def _by_rounding(self, place: int, tolerance: Tolerance) -> Array:
        got, wanted = (np.asarray(each[place]) for each in (self._match.actual, self._expected))
        explained = np.zeros(got.shape, bool)
        if not (is_inexact(got.dtype) or self._may_round_at_a_jump) or self._responses is None:
            return explained
        response, error = self._responses[place], abs(widened(got) - widened(wanted))
        if self._may_round_at_a_jump:
            explained |= error <= 2 * response.jump
        if not is_inexact(got.dtype):
            # An integer that is cut off from a large float moves as a slope does.
            slope = rounding.typical_error(np.zeros(got.shape), response, self._eps, 1)
            return np.asarray(explained | (error <= 16 * slope))
        if self._is_further:
            explained |= ~np.isfinite(got) & response.is_unstable
        growth = rounding.growth(self._terms, may_be_systematic=self._is_further)
        typical = rounding.typical_error(wanted, response, self._eps, growth)
        # A test should learn that its own inputs give mostly noise, and so show nothing.
        if not self._is_further and tolerance != comparison.FULL_FLOAT64:
            typical = np.minimum(typical, _MOST_ROUNDING * comparison.largest_value(wanted))
        tolerated = comparison.tolerated(self._expected[place], tolerance)
        return np.asarray(explained | rounding.is_rounding(error, tolerated, typical, ~explained))

    @property
    def _may_round_at_a_jump(self) -> bool:
        """A step is excused only where TVM and the reference may reach it with other digits."""
        uses = self._judge.dictionary.uses
        if not self._is_further:
            return False
        if self._judge.precision.narrowed_to is not None or Use.AT_A_JUMP in uses.of_rounded_values:
            return True
        # What looks like a step is then a steep slope, as that of a softmax of large values.
        return not uses.has_jumps and self._judge.dictionary.source.can_overflow

    @cached_property
    def _open_by_the_format(self) -> list[Array]:
        return open_results.by_the_format(self._oracle, self._sample, self._expected)

    @cached_property
    def _open_by_saturation(self) -> list[Array]:
        return open_results.by_saturation(self._oracle, self._sample, self._expected)

    @cached_property
    def _second_opinion(self) -> tuple[str, Outputs] | None:
        oracle, opinion = self._oracle, None
        if oracle.frontend.other_framework:
            with suppress(Failed):
                opinion = self._judge.supervisor.run_search(
                    lambda: oracle.second_opinion(self._sample)
                )
        dispute = opinion and compare(opinion[1], self._expected, self._match.tolerance)
        is_comparable = dispute and dispute.is_in_values
        return opinion if is_comparable else None

    def _by_the_second_opinion(self, place: int, tolerance: Tolerance) -> Array:
        """Where two implementations of a format disagree, TVM may side with either."""
        got, wanted = self._match.actual[place], self._expected[place]
        if self._second_opinion is None:
            return np.zeros(np.shape(got), bool)
        name, other = self._second_opinion[0], self._second_opinion[1][place]
        agrees = ~comparison.wrong_elements(got, other, tolerance)
        if self._is_further:
            # A plain formula may overflow as TVM's does, and is then no excuse for it.
            return np.asarray((agrees & np.isfinite(other)) | np.isnan(other))
        # Quantized kernels part over ties, and later ops enlarge that. Then both are right.
        if agrees.all() and not step_of(wanted):
            self._judge.warning = (
                f"{self._oracle.frontend.framework} and {name} disagree, and TVM matches {name}; "
                "pass reference= to say which is right"
            )
        return np.asarray(agrees & agrees.all())

    def _described(self, found: Counterexample) -> Counterexample:
        if self._second_opinion is not None and compare(
            found.actual, self._second_opinion[1], found.tolerance
        ):
            names = f"{self._oracle.frontend.framework} and {self._second_opinion[0]}"
            return found.but(caveat=f"{names} disagree on this input, and TVM matches neither.")
        return self._unless_drift(found) if self._oracle.is_compiled else found

    def _unless_drift(self, found: Counterexample) -> Counterexample:
        """In 16 bits, rounding can exceed its bound here and there, and stay small overall."""
        dtypes = narrowing.floats_among(self._judge.dictionary.subject.dtypes)
        narrow = [dtype for dtype in dtypes if dtype.itemsize <= 2]
        if not (narrow and found.failure.mismatch) or self._is_further:
            return found
        rtol, _ = self._oracle.tolerance.for_dtype(narrow[0])
        share = max(_DRIFT * rtol, self._eps * math.sqrt(self._terms))
        for place, _ in found.failure.mismatch.wrong:
            got, wanted = (np.asarray(each[place]) for each in (self._match.actual, self._expected))
            error = np.linalg.norm((widened(got) - widened(wanted)).ravel())
            if not (
                is_inexact(got.dtype) and error <= share * np.linalg.norm(widened(wanted).ravel())
            ):
                return found
        atol = comparison.passing_atol(self._match.actual, self._expected, found.tolerance)
        return found.but(culprit=Culprit(Blame.DRIFT, narrow[0].name, passing_atol=atol))

    def _in_a_narrower_float(self, dtype: np.dtype[Any]) -> Counterexample | None:
        match, given = self._match, self._oracle.tolerance
        for place, wanted in enumerate(self._expected):
            if not compare([match.actual[place]], [wanted], given):
                continue
            tolerance = narrowing.tolerance_of(np.asarray(wanted), dtype, given)
            if (left := self._unexplained(place, tolerance)) is not None:
                found = _in_one_output(match, place, left, tolerance)
                return found and self._unless_drift(found)
            if given.rtol is None:
                self._judge.warning = (
                    f"the passes bring in {dtype.name}, and the outputs match only to its "
                    f"precision; if that is meant, pass rtol={given.for_dtype(dtype)[0]:g}"
                )
        return None

    def _within_the_tolerance(self, place: int) -> Counterexample | None:
        """Look for an error that the usual tolerance hides, in float64 or in a small output."""
        match, wanted = self._match, self._expected[place]
        if type(wanted) is not np.ndarray or not self._oracle.takes_any_inputs:
            return None
        is_float64 = wanted.dtype == "float64" and self._is_default
        if is_float64 and (left := self._unexplained(place, comparison.FULL_FLOAT64)) is not None:
            advice = "It has the precision of float32 only. If that is meant, pass rtol=1e-6."
            found = _in_one_output(match, place, left, comparison.FULL_FLOAT64)
            return found and found.but(advice=advice)
        if match.failure.sample.origin is not Origin.GIVEN:
            return None
        return self._at_its_own_scale(place)

    def _at_its_own_scale(self, place: int) -> Counterexample | None:
        """An output may be small only because large terms cancel. Other runs show that."""
        match, given, wanted = self._match, self._match.tolerance, self._expected[place]
        is_small = comparison.small_rows(wanted, given)
        if (
            atol := given.own_scale_atol(np.where(is_small, wanted, 0).astype(wanted.dtype))
        ) is None:
            return None
        got = np.where(is_small, match.actual[place], wanted)
        if not _in_one_output(match, place, got, replace(given, atol=atol)):
            return None
        nudged = rounding.nudged(self._sample, 4 * self._eps, seed=0)
        others = [self._oracle.in_float64(self._sample), *self._oracle.try_outputs([nudged])]
        noise = 0.0
        for other in others:
            if (
                other
                and len(other) == len(self._expected)
                and np.shape(other[place]) == wanted.shape
            ):
                difference = np.where(
                    is_small, widened(np.asarray(other[place])) - widened(wanted), 0
                )
                noise = max(noise, comparison.largest_value(difference))
        margin = _NOISE_MARGIN if wanted.itemsize > 2 else _NARROW_NOISE_MARGIN
        self._judge.noisy.add(match.failure.sample)
        return _in_one_output(match, place, got, replace(given, atol=atol + margin * noise))


def _in_one_output(
    match: Counterexample, place: int, got: Any, tolerance: Tolerance
) -> Counterexample | None:
    """Compare one output under another tolerance."""
    mismatch = compare([got], [match.expected[place]], tolerance)
    if mismatch is None:
        return None
    mismatch = replace(mismatch, wrong=((place, Aspect.VALUES),))
    return replace(match.but(mismatch=mismatch), tolerance=tolerance)


def _in_dtype_of(actual: Any, expected: Any) -> Any:
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return actual.astype(expected.dtype) if are_arrays else actual
