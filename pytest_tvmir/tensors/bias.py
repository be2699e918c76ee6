"""Tell quantized values that were rounded from those that were cut off or shifted."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.tensors.comparison import Array, differ_in_type, step_of

_DEVIATIONS = 3  # So it takes nine errors, if all of them go one way.
_FARTHER = 0.2  # In steps, on average over the errors. Ties give 0, and cutting off gives 0.5.
_MOST_TIES = 1 / 3  # Two rules for ties part on a quarter of the values at most, in practice.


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

    got, wanted = in_steps(run.actual for run in runs), in_steps(run.expected for run in runs)
    errors = np.round(got - wanted)
    is_off = abs(errors) == 1
    lead = max(abs(errors[is_off].sum()), abs((errors * np.sign(wanted))[is_off].sum()))
    if not lead or lead < _DEVIATIONS * math.sqrt(is_off.sum()):
        return False
    reals = [run.unrounded() for run in runs]
    if any(r is None or r.shape != run.actual.shape for r, run in zip(reals, runs, strict=True)):
        return bool(lead > _MOST_TIES * got.size)
    got, wanted, real = got[is_off], wanted[is_off], in_steps(reals)[is_off]
    # Equal values are rounded alike, so they count once.
    is_many = len(np.unique(real)) >= _DEVIATIONS**2 or lead == errors.size
    return bool(is_many and np.mean(abs(got - real) - abs(wanted - real)) > _FARTHER)
