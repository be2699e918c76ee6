"""Hold what TVM computed against the reference, as strictly as each sample allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_tvmir.check.execution import Execution
from pytest_tvmir.check.reference import Outputs, Reference
from pytest_tvmir.check.rounding import (
    noise,
    nudged,
    without_nonfinite,
    without_rounding,
    without_saturated,
)
from pytest_tvmir.core.errors import NumericsError
from pytest_tvmir.core.failure import Aspect, Failure, Mismatch, Stage
from pytest_tvmir.core.samples import Origin, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Loose, Tolerance, compare, largest_value, weakness
from pytest_tvmir.tensors.dtypes import is_inexact

# Beyond this, a formula that is right may overflow on the way, as log(1 + exp(x)) does.
_MODEST_INPUT = 32
_LONG_ROW = 64  # Shorter ones may be small by chance.


@dataclass(frozen=True)
class Suspect:
    """A failure, and the inputs and outputs with which it happened."""

    failure: Failure
    sample: Sample
    actual: Outputs
    expected: Outputs
    tolerance: Tolerance


class Comparer:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._noisy: set[SampleId] = set()
        """The samples with a small output that is mostly rounding."""

    def suspects(self, execution: Execution) -> Iterator[Suspect]:
        for key, actual in execution.outputs.items():
            if suspect := self.suspect(
                execution.target, key, actual, self._reference.expected[key]
            ):
                yield suspect

    def suspect(
        self, target: Target, key: SampleId, actual: Outputs, expected: Outputs
    ) -> Suspect | None:
        reference = self._reference
        sample, tolerance = reference.samples[key], reference.tolerance
        mismatch = compare(actual, expected, tolerance)
        if mismatch and key.origin is Origin.MADE:
            actual = self._excused(sample, actual, expected)
            mismatch = compare(actual, expected, tolerance)
        elif mismatch and reference.may_reorder_sums and tolerance == Tolerance():
            actual = without_rounding(actual, expected, sample, lambda _: [None, None], sums=True)
            mismatch = compare(actual, expected, tolerance)
        elif not mismatch and key.origin is Origin.GIVEN and not reference.case.has_fixed_reference:
            mismatch, tolerance = self._at_own_scale(key, actual, expected)
        if mismatch is None:
            return None
        failure = Failure(
            NumericsError, Stage.COMPARE, reference.name, target, key, mismatch=mismatch
        )
        return Suspect(failure, sample, actual, expected, tolerance)

    def weakness(self) -> str | None:
        reference = self._reference
        is_scaled = not reference.case.has_fixed_reference
        weaknesses = [
            weakness(
                reference.own(outputs), reference.tolerance, is_scaled and key not in self._noisy
            )
            for key, outputs in reference.expected.items()
        ]
        return weaknesses[0] if all(weaknesses) else None

    def _excused(self, sample: Sample, actual: Outputs, expected: Outputs) -> Outputs:
        """Nobody chose these inputs, so only what no rounding explains counts."""
        actual = without_saturated(without_nonfinite(actual, expected, expected), expected)
        floats = (array for array in values.arrays_in(sample) if is_inexact(array.dtype))
        if self._reference.may_overflow and any(largest_value(a) > _MODEST_INPUT for a in floats):
            actual = without_nonfinite(actual, expected, actual)
        if compare(actual, expected, self._reference.tolerance):
            actual = without_rounding(actual, expected, sample, self._reference.nearby, sums=True)
        return actual

    def _at_own_scale(
        self, key: SampleId, actual: Outputs, expected: Outputs
    ) -> tuple[Mismatch | None, Tolerance]:
        """Compare the small outputs again. One may be small only because large terms cancel."""
        reference, others = self._reference, None
        given, sample = reference.tolerance, reference.samples[key]
        for index, output in enumerate(expected if len(actual) == len(expected) else ()):
            if isinstance(output, Loose):
                continue
            part = _small_part(output, given)
            got, wanted = part(actual[index]), part(output)
            atol = given.own_scale_atol(wanted)
            if atol is None or not compare([got], [wanted], replace(given, atol=atol)):
                continue
            others = others or [reference.in_float64(sample), *reference.nearby([nudged(sample)])]
            alike = [o[index] for o in others if o and len(o) == len(expected)]
            nearby = [part(np.asarray(a)) for a in alike if np.shape(a) == output.shape]
            tolerance = replace(given, atol=atol + noise(wanted, nearby))
            if mismatch := compare([got], [wanted], tolerance):
                return replace(mismatch, wrong=((index, Aspect.VALUES),)), tolerance
            self._noisy.add(key)
        return None, given


def _small_part(output: Any, tolerance: Tolerance) -> Callable[[Any], Any]:
    """A function that zeroes the rows which have large values, if there are small rows beside."""
    has_rows = isinstance(output, np.ndarray) and output.ndim > 1 and output.shape[-1] >= _LONG_ROW
    if has_rows and output.size and "float" in output.dtype.name:
        with np.errstate(all="ignore"):
            largest = np.maximum(output.max(-1, keepdims=True), -output.min(-1, keepdims=True))
        is_small = (largest > 0) & (largest < tolerance.own_scale_limit(output.dtype))
        if is_small.any() and not is_small.all():
            return lambda array: np.where(is_small, array, np.zeros((), array.dtype))
    return lambda array: array
