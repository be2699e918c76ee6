"""Tell an error from what rounding explains, by asking the reference about nearby inputs."""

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

Nearby = Callable[[Sequence[Sample]], list[list[Any] | None]]
"""The reference's outputs for each sample, or None for one that it rejects."""


def noise(output: Array, others: Iterable[Array]) -> float:
    """How far rounding may move an output, judging by other runs of the reference."""
    margin = _NOISE_MARGIN if output.itemsize > 2 else _NARROW_NOISE_MARGIN
    return margin * max((largest_difference(output, other) for other in others), default=0.0)


def nudged(sample: Sample, times: int = 1) -> Sample:
    """Each float moved by a few units in its last place."""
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
    """The outputs, made right where `where` is NaN or infinite: TVM promises nothing there."""
    return _excused(actual, expected, [_is_float(leaf) and ~np.isfinite(leaf) for leaf in where])


def without_saturated(actual: list[Any], expected: list[Any]) -> list[Any]:
    """Likewise where an integer has overflowed, and the reference stopped at its largest value."""

    def is_saturated(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind != "i" or leaf.itemsize < 4:
            return False
        return np.isin(leaf, [np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max])

    return _excused(actual, expected, list(map(is_saturated, expected)))


def without_rounding(
    actual: list[Any], expected: list[Any], sample: Sample, nearby: Nearby, sums: bool = False
) -> list[Any]:
    """The outputs, made right where a few ulps of the inputs explain the error.

    A step is not excused: it is as large after one nudge as after two, and a slope is not.
    With `sums`, so is what a long sum may lose, even where the inputs do not show that.
    """
    if differ_in_type(actual, expected) or len(actual) != len(expected):
        return actual
    once, twice = nearby([nudged(sample, 1), nudged(sample, 2)])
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
