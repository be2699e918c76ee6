"""Make a generated program, or some arrays, as small as they can be while a check still fails."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.failure import Failure, symptom
from pytest_tvmir.core.outcome import Outcome, Wrong
from pytest_tvmir.tensors.comparison import Array

_MOST_TRIES = 40  # Each is a whole check.
_MOST_CUTS = 12  # Each try is an import, a build and a run.
# These replace floats by ones that are easier to read. The plainest come first.
_PLAINER: tuple[Callable[[Array], Array], ...] = (
    lambda array: np.arange(1, array.size + 1).reshape(array.shape),
    lambda array: np.asarray(np.round(array) + 0.0),
    lambda array: np.asarray(np.round(array, 1)),
)


def with_a_shrunk_repro(
    outcome: Outcome, case: Case, evaluate: Callable[[Case], Outcome]
) -> Outcome:
    """Replace the repro of a generated program by that of a smaller one that fails alike."""
    status = outcome.status
    if not (case.simpler and isinstance(status, Wrong)):
        return outcome
    failure, *others = status.failures
    if not failure.repro:
        return outcome
    smallest = _smallest(case, failure, evaluate)
    if smallest is case:
        return outcome
    own = evaluate(smallest).status.failures
    if not (own and own[0].repro):
        return outcome
    failure = replace(failure, repro=replace(own[0].repro, longer_forms=(failure.repro.text,)))
    return replace(outcome, status=replace(status, failures=(failure, *others)))


def _smallest(case: Case, failure: Failure, evaluate: Callable[[Case], Outcome]) -> Case:
    tries, passed_over = 0, 0
    while case.simpler:
        # The candidates before the last one that was taken have failed already.
        for smaller in itertools.islice(case.simpler(), passed_over, None):
            passed_over += 1
            if smaller is None:
                continue
            tries += 1
            if tries > _MOST_TRIES:
                return case
            smaller = replace(
                case, model=smaller.model, passes=smaller.passes, simpler=smaller.simpler
            )
            found = evaluate(replace(smaller, is_expected=lambda failure: True)).status
            if isinstance(found, Wrong) and _signature(found.failures[0]) == _signature(failure):
                case = smaller
                passed_over -= 1
                break
        else:
            break
    return case


def _signature(failure: Failure) -> tuple[str, object]:
    return symptom(failure), failure.culprit.blame if failure.culprit else None


def shrink(arrays: Sequence[Array], still_fails: Callable[[Sequence[Array]], bool]) -> None:
    """Try smaller and plainer arrays. The last that `still_fails` accepts are the simplest."""
    original = arrays
    cuts = 0
    # Axes of one length are cut together, since the operator may need them to be equal.
    lengths = set(itertools.chain.from_iterable(array.shape for array in arrays))
    for length in sorted(lengths, reverse=True):
        current = length
        while current > 1 and cuts < _MOST_CUTS:
            for window in _windows(current):
                cuts += 1
                smaller = [
                    _cut(a, o.shape, length, window) for a, o in zip(arrays, original, strict=True)
                ]
                if still_fails(smaller):
                    arrays = smaller
                    current = window.stop - window.start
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
