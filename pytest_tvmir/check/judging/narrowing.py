"""Passes that narrow the floats are held to the tolerance of the narrowest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.ir.contents import Contents
from pytest_tvmir.tensors.comparison import Array, Tolerance, largest_value
from pytest_tvmir.tensors.dtypes import epsilon_of, numpy_dtype

_LOOSEST_SHARE = 0.02  # Of an output's largest value, so that a small one is still judged.


@dataclass(frozen=True)
class Precision:
    """What passes have done to the dtypes of a module."""

    narrowed_to: np.dtype[Any] | None = None
    """The coarsest float that they have brought in."""
    casts_outputs: bool = False
    """Whether they changed the dtypes of inputs, which those of the outputs may follow."""


def narrowest(before: Any, after: Any) -> np.dtype[Any] | None:
    """Find a coarse float that is new in a module, or that more values are now cast to."""
    old, new = Contents(before), Contents(after)
    finest = min(map(epsilon_of, floats_among(old.dtypes)), default=np.inf)
    gained = (new.dtypes - old.dtypes) | set(new.cast_counts - old.cast_counts)
    coarser = [dtype for dtype in floats_among(gained) if epsilon_of(dtype) > finest]
    return max(coarser, key=epsilon_of, default=None)


def floats_among(names: set[str]) -> list[np.dtype[Any]]:
    dtypes = (numpy_dtype(name) for name in sorted(names) if "float" in name)
    return [dtype for dtype in dtypes if dtype is not None]


def tolerance_of(expected: Array, dtype: np.dtype[Any], given: Tolerance) -> Tolerance:
    """Give the tolerance of an output that was computed in a narrower dtype than its own."""
    (rtol, atol), largest = given.for_dtype(dtype), largest_value(expected)
    if given.atol is None:  # The terms of a sum are rounded, however small the sum is.
        atol = min(atol, max(rtol, _LOOSEST_SHARE) * largest) + rtol * largest / 2
    return Tolerance(rtol, atol)
