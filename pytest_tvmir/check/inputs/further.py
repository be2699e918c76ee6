"""Add the further inputs that the reference accepts, as far as a count of work allows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.check.inputs.candidates import Candidates
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judging.oracle import Outputs
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import Tolerance, compare

# In multiplications. Unscheduled code for the CPU does this many in about a second.
WORK = 2**30
_FEWEST = 2  # A test's model runs this many, however large it is.
_MOST_ALONE = 64


def add_further_samples(inputs: Inputs, candidates: Candidates, dictionary: Dictionary) -> bool:
    """Give other values and other sizes the budget each. Say whether all the values fitted."""
    fewest = 0 if inputs.frontend.case.is_automatic else _FEWEST
    affordable = max(fewest, WORK // dictionary.work(candidates.slots.arguments))
    ignored = _ignored_inputs(inputs, candidates, affordable)
    for place in ignored:
        candidates.slots[place].may_change = False
    remaining = filter(None, candidates.values())
    changes = list(itertools.islice(remaining, affordable))
    resized = list(_affordable_sizes(inputs, candidates, dictionary, fewest))
    # A compiled reference is built for each batch, so there are as few as possible.
    samples = [*map(candidates.slots.sample, changes), *resized]
    answers = inputs.answers(samples)
    # The reference may mind the values of only one input.
    alone = [
        {place: array}
        for change, outputs in zip(changes, answers, strict=False)
        if len(change) > 1 and not _tells_something(outputs)
        for place, array in change.items()
    ]
    retried = list(map(candidates.slots.sample, alone[: min(_MOST_ALONE, affordable)]))
    for sample, outputs in zip(samples + retried, answers + inputs.answers(retried), strict=True):
        if outputs is None or not _tells_something(outputs):
            continue
        if not (ignored and _is_as_at_first(inputs, outputs)):
            inputs.add(sample, outputs)
    return next(remaining, None) is None


def _affordable_sizes(
    inputs: Inputs, candidates: Candidates, dictionary: Dictionary, fewest: int
) -> Iterator[Sample]:
    spent = 0
    for count, sample in enumerate(candidates.resized()):
        spent += dictionary.work(inputs.frontend.arguments(sample))
        if spent > WORK and count >= fewest:
            return
        yield sample


def _tells_something(outputs: Outputs | None) -> bool:
    return outputs is not None and any(map(_can_be_judged, outputs or [None]))


def _can_be_judged(output: Any) -> bool:
    if not isinstance(output, np.ndarray) or not output.size:
        return True
    return bool(np.isfinite(output).any())


def _ignored_inputs(inputs: Inputs, candidates: Candidates, most: int) -> set[int]:
    """Find the inputs for which a test's reference has stored the values that the test gives."""
    if inputs.are_made or not inputs.oracle.is_the_tests_own:
        return set()
    ignored = set(range(len(candidates.slots)))
    varied = set()
    for changes in itertools.islice(candidates.values(), most):
        for place in ignored & changes.keys():
            (outputs,) = inputs.answers([candidates.slots.sample({place: changes[place]})])
            varied.add(place)
            if outputs is not None and not _is_as_at_first(inputs, outputs):
                ignored.remove(place)
        if not ignored:
            break
    return ignored & varied


def _is_as_at_first(inputs: Inputs, outputs: Outputs) -> bool:
    return compare(outputs, inputs.expected[FIRST], Tolerance(0, 0)) is None
