"""Tell a fault from an error that rounding or overflow explains.

Each function `without_...` gives TVM's outputs with the expected value in place of every element
that it excuses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import (
    Array,
    differ_in_type,
    largest_difference,
    largest_value,
    rounding_of,
)
from pytest_tvmir.tensors.dtypes import is_inexact

_NUDGE_ULPS, _SENSITIVITY_MARGIN = 4, 4
# TVM sums from left to right, which loses far more than the frameworks' trees do. The tolerances
# of 16-bit floats allow for that already.
_NOISE_MARGIN, _NARROW_NOISE_MARGIN = 256, 8

TryOutputs = Callable[[Sequence[Sample]], list[list[Any] | None]]


def noise(output: Array, others: Iterable[Array]) -> float:
    """Estimate how far rounding may move an output, from other runs of the oracle."""
    margin = _NOISE_MARGIN if output.itemsize > 2 else _NARROW_NOISE_MARGIN
    return margin * max((largest_difference(output, other) for other in others), default=0.0)


def nudged(sample: Sample, times: int = 1) -> Sample:
    """Move each float by a few units in its last place."""
    import ml_dtypes

    random, arrays = np.random.RandomState(0), []
    for array in values.arrays_in(sample):
        if is_inexact(array.dtype) and array.dtype.kind != "c":
            step = times * _NUDGE_ULPS * float(ml_dtypes.finfo(array.dtype).eps)
            factors = np.array([1 - step, 1 + step], "float64" if array.itemsize > 4 else "float32")
            with np.errstate(all="ignore"):
                moved = array * factors[random.randint(0, 2, array.shape, "uint8")]
                array = np.asarray(moved, array.dtype)
        arrays.append(array)
    return values.with_arrays(sample, arrays)


def widened(sample: Sample) -> Sample:
    arrays = values.arrays_in(sample)
    wide = [a.astype("float64") if "float" in a.dtype.name else a for a in arrays]
    return values.with_arrays(sample, wide)


def without_nonfinite(actual: list[Any], expected: list[Any], where: list[Any]) -> list[Any]:
    """Excuse the elements at which `where` is NaN or infinite. TVM promises nothing for those."""
    return _excused(actual, expected, [_is_float(leaf) and ~np.isfinite(leaf) for leaf in where])


def without_saturated(actual: list[Any], expected: list[Any]) -> list[Any]:
    """Excuse an integer that has overflowed, where the oracle stopped at the limit of its type."""

    def is_saturated(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind != "i" or leaf.itemsize < 4:
            return False
        return np.isin(leaf, [np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max])

    return _excused(actual, expected, list(map(is_saturated, expected)))


def without_sum_errors(actual: list[Any], expected: list[Any]) -> list[Any]:
    """Excuse what a long sum may lose when its terms are added in another order."""
    return without_rounding(actual, expected, Sample(()), lambda _: [None, None], sums=True)


def without_rounding(
    actual: list[Any], expected: list[Any], sample: Sample, try_outputs: TryOutputs, sums: bool
) -> list[Any]:
    """Excuse an error that a change of the inputs in their last places would cause too.

    Only a slope counts. A step, as `floor` has, is as large after one nudge as after two.
    With `sums`, what a long sum may lose is excused on top of that.
    """
    if differ_in_type(actual, expected) or len(actual) != len(expected):
        return actual
    once, twice = try_outputs([nudged(sample, 1), nudged(sample, 2)])
    if not (once and twice) or differ_in_type(once, expected) or differ_in_type(twice, expected):
        once = twice = expected
    masks: list[Any] = []
    for leaves in zip(actual, expected, once, twice, strict=True):
        if not _is_float(leaves[1]):
            masks.append(False)
            continue
        got, wanted, near, far = (np.asarray(leaf).astype("complex128") for leaf in leaves)
        with np.errstate(all="ignore"):
            change = np.abs(near - wanted)
            slope = largest_value(np.where(np.abs(far - near) > change / 4, change, 0))
            allowed = _SENSITIVITY_MARGIN * slope + (rounding_of(leaves[1]) if sums else 0)
            masks.append(np.abs(got - wanted) <= allowed)
    return _excused(actual, expected, masks)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and is_inexact(leaf.dtype)


def _excused(actual: list[Any], expected: list[Any], masks: list[Any]) -> list[Any]:
    if differ_in_type(actual, expected) or not len(actual) == len(expected) == len(masks):
        return actual
    return [
        np.where(mask, wanted, got) if np.any(mask) else got
        for got, wanted, mask in zip(actual, expected, masks, strict=True)
    ]
