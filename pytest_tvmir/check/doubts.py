"""Find the reason why a result cannot be judged, if there is one."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Blame
from pytest_tvmir.core.outcome import Doubt, Outcome
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact

# These may order equal elements in any way.
_ORDERING_OPS = {
    f"{dialect}{op}"
    for dialect in ("relax.", "")
    for op in ("sort", "argsort", "topk", "median", "unique")
}


def find_doubt(case: Case, outcome: Outcome) -> Doubt | None:
    if not outcome.failures:
        return Doubt.WEAK if outcome.weakness else None
    first = outcome.failures[0]
    if first.kind is SourceError:
        return Doubt.RANDOM if first.mismatch else Doubt.NO_REFERENCE
    if not all(failure.is_in_values for failure in outcome.failures) or first.is_from_probe:
        return None
    inputs = values.arrays_in((case.inputs, dict(case.kwargs)))
    if orders_ties(outcome.ops) and has_ties(inputs):
        return Doubt.TIES
    if first.is_blamed_on(Blame.DRIFT):
        return Doubt.DRIFT
    if not all(np.isfinite(array).all() for array in inputs if is_inexact(array.dtype)):
        return Doubt.NONFINITE_INPUTS
    return None


def orders_ties(ops: Iterable[str]) -> bool:
    return not _ORDERING_OPS.isdisjoint(ops)


def has_ties(arrays: Iterable[Array]) -> bool:
    return any(np.unique(array).size < array.size for array in arrays)
