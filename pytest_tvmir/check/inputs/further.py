"""Add the further inputs that the reference accepts, as far as a count of work allows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.check.inputs.candidates import Candidates
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.slots import Changes
from pytest_tvmir.check.judging.oracle import Outputs
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import Tolerance, compare

# In multiplications. Unscheduled code for the CPU does this many in about a second.
WORK = 2**30
_FEWEST = 2  # A test's model runs this many, however large it is.
_MOST_ALONE = 64

Answered = list[tuple[Sample, Outputs]]


def add_further_samples(inputs: Inputs, candidates: Candidates, dictionary: Dictionary) -> bool:
    """Give other values and other sizes the budget each. Say whether all the values fitted."""
    fewest = 0 if inputs.frontend.case.is_automatic else _FEWEST
    affordable = max(fewest, WORK // dictionary.work(candidates.slots.arguments))
    ignored = _ignored_inputs(inputs, candidates, affordable)
    for place in ignored:
        candidates.slots[place].may_change = False
    remaining = filter(None, candidates.values())
    changes = list(itertools.islice(remaining, affordable))
    found, rejected = _with_other_values(inputs, candidates, changes)
    # The reference may mind the values of only one input.
    alone = ({place: array} for each in rejected if len(each) > 1 for place, array in each.items())
    changes = list(itertools.islice(alone, min(_MOST_ALONE, affordable)))
    found += _with_other_values(inputs, candidates, changes)[0]
    for sample, outputs in _with_other_sizes(inputs, candidates, dictionary, fewest):
        if not (ignored and _is_as_at_first(inputs, outputs)):
            found.append((sample, outputs))
    for sample, outputs in found:
        inputs.add(sample, outputs)
    return next(remaining, None) is None


def _with_other_values(
    inputs: Inputs, candidates: Candidates, changes: Sequence[Changes]
) -> tuple[Answered, list[Changes]]:
    """Give the samples that the reference accepts, and the changes that it does not."""
    samples = list(map(candidates.slots.sample, changes))
    found, rejected = [], []
    for change, sample, outputs in zip(changes, samples, inputs.answers(samples), strict=True):
        if outputs is not None and any(map(_can_be_judged, outputs or [None])):
            found.append((sample, outputs))
        else:
            rejected.append(change)
    return found, rejected


def _with_other_sizes(
    inputs: Inputs, candidates: Candidates, dictionary: Dictionary, fewest: int
) -> Answered:
    samples: list[Sample] = []
    spent = 0
    for sample in candidates.resized():
        spent += dictionary.work(inputs.frontend.arguments(sample))
        if spent > WORK and len(samples) >= fewest:
            break
        samples.append(sample)
    pairs = zip(samples, inputs.answers(samples), strict=True)
    return [(sample, outputs) for sample, outputs in pairs if outputs is not None]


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
