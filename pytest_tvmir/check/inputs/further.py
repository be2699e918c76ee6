"""Add further inputs to a check: the candidates that the oracle accepts, within a budget."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.check.inputs import sizes
from pytest_tvmir.check.inputs.kinds import other_values
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.slots import Changes, Slots
from pytest_tvmir.check.judge.oracle import Outputs
from pytest_tvmir.check.running.interpretation import Interpretation
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Finding
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.tensors.comparison import Tolerance, compare
from pytest_tvmir.tensors.signatures import leaves

# The budget, in multiplications. Unscheduled code for the CPU does this many in about a second.
WORK = 2**30
_FEWEST = 2  # A test's model runs this many samples, however large it is.
# These limit the runs of the oracle where a program is so small that the budget does not.
_MOST_RETRIES = 64
_MOST_SIZES = 64
_MOST_ELEMENTS = 2**20  # No tensor grows past this, or past twice its first size.


def add_further_samples(slots: Slots, supervisor: Supervisor) -> None:
    """Add samples with other values, and samples of other sizes. Each group has the full budget."""
    inputs = slots.inputs
    fewest = 0 if inputs.frontend.case.is_automatic else _FEWEST
    affordable = max(fewest, WORK // slots.dictionary.work(slots.arguments))
    ignored = _ignored_inputs(slots, affordable)
    for place in ignored:
        slots[place].may_change = False

    candidates = filter(None, other_values(slots))
    changes = list(itertools.islice(candidates, affordable))
    resized = list(_affordable_sizes(slots, supervisor, fewest))
    # A compiled reference is built for each batch, so there are as few as possible.
    samples = [*map(slots.sample, changes), *resized]
    answers = inputs.answers(samples)
    alone = _one_input_at_a_time(changes, answers)
    retried = [slots.sample(change) for change in alone[: min(_MOST_RETRIES, affordable)]]

    for sample, outputs in zip(samples + retried, answers + inputs.answers(retried), strict=True):
        if outputs is None or not _can_be_judged(outputs):
            continue
        if not (ignored and _is_as_at_first(inputs, outputs)):
            inputs.add(sample, outputs)
    if next(candidates, None) is not None:
        supervisor.note("some large programs ran only a few further inputs")


def _one_input_at_a_time(
    changes: Sequence[Changes], answers: Sequence[Outputs | None]
) -> list[Changes]:
    """Split each change that had no useful answer. The oracle may mind only one of its inputs."""
    alone: list[Changes] = []
    for change, outputs in zip(changes, answers, strict=False):
        if len(change) > 1 and (outputs is None or not _can_be_judged(outputs)):
            alone += [{place: array} for place, array in change.items()]
    return alone


def _can_be_judged(outputs: Outputs) -> bool:
    """Say whether the outputs hold anything but NaN and infinities."""
    for output in outputs:
        if not isinstance(output, np.ndarray) or not output.size or np.isfinite(output).any():
            return True
    return not outputs


def _ignored_inputs(slots: Slots, most: int) -> set[int]:
    """Find the inputs for which a test's reference has stored the values that the test gives."""
    inputs = slots.inputs
    if inputs.are_made or not inputs.oracle.is_the_tests_own:
        return set()
    ignored = set(range(len(slots)))
    varied = set()
    for changes in itertools.islice(other_values(slots), most):
        for place in ignored & changes.keys():
            (outputs,) = inputs.answers([slots.sample({place: changes[place]})])
            varied.add(place)
            if outputs is not None and not _is_as_at_first(inputs, outputs):
                ignored.remove(place)
        if not ignored:
            break
    return ignored & varied


def _is_as_at_first(inputs: Inputs, outputs: Outputs) -> bool:
    return compare(outputs, inputs.expected[FIRST], Tolerance(0, 0)) is None


def _affordable_sizes(slots: Slots, supervisor: Supervisor, fewest: int) -> Iterator[Sample]:
    spent = 0
    for count, sample in enumerate(_other_sizes(slots, supervisor)):
        spent += slots.dictionary.work(slots.inputs.frontend.arguments(sample))
        if spent > WORK and count >= fewest:
            return
        yield sample


def _other_sizes(slots: Slots, supervisor: Supervisor) -> Iterator[Sample]:
    """Yield samples of other sizes, the smallest first."""
    resizer, dictionary = slots.resizer, slots.dictionary
    program = dictionary.source_program
    if not resizer.first:
        return
    # A shape that goes to the runtime may have to fit the tensors in a way that no type says.
    has_shapes = any(leaf.kind == "shape" for leaf in leaves(program.parameters()))
    if has_shapes and dictionary.uses.calls_externals:
        return
    first_shapes = dictionary.varying_shapes(slots.arguments)
    most = max([_MOST_ELEMENTS, *(2 * math.prod(shape) for shape in first_shapes)])
    # A kernel may take for granted that one size is below another. Its indices show that.
    keeps_order = dictionary.uses.has_kernels and program.function_kind != "PrimFunc"
    needed = _length_that_the_indices_need(slots)
    choices = (
        lengths
        for lengths in sizes.lengths_to_try(resizer, dictionary, keeps_order, most)
        if resizer.changes(lengths, down_to=needed) and resizer.elements(lengths) <= most
    )
    for lengths in sorted(itertools.islice(choices, _MOST_SIZES), key=resizer.elements):
        arguments = resizer.arguments(lengths)
        # No tensor inside the program may become too large or empty either.
        pairs = zip(dictionary.varying_shapes(arguments), first_shapes, strict=True)
        if any(math.prod(new) > most or min(new) <= 0 < min(old) for new, old in pairs):
            continue
        if not resizer.keeps_the_order(lengths) and _is_undefined(slots, arguments, supervisor):
            continue
        if sample := slots.resized_sample(arguments):
            yield sample


def _length_that_the_indices_need(slots: Slots) -> int:
    """Return the shortest axis on which the integers that keep their first values are valid."""
    needed = 1
    free = slots.free()
    for place, slot in enumerate(slots):
        if slot.may_change and slot.is_integer and slot.first.size and place not in free:
            needed = max(needed, int(slot.first.max()) + 1, -int(slot.first.min()))
    return needed


def _is_undefined(slots: Slots, arguments: list[Any], supervisor: Supervisor) -> bool:
    """Say whether a PrimFunc has no defined result on these arguments."""
    program = slots.dictionary.source_program
    # An oracle that is a module finds this out for itself.
    if slots.oracle.is_a_module or program.function_kind != "PrimFunc":
        return False
    answers = Interpretation(program, supervisor).answers({FIRST: arguments})
    return isinstance(answers[FIRST], Finding)
