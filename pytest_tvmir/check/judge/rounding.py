"""The rule for rounding. Passes that narrow the floats are held to the narrower tolerance.

Beyond the tolerance, an element may differ by `K * eps * sqrt(terms) * scale`. `eps` is that of the
narrowest float in use, and `terms` counts the longest sum. `scale` joins the size of the value with
its sensitivity: how far the reference moves when its inputs are nudged in their last digits.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.contents import Contents
from pytest_tvmir.tensors.comparison import (
    Array,
    Tolerance,
    compare,
    differ_in_type,
    largest_value,
    widened,
)
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact, numpy_dtype

K = 8  # One element may be this many typical errors off.
NUDGE_ULPS = 4  # A nudge must be large enough to survive the rounding of the input.
_LARGEST_NUDGE = 2.0**-5  # It must also stay small, or it would measure more than a slope.
_SEEDS = 3  # More would measure better, and each costs four runs of the reference.
_LARGE_OUTPUT = 2**18  # Elements. One seed must do for more, to spare the memory.
_FLOAT32_EPS = 2.0**-23
_LOOSEST_SHARE = 0.02  # Of an output's largest value, so that a small one is still judged.


@dataclass
class Response:
    """How the elements of one output answer to nudges of the inputs."""

    eps: float
    """The nudges were a few of these."""
    sensitivity: Array
    """The typical change, for a relative change of 1 in each input."""
    noise: Array
    """The part of the change that is not in proportion to the nudge: the reference's own error."""
    jump: Array
    """The largest change that is a step and not a slope, as at a threshold."""
    is_unstable: Array
    """Whether a nudge makes it overflow, leave its domain or lose its first digit."""

    def error_of_one_step(self, expected: Array, eps: float) -> Array:
        """Return the typical error of one rounding, or of the reference's own if that is coarser.

        A few nudges may miss an element by chance, so none counts as less than the median one.
        """
        size = np.nan_to_num(abs(widened(expected)), nan=0, posinf=0)
        sensitivity = np.maximum(self.sensitivity, np.median(self.sensitivity))
        error = eps * np.hypot(sensitivity, size)
        if eps >= self.eps:  # The sensitivity has the noise in it already.
            return np.asarray(error)
        return np.asarray(error + np.maximum(self.noise, np.median(self.noise)))


def responses(
    oracle: Oracle, sample: Sample, expected: Outputs, eps: float, terms: int
) -> list[Response] | None:
    """Measure how each output answers to nudges. Return None if the reference is random."""
    # A nudge that float32 keeps shows whether a float64 reference goes through float32.
    eps = max(eps, _FLOAT32_EPS)
    nudge = NUDGE_ULPS * eps * max(1, math.sqrt(terms) / 4)
    nudge = min(nudge, max(_LARGEST_NUDGE, 2 * eps))
    is_large = sum(map(np.size, expected)) > _LARGE_OUTPUT
    seeds = range(1 if is_large else _SEEDS)
    nudges = []
    for seed, share in itertools.product(seeds, (nudge, -nudge)):
        nudges += _once_and_twice(sample, nudged(sample, share, seed))
    again, *runs = oracle.try_outputs([sample, *nudges])
    if again is None or compare(again, expected, Tolerance()):
        return None
    pairs = []
    for near, far in zip(runs[::2], runs[1::2], strict=True):
        if near and far and not (differ_in_type(near, expected) or differ_in_type(far, expected)):
            pairs.append((near, far))
    return [
        _response(output, [(near[place], far[place]) for near, far in pairs], nudge, eps)
        for place, output in enumerate(expected)
    ]


def is_rounding(error: Array, tolerated: Array, typical: Array, is_judged: Array) -> Array:
    """Say which errors rounding explains.

    Rounding comes near its bound only here and there. A small fault does so throughout, and then
    none is explained.
    """
    shares = np.where(error == 0, 0, error / np.maximum(tolerated, typical))
    counted = shares[is_judged & np.isfinite(shares)]
    if counted.size and np.sqrt(np.mean(counted**2)) > 1 + 5 / math.sqrt(counted.size):
        return np.zeros(error.shape, bool)
    return np.asarray(error <= tolerated + K * typical)


def growth(terms: int, may_be_systematic: bool) -> float:
    """Return the typical error of a sum that is added up from left to right, in units of eps.

    The errors of random terms partly cancel. Those of equal terms may all go one way.
    """
    return 1 + math.sqrt(terms) / 4 + (terms / 8 if may_be_systematic else 0)


def _once_and_twice(sample: Sample, near: Sample) -> list[Sample]:
    """Return a nudged sample, and one that is nudged twice as far.

    An element stays where its dtype cannot hold twice the step, which would look like noise.
    """
    once, twice = [], []
    for start, moved in zip(values.arrays_in(sample), values.arrays_in(near), strict=True):
        if not is_inexact(start.dtype):
            once.append(start)
            twice.append(start)
            continue
        exact = 2 * widened(moved) - widened(start)
        is_held = widened(np.asarray(exact, start.dtype)) == exact
        once.append(np.where(is_held, moved, start))
        twice.append(np.where(is_held, np.asarray(exact, start.dtype), start))
    return [values.with_arrays(sample, arrays) for arrays in (once, twice)]


def _response(output: Any, pairs: list[tuple[Any, Any]], nudge: float, eps: float) -> Response:
    """Sum up the runs for one output. Each pair has its values after one nudge and after two."""
    if output is None:  # It has no elements to move.
        output, pairs = 0, []
    start = widened(np.asarray(output))
    slopes, noise, jump = (np.zeros(start.shape) for _ in range(3))
    is_unstable = np.zeros(start.shape, bool)
    for pair in pairs:
        near, far = (widened(np.asarray(leaf)) for leaf in pair)
        first, second = abs(near - start), abs(far - near)
        is_finite = np.isfinite(near) & np.isfinite(far) & np.isfinite(start)
        # A slope gives two like changes, where a step gives only one.
        is_a_slope = is_finite & (np.minimum(first, second) >= np.maximum(first, second) / 4)
        slopes += np.where(is_a_slope, first**2, 0)
        noise += np.where(is_a_slope, abs(far - 2 * near + start) ** 2, 0)
        jump = np.maximum(jump, np.where(is_finite & ~is_a_slope, np.maximum(first, second), 0))
        is_unstable |= ~is_finite | ((start != 0) & (first > abs(start) / 2))
    count = max(len(pairs), 1)
    return Response(eps, np.sqrt(slopes / count) / nudge, np.sqrt(noise / count), jump, is_unstable)


def nudged(sample: Sample, share: float, seed: int | None) -> Sample:
    """Move each float up or down by a share of itself. With no seed, all move the same way."""
    random = np.random.RandomState(seed or 0)
    arrays = []
    for array in values.arrays_in(sample):
        if is_inexact(array.dtype):
            signs = 1 if seed is None else random.choice(np.array([-1, 1], "int8"), array.shape)
            array = np.asarray(widened(array) * (1 + share * signs), array.dtype)
        arrays.append(array)
    return values.with_arrays(sample, arrays)


@dataclass(frozen=True)
class Precision:
    """What passes have done to the dtypes of a module."""

    narrowed_to: np.dtype[Any] | None = None
    """The coarsest float that they have brought in."""
    casts_outputs: bool = False
    """Whether they changed the dtypes of inputs, which those of the outputs may follow."""


def narrowest(before: Any, after: Any) -> np.dtype[Any] | None:
    """Find a coarse float that is new in a module, or that more values are now cast to."""
    old, new = Contents(before), Contents(after)
    finest = min(map(epsilon_of, floats_among(old.dtypes)), default=np.inf)
    gained = (new.dtypes - old.dtypes) | set(new.cast_counts - old.cast_counts)
    coarser = [dtype for dtype in floats_among(gained) if epsilon_of(dtype) > finest]
    return max(coarser, key=epsilon_of, default=None)


def floats_among(names: set[str]) -> list[np.dtype[Any]]:
    dtypes = (numpy_dtype(name) for name in sorted(names) if "float" in name)
    return [dtype for dtype in dtypes if dtype is not None]


def tolerance_of(expected: Array, dtype: np.dtype[Any], given: Tolerance) -> Tolerance:
    """Return the tolerance of an output that was computed in a narrower dtype than its own."""
    rtol, atol = given.for_dtype(dtype)
    largest = largest_value(expected)
    if given.atol is None:  # The terms of a sum are rounded, however small the sum is.
        atol = min(atol, max(rtol, _LOOSEST_SHARE) * largest) + rtol * largest / 2
    return Tolerance(rtol, atol)
