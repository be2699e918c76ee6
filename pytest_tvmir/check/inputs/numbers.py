"""Choose the values at which a program may go wrong: around its constants and its types' limits.

An overflow in the source leaves the result open. So where the source can overflow, large values
are tried only if something points at them, such as a threshold that only one side has.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of, limits_of, numpy_dtype

_MOST_NUMBERS = 24
_LARGEST_FLOAT = 1e6  # Beyond this, rounding hides all the other values of a sum.
_HEADROOM = 4
_LANDMARKS = (0, 1, -1, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5)
_BESIDE = 1 / 64  # Nearer neighbours would differ by no more than rounding in 16 bits.
_BITS_IN_A_POOL = 8  # Numbers within this factor, as a power of two, can share an input.


def pools_for(
    dtype: np.dtype[Any], dictionary: Dictionary, constants: Collection[float]
) -> list[Array]:
    """Give the values at, beside and beyond each number that matters, grouped by magnitude.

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
        least = int(np.iinfo(dtype).min) + is_unsafe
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
    """Give positive numbers. Those on which the two sides differ come first."""
    subject, source, top = dictionary.subject, dictionary.source, largest_of(dtype)
    known = source.operands | {n for n in constants if math.isfinite(n)}
    one_sided = sorted(known ^ subject.operands)
    limits = _limits(subject.casts | source.casts)
    reaches: list[tuple[Iterable[Any], Any]]
    if source.can_overflow:
        far = min(top / _HEADROOM, _LARGEST_FLOAT) if is_inexact(dtype) else top - 1
        # A float's square must fit, with room for a sum. Integers only wrap around.
        threshold_reach = top**0.45 if is_inexact(dtype) else top / _HEADROOM
        lost_by_the_importer = [n for n in one_sided if n not in source.operands]
        lost = filter(None, map(numpy_dtype, source.casts - subject.casts))
        was_widened = any(wider.itemsize > dtype.itemsize for wider in lost)
        reaches = [
            ([math.isqrt(int(top)), top // 2] if was_widened else [], top - 1),
            (_limits(subject.casts - source.casts), top - 1),
            (sorted(subject.thresholds ^ source.thresholds), top / _HEADROOM),
            ([*sorted(subject.operands - source.operands), *limits], far),
            ([*lost_by_the_importer, *sorted(subject.thresholds)], threshold_reach),
            ([*one_sided, *sorted(known)], min(math.sqrt(top) / _HEADROOM, far)),
        ]
    else:
        reaches = [([*one_sided, *limits, *limits_of(dtype.name), *sorted(known)], top)]
    found = [abs(n) for numbers, reach in reaches for n in numbers if abs(n) <= reach]
    if is_inexact(dtype):
        # Hardware may flush subnormal numbers.
        return list(dict.fromkeys(n for n in found if n > 1 / top * _HEADROOM**2))
    return list(dict.fromkeys(int(n) for n in found if n >= 1))


def _limits(dtypes: Iterable[str]) -> list[Any]:
    return [limit for name in sorted(dtypes) for limit in limits_of(name)]
