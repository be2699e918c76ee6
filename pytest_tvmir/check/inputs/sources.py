"""The values that further inputs hold: random ones, and those around a program's constants.

A source makes one array, given the first one of that input. Nothing here knows what is valid.

An overflow in the model leaves the result open. So where the model can overflow, large values
are tried only if something points at them, such as a threshold that only one side has.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of, limits_of, numpy_dtype

_SMALLEST = 2.0**-10  # Of the mixed magnitudes. Below this, the usual `atol` hides any error.
_LARGEST = 2.0**12  # Above this, rounding hides all the other terms of a sum.
_STEPS_IN_ONE = 256  # Values far from zero are rounded to such steps, which float32 holds exactly.
_MOST_NUMBERS = 24  # Of a program's constants. Each takes up eight elements of the samples.
_LARGEST_FLOAT = 1e6  # Beyond this, rounding hides all the other values of a sum.
_HEADROOM = 4  # A number keeps this factor from the end of its dtype, since a pool doubles it.
_LANDMARKS = (0, 1, -1, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5)  # The halves tell the roundings apart.
_BESIDE = 1 / 64  # Nearer neighbours would differ by no more than rounding in 16 bits.
_BITS_IN_A_POOL = 8  # Numbers within this factor, as a power of two, can share an input.


class Limits(NamedTuple):
    """How large a value may be before a right program can overflow on it."""

    peak: float
    """A few floats may be this large."""
    bulk: float
    """All floats may be this large."""


Source = Callable[[Array, np.random.RandomState, Limits], Array]


def between(floats: tuple[float, float], integers: tuple[int, int]) -> Source:
    """Draw each element from the range for its dtype."""

    def source(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
        if not is_inexact(first.dtype):
            return _integers(first, random, *integers)
        largest = max(1.0, *map(abs, floats))
        shrunk = min(1.0, limits.bulk / largest, largest_of(first.dtype) / largest)
        return np.asarray(random.uniform(*floats, first.shape) * shrunk, first.dtype)

    return source


def far_from_zero(floats: tuple[float, float], integers: tuple[int, int]) -> Source:
    """Leave the last digits zero, so that a right formula takes their differences exactly."""

    def source(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
        array = between(floats, integers)(first, random, limits)
        if not is_inexact(first.dtype) or first.itemsize <= 2:
            return array
        return np.asarray(np.round(array * _STEPS_IN_ONE) / _STEPS_IN_ONE, first.dtype)

    return source


def mixed_magnitudes(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    """Draw floats of both signs whose exponents are spread evenly."""
    signs = random.choice([-1, 1], first.shape)
    if not is_inexact(first.dtype):
        return _integers(first, random, -100, 100)
    largest = min(_LARGEST, limits.peak, largest_of(first.dtype))
    exponents = random.uniform(math.log2(_SMALLEST), math.log2(largest), first.shape)
    return np.asarray(signs * 2**exponents, first.dtype)


def whole_range(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    """Reach the largest values of the dtype. Half of the integers are powers of two."""
    if first.dtype.kind == "b" or (is_inexact(first.dtype) and first.itemsize <= 2):
        return mixed_magnitudes(first, random, limits)
    signs = 1 if first.dtype.kind == "u" else random.choice([-1, 1], first.shape)
    bits = math.log2(largest_of(first.dtype))
    exponents = random.uniform(0, bits * 0.999, first.shape)
    if not is_inexact(first.dtype):
        near_the_top = bits - random.uniform(0.01, 1, first.shape)
        exponents = np.where(random.randint(0, 2, first.shape), np.floor(exponents), near_the_top)
    return np.asarray(signs * 2**exponents, first.dtype)


def one_peak(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    """Make one element large. That moves a quantized softmax, whose outputs share one total."""
    if first.dtype.kind not in "iu" or first.itemsize > 2:
        return first
    peaked = np.full_like(first, np.iinfo(first.dtype).min)
    peaked.flat[first.size // 2 : first.size // 2 + 1] = np.iinfo(first.dtype).max
    return peaked


def with_a_zero_row(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    array = between((-2, 2), (-9, 9))(first, random, limits)
    if array.ndim > 1 and array.size > array.shape[-1]:
        array.reshape(-1, array.shape[-1])[0] = 0
    return array


def on_a_grid(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    """Draw multiples of 1/16. Their arithmetic is mostly exact, so results fall on thresholds."""
    if not is_inexact(first.dtype):
        return _integers(first, random, -2, 2)
    return np.resize(random.permutation(64) / 16 - 2, first.shape).astype(first.dtype)


def within_own_range(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
    """Draw from the range that the test has chosen, which is likely valid in other sizes too."""
    if first.dtype.kind == "b" or not first.size or not np.isfinite(first).all():
        return first
    if is_inexact(first.dtype):
        drawn = random.uniform(float(first.min()), float(first.max()), first.shape)
        return np.asarray(drawn, first.dtype)
    return random.permutation(first.ravel()).reshape(first.shape)


ZEROS = between((0, 0), (0, 0))


def _integers(first: Array, random: np.random.RandomState, low: int, high: int) -> Array:
    if first.dtype.kind == "b":
        if low < 0 < high:
            return np.asarray(random.randint(0, 2, first.shape) > 0)
        return np.full(first.shape, high > 0)
    limits = np.iinfo(first.dtype)
    if limits.min == 0 and high < 0:
        low, high = -high, -low
    drawn = random.randint(max(low, limits.min), min(high, limits.max) + 1, first.shape)
    return np.asarray(drawn, first.dtype)


def holding(pool: Array, start: int) -> Source:
    """Put each value of a pool once among random ones of its magnitude.

    An array that is smaller than the pool takes the values from `start` on.
    """

    def source(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
        shares = random.uniform(0.01, 0.99, first.size)
        array = (float(pool.min()) * shares + float(pool.max()) * (1 - shares)).astype(first.dtype)
        if first.dtype.kind in "iu":
            # A small operand keeps the last digits of a large one.
            is_small = random.randint(0, 2, first.size)
            array = np.where(is_small, array % 9 + 1, array).astype(first.dtype)
        places = random.permutation(first.size)[: len(pool)]
        array[places] = np.roll(pool, -start)[: len(places)]
        return array.reshape(first.shape)

    return source


def short_of(end: float) -> Source:
    """Draw values beyond the largest number of a pool, given its end, which is twice that."""

    def source(first: Array, random: np.random.RandomState, limits: Limits) -> Array:
        return np.asarray(end * random.uniform(0.6, 0.9, first.shape), first.dtype)

    return source


def indices(first: Array, random: np.random.RandomState, ends: tuple[int, int]) -> Array:
    """Make indices from one end of a table to the other, which hold both ends if they can."""
    low, high = ends
    spread = [low, high, *random.permutation(np.arange(low + 1, high))[: first.size]]
    # They repeat only where they must, since a scatter leaves repeated ones open.
    return np.resize(spread, first.shape).astype(first.dtype)


def pools_for(
    dtype: np.dtype[Any], dictionary: Dictionary, constants: Collection[float]
) -> list[Array]:
    """Return the values at, beside and beyond each number that matters, grouped by magnitude.

    `constants` are those of the reference, which still has a number that the IR has lost.
    """
    if not limits_of(dtype.name):
        return []
    largest = largest_of(dtype)
    if is_inexact(dtype):
        least = -largest
    else:
        # Negating the least integer is undefined in the wide types, and dividing it by -1 traps.
        is_unsafe = dtype.kind == "i" and (dtype.itemsize > 2 or dictionary.source.can_overflow)
        least = int(np.iinfo(dtype).min)
        if is_unsafe:
            least += 1
    pools: dict[int, list[Any]] = defaultdict(list)
    for number in _numbers(dtype, dictionary, constants)[:_MOST_NUMBERS]:
        step = number * _BESIDE if is_inexact(dtype) else 1
        around = [number, number + step, number - step, 2 * number + step]
        pools[round(math.log2(number) / _BITS_IN_A_POOL)] += [*around, *(-n for n in around)]
    pools[0] += _LANDMARKS if is_inexact(dtype) else map(int, _LANDMARKS)
    return [
        np.array([n for n in dict.fromkeys(pool) if least <= n <= largest], dtype)
        for pool in pools.values()
    ]


def _numbers(dtype: np.dtype[Any], dictionary: Dictionary, constants: Iterable[float]) -> list[Any]:
    """Return the magnitudes of the numbers that matter, without repeats."""
    found = []
    for numbers, reach in _groups_of_numbers(dtype, dictionary, constants):
        found += [abs(n) for n in numbers if abs(n) <= reach]
    if is_inexact(dtype):
        smallest = 1 / largest_of(dtype) * _HEADROOM**2  # Hardware may flush subnormal numbers.
        return list(dict.fromkeys(n for n in found if n > smallest))
    return list(dict.fromkeys(int(n) for n in found if n >= 1))


def _groups_of_numbers(
    dtype: np.dtype[Any], dictionary: Dictionary, constants: Iterable[float]
) -> Iterator[tuple[list[Any], Any]]:
    """Yield groups of numbers, each with the largest magnitude that is safe to try for it.

    Those on which the subject and the source differ come first, and may be the largest.
    """
    subject, source = dictionary.subject, dictionary.source
    top = largest_of(dtype)
    known = source.operands | {n for n in constants if math.isfinite(n)}
    one_sided = sorted(known ^ subject.operands)
    limits = _limits(subject.casts | source.casts)
    if not source.can_overflow:
        yield [*one_sided, *limits, *limits_of(dtype.name), *sorted(known)], top
        return

    if is_inexact(dtype):
        far = min(top / _HEADROOM, _LARGEST_FLOAT)
        threshold_reach = top**0.45  # The square must fit, with room for a sum.
    else:  # Integers only wrap around.
        far = top - 1
        threshold_reach = top / _HEADROOM
    lost_casts = filter(None, map(numpy_dtype, source.casts - subject.casts))
    if any(wider.itemsize > dtype.itemsize for wider in lost_casts):
        yield [math.isqrt(int(top)), top // 2], top - 1
    yield _limits(subject.casts - source.casts), top - 1
    yield sorted(subject.thresholds ^ source.thresholds), top / _HEADROOM
    yield [*sorted(subject.operands - source.operands), *limits], far
    lost_by_the_importer = [n for n in one_sided if n not in source.operands]
    yield [*lost_by_the_importer, *sorted(subject.thresholds)], threshold_reach
    yield [*one_sided, *sorted(known)], min(math.sqrt(top) / _HEADROOM, far)


def _limits(dtypes: Iterable[str]) -> list[Any]:
    return [limit for name in sorted(dtypes) for limit in limits_of(name)]
