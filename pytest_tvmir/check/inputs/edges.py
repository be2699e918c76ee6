"""Edge inputs, made from the given ones and from the numbers in the model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.further_inputs import Resizer

Arrays = list[Array]

_LANDMARKS = (0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -3.0)
_MOST_CONSTANTS = 12
_MOST_TILINGS = 24
_LARGEST_CONSTANT = 1e6


def usable_constants(numbers: Iterable[Any]) -> list[float]:
    """Fractions come first, since the whole numbers in a graph are mostly axes and sizes."""
    finite = {float(n) for n in numbers if abs(n) < _LARGEST_CONSTANT}
    return sorted(finite, key=lambda n: (n in _LANDMARKS, n.is_integer(), n))[:_MOST_CONSTANTS]


def edge_values(given: Arrays, constants: Sequence[float]) -> Iterator[Arrays]:
    yield from _changed(given, np.zeros_like)
    for signed in (np.negative, np.abs, lambda array: -np.abs(array)):
        yield [signed(array) if _is_signed(array) else array for array in given]
    yield from _changed(given, lambda array: np.resize(array.ravel()[:2], array.shape))  # Ties.
    lengths = sorted({size for array in given for size in array.shape})
    for index, array in enumerate(given):
        if array.dtype.kind == "i":  # As indices: the same places, counted from the end.
            for negative in (np.full_like(array, -1), *(_minus(array, n) for n in lengths)):
                yield with_one(given, index, negative)
    pools = [_pool(array.dtype, constants) for array in given]
    tilings = [list(_tilings(array, pool)) for array, pool in zip(given, pools, strict=True)]
    if len(given) > 1:  # All alike, for ties between inputs.
        yield [tiles[0] if tiles else array for array, tiles in zip(given, tilings, strict=True)]
    for index, tiles in enumerate(tilings):
        yield from (with_one(given, index, tile) for tile in tiles)


def nonfinite_values(given: Arrays) -> Iterator[Arrays]:
    import ml_dtypes

    for index, array in enumerate(given):
        extremes: list[Any] = []
        if is_inexact(array.dtype):
            limits = ml_dtypes.finfo(array.dtype)
            extremes = [np.nan, np.inf, -np.inf, limits.max, limits.min, limits.tiny, -0.0]
        elif array.dtype.kind in "iu":
            extremes = [np.iinfo(array.dtype).max, np.iinfo(array.dtype).min]
        for extreme in extremes if array.size else ():
            changed = array.copy()
            changed.flat[array.size // 2] = extreme
            yield with_one(given, index, changed)


def empty_tensors(given: Arrays, program: Program) -> Iterator[Arrays]:
    """Make each symbolic size zero, where its bounds allow. generated.py tries the other sizes."""
    tensors = [p for p in program.parameters() if p.kind == "tensor" and not p.is_optional]
    if [len(p.sizes or ()) for p in tensors] != [array.ndim for array in given]:
        return
    resizer = Resizer(tensors, given, program.size_bounds())
    empty = [old for old, (low, _) in resizer.ranges.items() if not low]
    for lengths in [dict.fromkeys(empty, 0), *({old: 0} for old in empty)] if empty else ():
        if resizer.elements(lengths) < math.inf:
            yield list(resizer.arguments(lengths, lambda _, old, shape: np.resize(old, shape)))


def _is_signed(array: Array) -> bool:
    return array.dtype.kind not in "ub"


def _minus(array: Array, number: int) -> Array:
    return np.asarray(array.astype("int64") - number).astype(array.dtype)


def with_one(given: Arrays, index: int, array: Array) -> Arrays:
    return [*given[:index], array, *given[index + 1 :]]


def _changed(given: Arrays, change: Any) -> Iterator[Arrays]:
    """Change all inputs, and then each one alone."""
    yield [change(array) for array in given]
    yield from (with_one(given, index, change(array)) for index, array in enumerate(given))


def _pool(dtype: np.dtype[Any], constants: Sequence[float]) -> Array:
    if dtype.kind == "b":
        return np.array([True, False, True, True])
    if is_inexact(dtype):
        with np.errstate(over="ignore"):
            exact = np.array(constants, dtype)
            beside = [np.nextafter(exact, np.array(way, dtype)) for way in (np.inf, -np.inf)]
        # Zero's neighbours are subnormal, and hardware may flush them.
        pool = np.concatenate(
            [np.array(_LANDMARKS, dtype), exact, -exact, *(b[exact != 0] for b in beside)]
        )
        return pool[np.isfinite(pool)]
    near = (
        (math.floor(c) - 1, math.floor(c), math.floor(c) + 1, -math.floor(c)) for c in constants
    )
    numbers = dict.fromkeys([*map(int, _LANDMARKS), *itertools.chain(*near)])
    return np.array([n for n in numbers if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)


def _tilings(array: Array, pool: Array) -> Iterator[Array]:
    """Yield as many arrays as it takes to hold each value of the pool."""
    starts = range(0, len(pool), array.size) if array.size else ()
    for start in starts[:_MOST_TILINGS] if starts else ():
        yield np.resize(np.roll(pool, -start), array.shape)
