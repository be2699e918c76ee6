"""Find the reason why a result cannot be judged, if there is one."""

from __future__ import annotations

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Blame, Ties
from pytest_tvmir.core.outcome import Doubt, Outcome
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.dtypes import is_inexact


def find_doubt(case: Case, outcome: Outcome) -> Doubt | None:
    if not outcome.failures:
        return Doubt.WEAK if outcome.weakness else None
    first = outcome.failures[0]
    if isinstance(first.cause, Ties):
        return Doubt.TIES
    if first.kind is SourceError:
        return Doubt.RANDOM if first.mismatch else Doubt.NO_REFERENCE
    if first.is_blamed_on(Blame.CAPTURE) and case.reference is None:
        return Doubt.NO_REFERENCE
    if not all(failure.is_in_values for failure in outcome.failures) or first.is_from_probe:
        return None
    if first.is_blamed_on(Blame.DRIFT):
        return Doubt.DRIFT
    inputs = values.arrays_in(Sample(case.inputs, case.kwargs))
    if not all(np.isfinite(array).all() for array in inputs if is_inexact(array.dtype)):
        return Doubt.NONFINITE_INPUTS
    return None
