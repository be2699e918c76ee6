"""Tell quantized values that were rounded from those that were cut off or shifted."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_tvmir.tensors.comparison import Array, differ_in_type, step_of

_DEVIATIONS = 3  # So it takes nine errors, if all of them go one way.
_FARTHER = 0.2  # In steps, on average over the errors. Ties give 0, and cutting off gives 0.5.
_MOST_TIES = 1 / 3  # Two rules for ties part on a quarter of the values at most, in practice.


def is_biased(actual: Any, expected: Any, unrounded: Callable[[], Array | None]) -> bool:
    """Say whether errors of one step go one way or towards zero, away from the real values."""
    if not (step := step_of(expected)) or differ_in_type([actual], [expected]):
        return False
    got, wanted = (np.asarray(array, "float64") / step for array in (actual, expected))
    errors = np.round(got - wanted)
    is_off = abs(errors) == 1
    lead = max(abs(errors[is_off].sum()), abs((errors * np.sign(wanted))[is_off].sum()))
    if not lead or lead < _DEVIATIONS * math.sqrt(is_off.sum()):
        return False
    real = unrounded()
    if real is None or real.shape != got.shape:
        return bool(lead > _MOST_TIES * got.size)
    got, wanted, real = got[is_off], wanted[is_off], real[is_off] / step
    # Equal values are rounded alike, so they count once.
    is_many = len(np.unique(real)) >= _DEVIATIONS**2 or lead == errors.size
    return bool(is_many and np.mean(abs(got - real) - abs(wanted - real)) > _FARTHER)
