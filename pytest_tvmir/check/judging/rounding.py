"""Tell a fault from an error that rounding or overflow explains.

Each function `without_...` gives TVM's outputs with the expected value in place of every element
that it excuses.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pytest_tvmir.check.judging.oracle import Oracle
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import (
    Array,
    differ_in_type,
    largest_difference,
    largest_value,
    rounding_of,
)
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact

_NUDGES, _NUDGE_ULPS = 4, 4
_SENSITIVITY_MARGIN, _TERMS_IN_THE_MARGIN = 4, 64
_FINE_ULPS, _COARSER = 2**22, 2**10  # Of float64. The fine nudge is a hundredth of float32's unit.
FEWEST_TERMS, _TYPICAL_SHARE, _HOPELESS_SHARE = 16, 0.2, 8
_FAST_TANH = 2**-11
# TVM sums from left to right, which loses far more than the frameworks' trees do. The tolerances
# of 16-bit floats allow for that already.
_NOISE_MARGIN, _NARROW_NOISE_MARGIN = 256, 8


def noise(output: Array, others: Iterable[Array]) -> float:
    """Estimate how far rounding may move an output, from other runs of the oracle."""
    margin = _NOISE_MARGIN if output.itemsize > 2 else _NARROW_NOISE_MARGIN
    return margin * max((largest_difference(output, other) for other in others), default=0.0)


def nudged(sample: Sample, ulps: float = _NUDGE_ULPS, seed: int = 0) -> Sample:
    """Move each float up or down by some units in its last place."""
    random, arrays = np.random.RandomState(seed), []
    for array in values.arrays_in(sample):
        if is_inexact(array.dtype) and array.dtype.kind != "c":
            step = ulps * epsilon_of(array.dtype)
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
    return _within(actual, expected, lambda place: rounding_of(expected[place]))


def without_fast_tanh(actual: list[Any], expected: list[Any]) -> list[Any]:
    """Excuse the error of the approximate tanh that fast math gives on a CUDA device."""
    return _within(actual, expected, lambda place: _FAST_TANH * largest_value(expected[place]))


def without_undefined(actual: list[Any], expected: list[Any], runs: list[list[Any]]) -> list[Any]:
    """Excuse the elements that differ among runs which settle an undefined result differently."""
    if not runs or any(differ_in_type(run, runs[0]) for run in (*runs, expected)):
        return actual
    masks = [
        np.any([(other != first) & (other == other) for other in others], axis=0)
        for first, *others in zip(*runs, strict=True)
    ]
    return _excused(actual, expected, masks)


def without_rounding(
    actual: list[Any], expected: list[Any], sample: Sample, oracle: Oracle, terms: int
) -> list[Any]:
    """Excuse an error that a change of the inputs in their last places would cause too."""
    if not _has_float_errors(actual, expected):
        return actual
    slopes = _slopes(sample, expected, oracle)
    margin = _SENSITIVITY_MARGIN * max(1, math.sqrt(terms / _TERMS_IN_THE_MARGIN))
    return _within(
        actual,
        expected,
        lambda place: margin * largest_value(slopes[place]) + rounding_of(expected[place]),
    )


def without_accumulation(
    actual: list[Any], expected: list[Any], sample: Sample, oracle: Oracle, terms: int
) -> list[Any]:
    """Excuse an output that is as near to the float64 result as a plain loop would leave it.

    Each addition rounds its partial sum, so the error grows with the root of the number of terms.
    The result shows how large those sums are. Where the terms cancel, its slope shows that.
    """
    if terms < FEWEST_TERMS or not _has_float_errors(actual, expected):
        return actual
    floats = (array.dtype for array in values.arrays_in(sample) if is_inexact(array.dtype))
    nudge = _NUDGE_ULPS * max(map(epsilon_of, floats), default=1)
    in_float64 = functools.cache(lambda: dict(enumerate(oracle.in_float64(sample) or ())))

    def is_honest(place: int, slope: Array) -> Any:
        got, wanted = actual[place], expected[place]
        sums = np.hypot(np.maximum(slope, np.median(slope)) / nudge, abs(_wide(wanted)) / 2)
        bound = epsilon_of(got.dtype) * math.sqrt(terms) * sums

        def shares(truth: Any) -> Array:
            error = abs(_wide(got) - _wide(truth))
            return np.where(np.isfinite(_wide(wanted)) & (error != 0), error / bound, 0)

        if not shares(wanted).max() <= _HOPELESS_SHARE:  # A run in float64 may be slow.
            return False
        exact = in_float64().get(place)
        found = shares(exact if exact is not None and np.shape(exact) == got.shape else wanted)
        # Rounding comes near its bound only here and there, while a fault does so throughout.
        is_typical = np.sqrt(np.mean(found**2)) <= _TYPICAL_SHARE + 1 / math.sqrt(got.size)
        return is_typical & (found <= 1) & np.isfinite(_wide(wanted))

    with np.errstate(all="ignore"):
        masks = [
            _is_float(expected[place]) and slope.size and is_honest(place, slope)
            for place, slope in enumerate(_slopes(sample, expected, oracle))
        ]
    return _excused(actual, expected, masks)


def float64_atol(sample: Sample, expected: list[Any], place: int, oracle: Oracle) -> float | None:
    """Give what float64 may lose of an output, or None unless the oracle keeps that precision.

    If it does, a change of the inputs that float32 would lose has its proportional effect.
    """
    fine, coarse = oracle.try_outputs([nudged(sample, _FINE_ULPS * n) for n in (1, _COARSER)])
    if not (fine and coarse) or differ_in_type(fine, expected) or differ_in_type(coarse, expected):
        return None
    with np.errstate(all="ignore"):
        small, large = (np.asarray(o[place] - expected[place]) for o in (fine, coarse))
        atol = largest_value(small) / _COARSER
        return atol if atol and largest_value(large / _COARSER - small) <= 10 * atol else None


def _slopes(sample: Sample, outputs: list[Any], oracle: Oracle) -> list[Array]:
    """Measure how far each element of the outputs typically moves when the inputs are nudged.

    Only a slope counts. A step, as `floor` has, is as large after one nudge as after two.
    """
    nudges = [nudged(sample, _NUDGE_ULPS * n, seed) for seed in range(_NUDGES) for n in (1, 2)]
    runs = oracle.try_outputs(nudges)
    squares = [np.zeros(np.shape(output)) for output in outputs]
    for once, twice in zip(runs[::2], runs[1::2], strict=True):
        if not (once and twice) or differ_in_type(once, outputs) or differ_in_type(twice, outputs):
            continue
        for square, *leaves in zip(squares, outputs, once, twice, strict=False):
            if _is_float(leaves[0]):
                start, near, far = map(_wide, leaves)
                with np.errstate(all="ignore"):
                    change = np.abs(near - start)
                    square += np.where(np.abs(far - near) > change / 4, change**2, 0)
    return [np.asarray(np.sqrt(square / _NUDGES)) for square in squares]


def _has_float_errors(actual: list[Any], expected: list[Any]) -> bool:
    if differ_in_type(actual, expected) or len(actual) != len(expected):
        return False
    pairs = zip(actual, expected, strict=True)
    return any(_is_float(wanted) and not np.array_equal(got, wanted) for got, wanted in pairs)


def _within(actual: list[Any], expected: list[Any], allowed: Callable[[int], float]) -> list[Any]:
    def is_near(place: int) -> Any:
        with np.errstate(all="ignore"):
            return abs(_wide(actual[place]) - _wide(expected[place])) <= allowed(place)

    if not _has_float_errors(actual, expected):
        return actual
    masks = [_is_float(leaf) and is_near(place) for place, leaf in enumerate(expected)]
    return _excused(actual, expected, masks)


def _wide(leaf: Any) -> Array:
    return np.asarray(leaf).astype("complex128" if np.iscomplexobj(leaf) else "float64")


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and is_inexact(leaf.dtype)


def _excused(actual: list[Any], expected: list[Any], masks: list[Any]) -> list[Any]:
    if differ_in_type(actual, expected) or not len(actual) == len(expected) == len(masks):
        return actual
    return [
        np.where(mask, wanted, got) if np.any(mask) else got
        for got, wanted, mask in zip(actual, expected, masks, strict=True)
    ]
