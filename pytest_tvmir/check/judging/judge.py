"""Compare TVM's outputs with an oracle's. Every allowance for an error is made here.

Outputs match if they are within the tolerance, plus any slack that the frontend states. Beyond
that, a sample which nobody chose is excused whatever overflow or rounding can explain, and passes
that narrow the floats get the tolerance of the narrow type. In the other direction, an output
that is small gets a smaller tolerance. The order of ties takes more runs, so ties.py has it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.judging import rounding
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.judging.narrowing import Precision, beyond_narrowing
from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.core.failure import Aspect, Failure, Mismatch, Stage, Step
from pytest_tvmir.core.samples import Origin, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Loose, Tolerance, compare, largest_value, weakness
from pytest_tvmir.tensors.dtypes import is_inexact

# Beyond this, a formula that is right may overflow on the way, as log(1 + exp(x)) does.
_MODEST_INPUT = 32
_LONG_ROW = 64  # Shorter rows may be small by chance.


class Judge:
    def __init__(self, oracle: Oracle, precision: Precision, probes_nonfinite: bool) -> None:
        self._oracle, self._precision = oracle, precision
        self._probes_nonfinite = probes_nonfinite
        self._noisy: set[SampleId] = set()
        """The samples with a small output that is mostly rounding error."""

    def counterexample(
        self, target: Target, key: SampleId, sample: Sample, actual: Outputs, expected: Outputs
    ) -> Counterexample | None:
        """Give None if the outputs match."""
        oracle, tolerance = self._oracle, self._oracle.tolerance
        if self._precision.casts_outputs and len(actual) == len(expected):
            actual = list(map(_in_dtype_of, actual, expected))
        expected = oracle.closest_valid(actual, expected)
        if mismatch := compare(actual, expected, tolerance):
            actual = self._excused(key.origin, sample, actual, expected)
            mismatch = compare(actual, expected, tolerance)
        elif key.origin is Origin.GIVEN and oracle.takes_any_inputs:
            mismatch, tolerance = self._at_own_scale(key, sample, actual, expected)
        if mismatch is None:
            return None
        failure = Failure.at(Step(Stage.COMPARE, oracle.name, target, key), mismatch=mismatch)
        found = Counterexample(failure, sample, actual, expected, tolerance)
        dtype = self._narrow_float(mismatch, expected)
        return found if dtype is None else beyond_narrowing(found, dtype, oracle.tolerance)

    def weakness(self, expected: Mapping[SampleId, Outputs]) -> str | None:
        """Say why a match proves little, if that is so for every sample."""
        oracle = self._oracle
        weaknesses = [
            weakness(
                oracle.own_outputs(outputs),
                oracle.tolerance,
                at_own_scale=oracle.takes_any_inputs and key not in self._noisy,
            )
            for key, outputs in expected.items()
        ]
        return weaknesses[0] if all(weaknesses) else None

    def _excused(
        self, origin: Origin, sample: Sample, actual: Outputs, expected: Outputs
    ) -> Outputs:
        """Give `actual`, with the expected value in place of each error that is allowed."""
        oracle = self._oracle
        if origin is Origin.GIVEN:
            may_reorder_sums = oracle.is_compiled and oracle.tolerance == Tolerance()
            return rounding.without_sum_errors(actual, expected) if may_reorder_sums else actual
        if not (origin is Origin.PROBE and self._probes_nonfinite):
            actual = rounding.without_nonfinite(actual, expected, where=expected)
        if origin is Origin.MADE:
            actual = rounding.without_saturated(actual, expected)
            if self._may_overflow(sample):
                actual = rounding.without_nonfinite(actual, expected, where=actual)
        if not compare(actual, expected, oracle.tolerance):
            return actual
        return rounding.without_rounding(
            actual, expected, sample, oracle.try_outputs, sums=origin is Origin.MADE
        )

    def _may_overflow(self, sample: Sample) -> bool:
        """If TVM computes both sides, only a new cast can make one of them overflow alone."""
        floats = (array for array in values.arrays_in(sample) if is_inexact(array.dtype))
        has_other_formulas = self._precision.adds_casts or not self._oracle.is_compiled
        return has_other_formulas and any(largest_value(a) > _MODEST_INPUT for a in floats)

    def _narrow_float(self, mismatch: Mismatch, expected: Outputs) -> np.dtype[Any] | None:
        """In 16 bits, a pass that only reorders a sum rounds as much as one that narrows."""
        if self._precision.narrowed_to is not None:
            return self._precision.narrowed_to
        if not (self._oracle.is_compiled and mismatch.is_in_values):
            return None
        dtype, *others = {np.asarray(expected[index]).dtype for index, _ in mismatch.wrong}
        return dtype if not others and is_inexact(dtype) and dtype.itemsize <= 2 else None

    def _at_own_scale(
        self, key: SampleId, sample: Sample, actual: Outputs, expected: Outputs
    ) -> tuple[Mismatch | None, Tolerance]:
        """Compare the small outputs again, with an `atol` that suits their size.

        An output may be small only because large terms cancel. Other runs of the oracle show that.
        """
        oracle, given, others = self._oracle, self._oracle.tolerance, None
        for index, output in enumerate(expected if len(actual) == len(expected) else ()):
            if isinstance(output, Loose):
                continue
            part = _small_part(output, given)
            got, wanted = part(actual[index]), part(output)
            atol = given.own_scale_atol(wanted)
            if atol is None or not compare([got], [wanted], replace(given, atol=atol)):
                continue
            if others is None:
                others = [oracle.in_float64(sample), *oracle.try_outputs([rounding.nudged(sample)])]
            alike = [other[index] for other in others if other and len(other) == len(expected)]
            nearby = [part(np.asarray(a)) for a in alike if np.shape(a) == output.shape]
            tolerance = replace(given, atol=atol + rounding.noise(wanted, nearby))
            if mismatch := compare([got], [wanted], tolerance):
                return replace(mismatch, wrong=((index, Aspect.VALUES),)), tolerance
            self._noisy.add(key)
        return None, given


def _in_dtype_of(actual: Any, expected: Any) -> Any:
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return actual.astype(expected.dtype) if are_arrays else actual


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
