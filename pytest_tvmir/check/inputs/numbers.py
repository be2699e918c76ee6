"""Choose the values at which a program may go wrong: around its constants and its types' limits.

An overflow in the source leaves the result open. So where the source can overflow, large values
are tried only if something in the subject points at them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of, limits_of, numpy_dtype
from pytest_tvmir.tensors.further_inputs import Fill

_MOST_NUMBERS = 16
_LARGEST_FLOAT = 1e6  # Beyond this, rounding hides all the other values of a sum.
_HEADROOM = 4
_LOOKED_AT, _FEWEST_DISTINCT = 1024, 3
_HALVES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5)
_BESIDE = 1 / 64  # Nearer neighbours would differ by no more than rounding in 16 bits.


def pools_for(
    dtype: np.dtype[Any], dictionary: Dictionary, constants: Iterable[Any]
) -> list[Array]:
    """Give the values at, beside and beyond each number that matters to inputs of a dtype."""
    if not limits_of(dtype.name):
        return []
    numbers = _numbers(dtype, dictionary, [n for n in constants if math.isfinite(n)])
    if is_inexact(dtype):
        around = [_HALVES, *(_around(n, n * _BESIDE, n) for n in numbers[:_MOST_NUMBERS])]
        low = -largest_of(dtype)
    else:
        around = [_around(int(n), 1, 1) for n in numbers[:_MOST_NUMBERS]]
        # Negating the least integer is undefined in the wide types, and dividing it by -1 traps.
        is_unsafe = dtype.kind == "i" and (dtype.itemsize > 2 or dictionary.source.can_overflow)
        low = int(np.iinfo(dtype).min) + is_unsafe
    return [np.array([n for n in pool if low <= n <= largest_of(dtype)], dtype) for pool in around]


def within_range_of(array: Array, constants: Iterable[Any]) -> Array:
    """Give values at and beside some numbers, no smaller or greater than a float array's own.

    An array with few distinct values may be a mask, so it gets none.
    """
    if array.dtype.kind != "f" or len(np.unique(array.flat[:_LOOKED_AT])) < _FEWEST_DISTINCT:
        return np.zeros(0, array.dtype)
    known = sorted({0.0, *(float(n) for n in constants if math.isfinite(n))}, key=abs)
    near = [n * (1 + step) for n in known[:_MOST_NUMBERS] for step in (0, _BESIDE, -_BESIDE)]
    candidates = dict.fromkeys([*near, _BESIDE, -_BESIDE, *_HALVES])
    return np.array([n for n in candidates if array.min() <= n <= array.max()], array.dtype)


def holding(pools: Mapping[np.dtype[Any], Array], start: int, others: Fill, seed: int) -> Fill:
    """Put each value of a pool once among random ones of its magnitude.

    A small array takes the values from `start` on. `others` makes the arrays that have no pool.
    """
    random = np.random.RandomState(seed)

    def fill(position: int, first: Array, shape: list[int]) -> Array:
        if (pool := pools.get(first.dtype)) is None:
            return others(position, first, shape)
        wide, size = pool.astype("float64"), math.prod(shape)
        shares = random.uniform(0.01, 0.99, size)
        array = (wide.min() * shares + wide.max() * (1 - shares)).astype(first.dtype)
        if first.dtype.kind in "iu":  # A small operand keeps the last digits of a large one.
            array = np.where(random.randint(0, 2, size), array, array % 9 + 1).astype(first.dtype)
        places = random.permutation(size)[: len(pool)]
        array[places] = np.roll(pool, -start)[: len(places)]
        return array.reshape(shape)

    return fill


def _numbers(dtype: np.dtype[Any], dictionary: Dictionary, constants: list[Any]) -> list[Any]:
    subject, source, top = dictionary.subject, dictionary.source, largest_of(dtype)
    added = subject.operands - source.operands
    known = [*sorted(source.operands - subject.operands), *sorted({*source.operands, *constants})]
    limits = [n for name in sorted(subject.casts | source.casts) for n in limits_of(name)]
    reaches: list[tuple[Iterable[Any], Any]]
    if not source.can_overflow:
        reaches = [([*added, *limits, *limits_of(dtype.name), *known, 0], top)]
    else:
        far = min(top / _HEADROOM, _LARGEST_FLOAT) if is_inexact(dtype) else top - 1
        new_limits = [n for name in sorted(subject.casts - source.casts) for n in limits_of(name)]
        lost = filter(None, map(numpy_dtype, source.casts - subject.casts))
        was_widened = any(wider.itemsize > dtype.itemsize for wider in lost)
        reaches = [
            ([math.isqrt(int(top)), top // 2] * was_widened + new_limits, top - 1),
            (filter(None, sorted(subject.thresholds ^ source.thresholds)), top / _HEADROOM),
            (filter(None, [*sorted(added), *limits]), far),
            (filter(None, known), min(math.sqrt(top) / _HEADROOM, far)),
        ]
    found = (abs(n) for numbers, reach in reaches for n in numbers if abs(n) <= reach)
    return list(dict.fromkeys(found if is_inexact(dtype) else map(int, found)))


def _around(number: Any, step: Any, least: Any) -> list[Any]:
    beside = [number, number + step, number - step, 2 * number + least]
    return [signed for n in beside for signed in (n, -n)]
