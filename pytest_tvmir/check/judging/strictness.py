"""Find the errors that the usual tolerance hides: in small outputs, in float64 and in steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.judging import rounding
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.judging.oracle import Oracle
from pytest_tvmir.core.failure import Aspect
from pytest_tvmir.core.samples import FIRST, Origin, SampleId
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.bias import Rounded, is_biased
from pytest_tvmir.tensors.comparison import FULL_FLOAT64_RTOL, Loose, Tolerance, compare, step_of

_LONG_ROW = 64  # Shorter rows may be small by chance.


class Strictness:
    def __init__(self, oracle: Oracle, dictionary: Dictionary) -> None:
        self._oracle, self._dictionary = oracle, dictionary
        self.noisy: set[SampleId] = set()
        """The samples with a small output that is mostly rounding error."""
        self._quantized: dict[SampleId, list[Rounded]] = {}

    def hidden_error(self, match: Counterexample) -> Counterexample | None:
        """Judge outputs again that are within the tolerance."""
        origin = match.failure.sample.origin
        if len(match.actual) != len(match.expected) or origin is Origin.PROBE:
            return None
        found = self._bias(match)
        if not self._oracle.takes_any_inputs:
            return found
        if origin is Origin.GIVEN:
            found = found or self._at_own_scale(match)
        return found or self._lost_float64(match)

    def _bias(self, match: Counterexample) -> Counterexample | None:
        """One sample may have too few elements to show a bias, so the earlier ones count too."""
        failure, frontend = match.failure, self._oracle.frontend
        if not any(map(step_of, match.expected)):
            return None
        if failure.sample == FIRST:
            self._quantized = {}
        real = functools.cache(lambda: dict(enumerate(frontend.unrounded(match.sample) or ())))
        self._quantized[failure.sample] = [
            Rounded(got, wanted, functools.partial(lambda n: real().get(n), index))
            for index, (got, wanted) in enumerate(zip(match.actual, match.expected, strict=True))
        ]
        for index, wanted in enumerate(match.expected):
            is_stated = (match.tolerance.atol or 0) >= step_of(wanted)
            found = None if is_stated else _under(replace(match.tolerance, atol=0), match, index)
            runs = [outputs[index] for outputs in self._quantized.values()]
            if found and (is_biased(runs[-1:]) or is_biased(runs)):
                advice = (
                    "The errors are of one step, but they go one way, which rounding does not "
                    f"explain. atol={step_of(wanted):.9g} would allow that."
                )
                return found.but(advice=advice)
        return None

    def _at_own_scale(self, match: Counterexample) -> Counterexample | None:
        """Compare the small outputs with an `atol` that suits their size.

        An output may be small only because large terms cancel. Other runs of the oracle show that.
        """
        oracle, given, sample, others = self._oracle, match.tolerance, match.sample, None
        for index, output in enumerate(match.expected):
            if isinstance(output, Loose):
                continue
            part = _small_part(output, given)
            atol = given.own_scale_atol(wanted := part(output))
            if atol is None or not _under(replace(given, atol=atol), match, index, part):
                continue
            if others is None:
                others = [oracle.in_float64(sample), *oracle.try_outputs([rounding.nudged(sample)])]
            alike = [o[index] for o in others if o and len(o) == len(match.expected)]
            nearby = [part(np.asarray(a)) for a in alike if np.shape(a) == output.shape]
            tolerance = replace(given, atol=atol + rounding.noise(wanted, nearby))
            if found := _under(tolerance, match, index, part):
                return found
            self.noisy.add(match.failure.sample)
        return None

    def _lost_float64(self, match: Counterexample) -> Counterexample | None:
        """The tolerance of float64 leaves room for other formulas, and float32 fits in it."""
        for index, got in enumerate(match.actual if match.tolerance == Tolerance() else ()):
            if not (isinstance(got, np.ndarray) and got.dtype == "float64"):
                continue
            if not _under(Tolerance(FULL_FLOAT64_RTOL, 0), match, index):
                continue
            with np.errstate(all="ignore"):
                fits_float32 = np.array_equal(got, got.astype("float32"), equal_nan=True)
            if not (fits_float32 or any(map(_is_narrow, self._dictionary.subject.dtypes))):
                continue
            given = [*values.arrays_in(match.sample), *self._oracle.frontend.weights().values()]
            if any(_is_narrow(np.asarray(array).dtype.name) for array in given):
                return None
            atol = rounding.float64_atol(match.sample, match.expected, index, self._oracle)
            if atol and (found := _under(Tolerance(FULL_FLOAT64_RTOL, atol), match, index)):
                advice = "It has the precision of float32 only. If that is meant, pass rtol=1e-6."
                return found.but(advice=advice)
        return None


def _under(
    tolerance: Tolerance,
    match: Counterexample,
    index: int,
    part: Callable[[Any], Any] = lambda array: array,
) -> Counterexample | None:
    """Compare a part of one output under another tolerance."""
    mismatch = compare([part(match.actual[index])], [part(match.expected[index])], tolerance)
    if mismatch is None:
        return None
    mismatch = replace(mismatch, wrong=((index, Aspect.VALUES),))
    return replace(match.but(mismatch=mismatch), tolerance=tolerance)


def _is_narrow(dtype: str) -> bool:
    return "float" in dtype and dtype != "float64"


def _small_part(output: Any, tolerance: Tolerance) -> Callable[[Any], Any]:
    """Make a function that zeroes the rows with large values, if there are small rows too."""
    has_rows = isinstance(output, np.ndarray) and output.ndim > 1 and output.shape[-1] >= _LONG_ROW
    if has_rows and output.size and "float" in output.dtype.name:
        with np.errstate(all="ignore"):
            largest = np.maximum(output.max(-1, keepdims=True), -output.min(-1, keepdims=True))
        is_small = (largest > 0) & (largest < tolerance.own_scale_limit(output.dtype))
        if is_small.any() and not is_small.all():
            return lambda array: np.where(is_small, array, np.zeros((), array.dtype))
    return lambda array: array
