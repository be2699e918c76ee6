"""Write arrays as Python source."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact

_WIDTH = 92  # Of a wrapped literal. It leaves some room for what stands before it on its line.
_MOST_REPEATS = 4  # More equal elements than this read better as a call of `full`.


class Verbatim(str):
    """Source code, which `repr` leaves as it is."""

    __repr__ = str.__str__


def literal(array: Array, library: str, most: int | None = None) -> str:
    """Write an array for "torch" or "np". Above `most` elements, write random ones of its range."""
    name, shape = array.dtype.name, tuple(array.shape)
    dtype = f"torch.{name}" if library == "torch" else f'"{name}"'
    if array.size == 0:
        return f"{library}.zeros({shape}, dtype={dtype})"
    if array.size > _MOST_REPEATS and (array == array.flat[0]).all():
        return f"{library}.full({shape}, {as_numbers(array.flat[0])}, dtype={dtype})"
    if most is None or array.size <= most:
        function = "torch.tensor" if library == "torch" else "np.array"
        return f"{function}({as_numbers(array)}, dtype={dtype})"
    finite = array[np.isfinite(array)].astype("float64")
    low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    if is_inexact(array.dtype):
        limits = f"{low:.3g}, {high:.3g}" if finite.size else "-1, 1"
        if library == "torch":
            return f"torch.empty({shape}).uniform_({limits}).to({dtype})"
        return f"np.random.uniform({limits}, {shape}).astype({dtype})"
    drawn = f"randint({int(low)}, {int(high) + 1}, {shape})"
    if library == "torch":
        return f"torch.{drawn}.to({dtype})"
    return f"np.random.{drawn}.astype({dtype})"


def wrapped(source: str) -> str:
    """Break a literal into lines. It holds no string with a blank, so any blank will do."""
    return textwrap.fill(
        source, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def as_numbers(value: Any) -> str:
    """Write a numpy scalar as a Python number, and an array as nested lists of them."""
    if np.ndim(value):
        return f"[{', '.join(map(as_numbers, value))}]"
    if value.dtype.kind == "c" or not is_inexact(value.dtype):
        return repr(value.item())
    return shortest_float(value) if np.isfinite(value) else f'float("{float(value)}")'


def shortest_float(number: Any) -> str:
    """Write the fewest digits that give a numpy float's bits back. numpy's choice may change."""
    exact = float(number)
    number = np.asarray(number)
    if exact.is_integer() and abs(exact) < 1e9:
        return repr(exact)
    with np.errstate(over="ignore"):
        for digits in range(1, 17):
            rounded = float(f"{exact:.{digits}g}")
            if np.array(rounded).astype(number.dtype).tobytes() == number.tobytes():
                return repr(rounded)
    return repr(exact)
