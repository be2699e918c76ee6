"""Passes that narrow the floats are held to the tolerance of the narrowest."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.core.failure import Blame, Culprit
from pytest_tvmir.ir.walking import dtypes_in
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, largest_value, passing_atol
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact, numpy_dtype

_LOOSEST_SHARE = 0.02  # Of an output's largest value, so that a small one is still judged.
_DRIFT = 4
_CHANGES_DTYPES = re.compile(
    r"precision|quantiz|d(ata)?_?type|(float|[bf]p?f?)(4|8|16|32)|UpdateParam", re.IGNORECASE
)


@dataclass(frozen=True)
class Precision:
    """What passes have done to the dtypes of a module."""

    narrowed_to: np.dtype[Any] | None = None
    """The coarsest float that they have brought in."""
    casts_outputs: bool = False
    """Whether they changed the dtypes of inputs, which those of the outputs may follow."""
    adds_casts: bool = False
    is_meant: bool = False
    """Whether it is the job of one of them to change dtypes, or the test has stated an `rtol`."""


def is_meant_to_narrow(names: Collection[str]) -> bool:
    return any(map(_CHANGES_DTYPES.search, names))


def narrowest(before: Any, after: Any, names: Collection[str]) -> np.dtype[Any] | None:
    def floats(module: Any) -> dict[np.dtype[Any], float]:
        dtypes = (numpy_dtype(name) for name in dtypes_in(module) if "float" in name)
        return {dtype: epsilon_of(dtype) for dtype in dtypes if dtype}

    old, new = floats(before), floats(after)
    finest = min(old.values(), default=np.inf)
    # That pass also moves work into a dtype that some of the module had already.
    known = () if "ToMixedPrecision" in names else old
    coarser = [dtype for dtype in new if dtype not in known and new[dtype] > finest]
    return max(coarser, key=new.__getitem__, default=None)


def _tolerance_of(expected: Array, dtype: np.dtype[Any], given: Tolerance) -> Tolerance:
    (rtol, atol), largest = given.for_dtype(dtype), largest_value(expected)
    if given.atol is None:  # The terms of a sum are rounded, however small the sum is.
        atol = min(atol, max(rtol, _LOOSEST_SHARE) * largest) + rtol * largest / 2
    return Tolerance(rtol, atol)


def beyond_narrowing(
    found: Counterexample, dtype: np.dtype[Any], given: Tolerance, terms: int
) -> Counterexample | None:
    """Give what is left of a mismatch under the tolerance of `dtype`, for sums of `terms`."""
    # Each addition rounds its partial sum, so the error grows with the root of their number.
    drift = max(_DRIFT * given.for_dtype(dtype)[0], epsilon_of(dtype) * math.sqrt(terms))
    failure = found.failure
    if not (failure.is_in_values and failure.mismatch):
        return found
    for index, aspect in failure.mismatch.wrong:
        got, wanted = np.asarray(found.actual[index]), np.asarray(found.expected[index])
        tolerance = _tolerance_of(wanted, dtype, given)
        if mismatch := compare([got], [wanted], tolerance):
            failure = replace(failure, mismatch=replace(mismatch, wrong=((index, aspect),)))
            if is_inexact(got.dtype) and _is_drift(got, wanted, drift):
                culprit = Culprit(
                    Blame.DRIFT, dtype.name, passing_atol=passing_atol([got], [wanted], tolerance)
                )
                failure = replace(failure, culprit=culprit)
            return replace(found, failure=failure, tolerance=tolerance)
    return None


def _is_drift(actual: Array, expected: Array, share: float) -> bool:
    """Rounding in a long sum can exceed the tolerance here and there, and stay small overall."""
    with np.errstate(all="ignore"):
        got, wanted = actual.astype("float64"), expected.astype("float64")
        return bool(
            np.linalg.norm((got - wanted).ravel()) <= share * np.linalg.norm(wanted.ravel())
        )
