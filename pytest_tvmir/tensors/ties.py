"""Whether an order of equal elements is a valid one."""

from __future__ import annotations

import numpy as np

from pytest_tvmir.tensors.comparison import Array, Tolerance, compare
from pytest_tvmir.tensors.dtypes import is_inexact


def has_ties(array: Array, axis: int | None = None) -> bool:
    """Along an axis, or anywhere."""
    if axis is None or not array.ndim:
        array, axis = array.reshape(-1), 0
    ordered = np.moveaxis(np.sort(array, axis), axis, 0)
    return bool((ordered[1:] == ordered[:-1]).any())


def picks_the_same(operand: Array, axis: int, indices: Array, right_indices: Array) -> bool:
    """Whether `indices` pick distinct elements with the values that the right ones pick."""
    if indices.shape != right_indices.shape or indices.dtype.kind not in "iu" or not operand.ndim:
        return False
    if indices.ndim < operand.ndim:  # The axis was dropped, as by a median.
        indices, right_indices = (np.expand_dims(a, axis) for a in (indices, right_indices))
    is_inside = all(((a >= 0) & (a < operand.shape[axis])).all() for a in (indices, right_indices))
    if not is_inside or has_ties(indices, axis):
        return False
    got, wanted = (np.take_along_axis(operand, a, axis) for a in (indices, right_indices))
    # Rounding may swap two elements that are all but equal.
    is_wide = is_inexact(operand.dtype) and operand.itemsize > 2
    return not compare([got], [wanted], Tolerance(rtol=1e-6 if is_wide else 0, atol=0))
