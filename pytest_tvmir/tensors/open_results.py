"""Tell a result that a framework leaves open from a wrong one: ties, and quantized rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, differ_in_type, step_of
from pytest_tvmir.tensors.dtypes import is_inexact

# Errors are biased if their sum lies this many standard deviations from 0. So it takes nine
# errors, if all of them go one way.
_DEVIATIONS = 3
# Biased results lie this many steps farther from the real values than the reference's, on average.
# Another rule for ties gives 0, and cutting off gives 0.5.
_FARTHER = 0.2
_MOST_TIES = 1 / 3  # Two rules for ties part on a quarter of the values at most, in practice.


def has_ties(array: Array, axis: int | None = None) -> bool:
    """Say whether two elements are equal, along an axis or else anywhere."""
    if axis is None or not array.ndim:
        array = array.reshape(-1)
        axis = 0
    ordered = np.moveaxis(np.sort(array, axis), axis, 0)
    return bool((ordered[1:] == ordered[:-1]).any())


def picks_the_same(operand: Array, axis: int, indices: Array, right_indices: Array) -> bool:
    """Say whether `indices` pick distinct elements with the values that the right ones pick."""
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


class Rounded(NamedTuple):
    """One output of one run."""

    actual: Any
    expected: Any
    unrounded: Callable[[], Array | None]


def is_biased(runs: Sequence[Rounded]) -> bool:
    """Say whether errors of one step go one way or towards zero, away from the real values."""
    step = step_of(runs[-1].expected)
    if not step or any(differ_in_type([run.actual], [run.expected]) for run in runs):
        return False

    def in_steps(arrays: Iterable[Any]) -> Array:
        return np.concatenate([np.asarray(array, "float64").ravel() / step for array in arrays])

    got = in_steps(run.actual for run in runs)
    wanted = in_steps(run.expected for run in runs)
    errors = np.round(got - wanted)
    is_off = abs(errors) == 1
    bias = max(abs(errors[is_off].sum()), abs((errors * np.sign(wanted))[is_off].sum()))
    if not bias or bias < _DEVIATIONS * math.sqrt(is_off.sum()):
        return False
    reals = [run.unrounded() for run in runs]
    if any(r is None or r.shape != run.actual.shape for r, run in zip(reals, runs, strict=True)):
        return bool(bias > _MOST_TIES * got.size)
    got, wanted, real = got[is_off], wanted[is_off], in_steps(reals)[is_off]
    # Equal values are rounded alike, so they count once.
    is_many = len(np.unique(real)) >= _DEVIATIONS**2 or bias == errors.size
    return bool(is_many and np.mean(abs(got - real) - abs(wanted - real)) > _FARTHER)
