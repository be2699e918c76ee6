"""TVM's dtypes in numpy."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

_PACKED = re.compile(r"(u?int|float)[1246](_|$)")


def is_packed(name: str) -> bool:
    """Say whether an element has fewer than 8 bits. TVM packs those, and numpy does not."""
    return bool(_PACKED.match(name))


def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """Return numpy's dtype, or None for a packed or vector type, whose layout would differ."""
    import ml_dtypes  # Comes with TVM, and has bfloat16 and the 8-bit floats.

    scalar = getattr(ml_dtypes, name, None) or np.sctypeDict.get(name)
    return np.dtype(scalar) if scalar and not is_packed(name) else None


def is_inexact(dtype: np.dtype[Any]) -> bool:
    # By name, because the dtypes that ml_dtypes adds are outside numpy's hierarchy.
    return "float" in dtype.name or "complex" in dtype.name


def largest_of(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).max) if is_inexact(dtype) else int(np.iinfo(dtype).max)


def epsilon_of(dtype: np.dtype[Any]) -> float:
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).eps)


def limits_of(name: str) -> list[Any]:
    """Give the magnitudes past which a dtype loses values: by overflow, or by lack of digits."""
    dtype = numpy_dtype(name) if name else None
    if dtype is None or dtype.kind == "c":
        return []
    if is_inexact(dtype):
        return [largest_of(dtype), int(2 / epsilon_of(dtype))]
    return [largest_of(dtype)] if dtype.kind in "iu" else []
