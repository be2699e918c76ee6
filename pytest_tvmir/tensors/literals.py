"""Write arrays as Python source."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np

from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact

_WIDTH = 92


class Verbatim(str):
    """Source code, which `repr` leaves as it is."""

    __repr__ = str.__str__


def literal(array: Array, library: str, most: int | None = None) -> str:
    """For "torch" or "np". Beyond `most` elements: random values in the same range."""
    name, shape = array.dtype.name, tuple(array.shape)
    dtype = f"torch.{name}" if library == "torch" else f'"{name}"'
    if array.size == 0:
        return f"{library}.zeros({shape}, dtype={dtype})"
    if array.size > 4 and (array == array.flat[0]).all():
        return f"{library}.full({shape}, {_nested(array.flat[0])}, dtype={dtype})"
    if most is None or array.size <= most:
        function = "torch.tensor" if library == "torch" else "np.array"
        return f"{function}({_nested(array)}, dtype={dtype})"
    finite = array[np.isfinite(array)].astype("float64")
    low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    if is_inexact(array.dtype):
        limits = f"{low:.3g}, {high:.3g}" if finite.size else "-1, 1"
        if library == "torch":
            return f"torch.empty({shape}).uniform_({limits}).to({dtype})"
        return f"np.random.uniform({limits}, {shape}).astype({dtype})"
    drawn = f"randint({int(low)}, {int(high) + 1}, {shape})"
    return (
        f"torch.{drawn}.to({dtype})" if library == "torch" else f"np.random.{drawn}.astype({dtype})"
    )


def wrapped(source: str, indent: str) -> str:
    """A literal over several lines. It holds no string with a blank, so any blank will do."""
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(source, _WIDTH, subsequent_indent=indent + "    ", **options)


def _nested(value: Any) -> str:
    if np.ndim(value):
        return f"[{', '.join(map(_nested, value))}]"
    if value.dtype.kind == "c" or not is_inexact(value.dtype):
        return repr(value.item())
    return shortest_float(value) if np.isfinite(value) else f'float("{float(value)}")'


def shortest_float(number: Any) -> str:
    """The fewest digits that give a numpy float's bits back. numpy's own choice may change."""
    exact, number = float(number), np.asarray(number)
    if exact.is_integer() and abs(exact) < 1e9:
        return repr(exact)
    with np.errstate(over="ignore"):
        for digits in range(1, 17):
            rounded = float(f"{exact:.{digits}g}")
            if np.array(rounded).astype(number.dtype).tobytes() == number.tobytes():
                return repr(rounded)
    return repr(exact)
