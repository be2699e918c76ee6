"""Sorting and selecting ops may order equal elements in any way."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from pytest_tvmir.core.records import Case, Outcome
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Array

_ORDERS_TIES = re.compile(r"\.(arg)?sort\(|\.topk\(|\.median\(|\.unique\(")


def orders_ties(ir: str) -> bool:
    return bool(_ORDERS_TIES.search(ir))


def has_ties(arrays: Iterable[Array]) -> bool:
    return any(np.unique(array).size < array.size for array in arrays)


def may_be_tie_order(case: Case, outcome: Outcome) -> bool:
    """Whether the outputs differ only in values, and a sort of equal elements may be the cause."""
    return (
        all(failure.is_in_values for failure in outcome.failures)
        and orders_ties(outcome.ir or "")
        and has_ties(values.arrays_in(case.inputs))
    )
