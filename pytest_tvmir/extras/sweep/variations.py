"""Vary one input of an operator: its shape, its values or its dtype. Nothing here is random."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.tensors.comparison import Array

Shape = tuple[int, ...]

DTYPES = ("float16", "float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "bool")
MOST_ELEMENTS = 2**14
"""No origin's input, and no variant's output, is larger."""
SCHEMA_SHAPES = ((3, 4), (2, 3, 4), (2, 3, 4, 5), (4,))
"""An operator that has no cases is tried on these."""
ALL_AXES = 64
"""As a count of leading axes, this is more than any input has."""
_SMALL = 64  # An input of so many elements is not worth cropping.
_SHORT_AXIS = 3  # A cropped axis still has a first, a middle and a last element.


def example(shape: Shape, dtype: str) -> Array:
    """Make a tensor of small values. Integers are 0 or 1, so that they may be indices."""
    count = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    values = ((count * 3 + 4) % 11 - 4) / 2 if np.dtype(dtype).kind == "f" else count % 2
    return np.asarray(values).astype(dtype)


def shapes_like(shape: Shape) -> Iterator[tuple[str, Shape]]:
    """Yield the other shapes to try in place of a shape, each with its name."""
    shapes = {
        "of rank 0": (),
        "of rank 1": shape[-1:] or (3,),
        "with one element": (1,),
        "with axes of length 1": (1,) * len(shape),
        "empty": (0, *shape[1:]),
        "without the first axis": shape[1:],
        "without the last axis": shape[:-1],
        "with a leading axis": (2, *shape),
        "with a leading axis of length 1": (1, *shape),
        "with a trailing axis of length 1": (*shape, 1),
        "with the first axis of length 1": (1, *shape[1:]),
        "with the last axis of length 1": (*shape[:-1], 1),
        "with only the first axis long": (*shape[:1], *(1,) * (len(shape) - 1)),
        "with only the second axis long": (*shape[1:2], *(1,) * (len(shape) - 2)),
        "with a longer last axis": (*shape[:-1], 2 * shape[-1] + 1) if shape else (),
    }
    # A shape that comes up twice has its first name, and its last place in the order.
    names = {new: name for name, new in reversed(shapes.items()) if new != shape}
    return ((name, new) for new, name in reversed(names.items()))


def resized(array: Array, shape: Sequence[int]) -> Array:
    return np.resize(array if array.size else np.ones((), array.dtype), shape)


def cropped(array: Array) -> Array:
    if array.size <= _SMALL:
        return array
    return np.array(array[(slice(_SHORT_AXIS),) * array.ndim])


def values_like(array: Array, rank: int) -> Iterator[tuple[str, Array]]:
    """Yield the other values to try in place of an array, each with its name.

    `rank` is that of the operator's first input, in case this array holds its axes.
    """

    def holding(*values: float) -> Callable[[], Any]:
        # Every second element stays as it is.
        is_kept = np.resize([False, True], array.shape)
        return lambda: np.where(is_kept, array, np.resize(np.repeat(values, 2), array.shape))

    changes: dict[str, Callable[[], Any]] = {"zeros": holding(0)}
    if array.dtype.kind in "fi":
        changes["mixed signs"] = lambda: abs(array) * np.resize([-1, 1, 1], array.shape)
        changes["negative values"] = lambda: -abs(array)
    if array.dtype.kind == "f":
        changes["NaN"] = holding(np.nan)
        changes["infinities"] = holding(np.inf, -np.inf)
        changes["halves"] = holding(0.5, -0.5, 1.5, -1.5, 2.5, -2.5)
        changes["large values"] = lambda: array * 40
    elif array.dtype.kind == "i":
        changes["places counted from the end"] = lambda: -1 - array
        changes["axes counted from the end"] = lambda: array - rank
        changes["values greater by 1"] = lambda: array + 1
        changes["values in reverse"] = lambda: array.ravel()[::-1].reshape(array.shape)
    elif array.dtype.kind == "b":
        changes["opposite values"] = lambda: ~array
    for name, change in changes.items():
        with np.errstate(all="ignore"):
            varied = np.array(change()).astype(array.dtype)
        if varied.tobytes() != array.tobytes():
            yield name, varied


def converted(array: Array, dtype: str) -> Array:
    """Convert an array. Floats become small nonzero integers, so that they may be divisors."""
    kind = np.dtype(dtype).kind
    with np.errstate(all="ignore"):
        if kind == "b" and array.dtype.kind != "b":
            return np.resize([True, False, False, True, True], array.shape)
        if kind in "iu" and array.dtype.kind == "f":
            whole = np.fmod(np.round(np.nan_to_num(array.astype("float64")) * 4), 10)
            array = np.where(whole == 0, 3, whole)
        return np.array(abs(array) if kind == "u" else array).astype(dtype)
