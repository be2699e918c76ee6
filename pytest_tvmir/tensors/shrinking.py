"""Make some arrays as small and as plain as they can be while a test still fails on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pytest_tvmir.tensors.comparison import Array

_MOST_CUTS = 12  # Each try is an import, a build and a run.


def shrink(arrays: Sequence[Array], still_fails: Callable[[Sequence[Array]], bool]) -> None:
    """The last arrays that `still_fails` accepts are the simplest."""
    original, cuts = arrays, 0
    # Axes of one length are cut together, since the operator may need them to be equal.
    for length in sorted({size for array in arrays for size in array.shape}, reverse=True):
        current = length
        while current > 1 and cuts < _MOST_CUTS:
            for window in _windows(current):
                cuts += 1
                smaller = [
                    _cut(a, o.shape, length, window) for a, o in zip(arrays, original, strict=True)
                ]
                if still_fails(smaller):
                    arrays, current = smaller, window.stop - window.start
                    break
            else:
                break
    for change in _PLAINER:
        plainer = [change(a).astype(a.dtype) if a.dtype.kind == "f" else a for a in arrays]
        is_the_same = all(a.tobytes() == b.tobytes() for a, b in zip(arrays, plainer, strict=True))
        if is_the_same or still_fails(plainer):
            return


def _windows(length: int) -> Iterator[slice]:
    half = (length + 1) // 2
    yield slice(0, 1)
    if half > 1:
        yield slice(0, half)
    yield slice(length - half, length)


def _cut(array: Array, original: Sequence[int], length: int, window: slice) -> Array:
    return np.asarray(array[tuple(window if size == length else slice(None) for size in original)])


_PLAINER: tuple[Callable[[Array], Array], ...] = (
    lambda array: np.arange(1, array.size + 1).reshape(array.shape),
    lambda array: np.asarray(np.round(array) + 0.0),
    lambda array: np.asarray(np.round(array, 1)),
)
