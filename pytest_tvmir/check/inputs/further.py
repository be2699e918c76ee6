"""List the candidates for further inputs, and add those that the reference accepts.

The most telling come first, and a count of work says how many there is room for.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary, Use
from pytest_tvmir.check.inputs import sizes, sources
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.slots import Changes, Slot, Slots
from pytest_tvmir.check.judge.oracle import Outputs
from pytest_tvmir.check.judge.rounding import Precision
from pytest_tvmir.check.running.interpretation import Interpretation
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Finding
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.tensors.comparison import Tolerance, compare, step_of
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of
from pytest_tvmir.tensors.signatures import leaves

# A small input takes several samples to hold all the values of a pool, or enough wide ones.
_MOST_ROUNDS = 16
_WIDE_VALUES, _MOST_WIDE_ROUNDS = 32, 8
_GRIDS = 3
_BEYOND_THE_SOURCES = 256
_MOST_TABLES = _MOST_ZEROED = 4
_MOST_SIZES = 64
_MOST_ELEMENTS = 2**20  # No tensor grows past this, or past twice its first size.
# It takes about this many values to tell biased rounding from chance.
_QUANTIZED_VALUES, _MOST_QUANTIZED_SAMPLES = 200, 16
_NONFINITE = (np.nan, np.inf, -np.inf)
_AS_AN_INDEX = Use.INDEX | Use.PART_OF_AN_INDEX | Use.GUARDED_INDEX
_NOT_AN_INDEX_ALONE = Use.FIXED | Use.EXPONENT | Use.SHIFT | Use.PART_OF_A_SHIFT

# In multiplications. Unscheduled code for the CPU does this many in about a second.
WORK = 2**30
_FEWEST = 2  # A test's model runs this many, however large it is.
_MOST_ALONE = 64


class Candidates:
    def __init__(
        self, inputs: Inputs, dictionary: Dictionary, precision: Precision, supervisor: Supervisor
    ) -> None:
        self._supervisor = supervisor
        self._inputs, self._oracle, self._dictionary = inputs, inputs.oracle, dictionary
        self._constants = list(inputs.frontend.constants())
        self.slots = Slots(inputs, dictionary, precision)

    def values(self, seed: int = 0) -> Iterator[Changes]:
        """Yield other values in the first shapes."""
        slots, (most_telling, *others) = self.slots, sources.SOURCES
        slots.random.seed(seed)
        yield slots.drawn_from(most_telling)
        yield from self._indices()
        yield from self._thresholds()
        yield from map(slots.drawn_from, others)
        yield from self._with_one_input_zero()
        yield from self._whole_range()
        if self._inputs.frontend.defines_nonfinite:
            yield from self._nonfinite()
        if self._dictionary.uses.has_jumps:
            yield from (slots.drawn_from(sources.on_a_grid) for _ in range(_GRIDS))
        yield from self._to_show_a_bias()

    def _indices(self) -> Iterator[Changes]:
        is_checked = self._oracle.checks_its_inputs
        for place, slot in enumerate(self.slots):
            is_an_index = slot.is_integer and slot.use & _AS_AN_INDEX
            if not (slot.may_change and is_an_index) or slot.use & _NOT_AN_INDEX_ALONE:
                continue
            for length in self._table_lengths(place, slot):
                low, last = 0, min(length, largest_of(slot.first.dtype)) - 1
                if Use.PART_OF_AN_INDEX in slot.use and not is_checked:
                    # Below the first ones it may turn negative, which numpy would wrap.
                    low = int(slot.first.min(initial=last))
                ranges = [(low, last)]
                if slot.first.size == 1:
                    ranges.append((last, last))
                # The framework says whether its format counts from the end.
                if is_checked and slot.first.dtype.kind == "i":
                    ranges += [(-1, -1), (-last - 1, -1)]
                for ends in ranges:
                    yield {place: sources.indices(slot.first, self.slots.random, ends)}
            if is_checked and slot.first.dtype.kind == "i":
                yield from self._special_indices(place, slot)

    def _special_indices(self, place: int, slot: Slot) -> Iterator[Changes]:
        """A model may give a meaning to an index outside its table, as a loss does to -100."""
        known = {*self._constants, *self._dictionary.subject.thresholds}
        least = np.iinfo(slot.first.dtype).min
        special = sorted(int(n) for n in known if least <= n < -1)
        for number in special[:_MOST_TABLES]:
            is_kept = np.resize([False, True], slot.first.shape)
            yield {place: np.where(is_kept, slot.first, number).astype(slot.first.dtype)}

    def _table_lengths(self, place: int, slot: Slot) -> list[int]:
        if Use.DIVISOR in slot.use:
            return []
        if slot.table_length and not slot.use & (Use.PART_OF_AN_INDEX | Use.PART_OF_A_DIVISOR):
            return [slot.table_length]
        rejects_bad_ones = self._oracle.checks_its_inputs or self._oracle.is_the_tests_own
        if not (rejects_bad_ones or place in self.slots.free()):
            return []
        # It is not known which axis is meant, so the reference picks among them.
        shapes = self._dictionary.indexed_shapes(self.slots.arguments)
        needed = int(slot.first.max(initial=0)) + 1
        lengths = sorted({needed, *(n for shape in shapes for n in shape if n >= needed)})
        return list(dict.fromkeys([*lengths[: _MOST_TABLES - 1], lengths[-1]]))

    def _thresholds(self) -> Iterator[Changes]:
        arrays = {place: slot.first for place, slot in self.slots.free().items() if slot.first.size}
        for dtype in dict.fromkeys(array.dtype for array in arrays.values()):
            places = [place for place, array in arrays.items() if array.dtype == dtype]
            shortest = min(arrays[place].size for place in places)
            for pool in sources.pools_for(dtype, self._dictionary, self._constants):
                for start in range(0, len(pool), shortest)[:_MOST_ROUNDS]:
                    yield self.slots.drawn_from(sources.holding(pool, start), places)
                # A maximum or a minimum shows a threshold only if all values lie beyond it.
                if pool.max() > _BEYOND_THE_SOURCES:
                    for end in (pool.min(), pool.max()):
                        yield self.slots.drawn_from(sources.short_of(float(end)), places)

    def _with_one_input_zero(self) -> Iterator[Changes]:
        slots, places = self.slots, list(self.slots.free())
        if len(places) < 2:
            return
        for place in places[:_MOST_ZEROED]:
            yield {
                **slots.drawn_from(sources.on_a_grid),
                **slots.drawn_from(sources.ZEROS, [place]),
            }

    def _whole_range(self) -> Iterator[Changes]:
        """A framework runs the same ops in the same dtypes, so what overflows there is not judged.

        It may widen a sum of floats, though. Other references may widen anything.
        """
        has_a_sum = self._dictionary.longest_sum(self.slots.arguments) > 1
        has_floats = any("float" in dtype for dtype in self._dictionary.source.dtypes)
        if (has_a_sum and has_floats) or not self._oracle.checks_its_inputs:
            return
        longest = max([1, *(slot.first.size for slot in self.slots)])
        for _ in range(0, _WIDE_VALUES, longest)[:_MOST_WIDE_ROUNDS]:
            yield self.slots.drawn_from(sources.whole_range)

    def _nonfinite(self) -> Iterator[Changes]:
        """Fill one input at a time, and then all.

        A few such values would spread through a weight of zero, as in a linear interpolation.
        """
        is_tested_for = any(map(math.isnan, self._constants))
        unfit = Use.RANKED | Use.CAST_TO_INTEGER
        if not self._oracle.checks_its_inputs:  # Its own maximum may drop NaN or keep it.
            unfit |= Use.ORDERED
        together = {}
        for place, slot in self.slots.free().items():
            first = slot.first
            if not (is_inexact(first.dtype) and first.size):
                continue
            if slot.use & unfit and not is_tested_for:
                continue
            for start in range(0, len(_NONFINITE), first.size):
                filled = np.resize(np.roll(_NONFINITE, -start), first.shape).astype(first.dtype)
                together[place] = filled
                yield {place: filled}
            if is_tested_for and first.size > 1:
                is_kept = np.resize([False, True], first.shape)
                yield {place: np.where(is_kept, first, filled)}
        if len(together) > 1:
            yield together

    def _to_show_a_bias(self) -> Iterator[Changes]:
        """A quantized output may be one step off, so it takes many values to judge its rounding."""
        counts = [output.size for output in self._inputs.expected[FIRST] if step_of(output)]
        if not counts:
            return
        yield self.slots.drawn_from(sources.one_peak)
        for _ in range(min(_QUANTIZED_VALUES // max(min(counts), 1), _MOST_QUANTIZED_SAMPLES)):
            yield self.slots.drawn_from(sources.between((-2, 2), (-255, 255)))

    def resized(self) -> Iterator[Sample]:
        """Yield samples of other sizes, the smallest first."""
        resizer, dictionary = self.slots.resizer, self._dictionary
        program = dictionary.source_program
        if not resizer.first:
            return
        # A shape that goes to the runtime may have to fit the tensors in a way that no type says.
        has_shapes = any(leaf.kind == "shape" for leaf in leaves(program.parameters()))
        if has_shapes and dictionary.uses.calls_externals:
            return
        first_shapes = dictionary.varying_shapes(self.slots.arguments)
        most = max([_MOST_ELEMENTS, *(2 * math.prod(shape) for shape in first_shapes)])
        # A kernel may take for granted that one size is below another. Its indices show that.
        keeps_order = dictionary.uses.has_kernels and program.function_kind != "PrimFunc"
        needed = self._length_that_the_indices_need()
        choices = (
            lengths
            for lengths in sizes.lengths_to_try(resizer, dictionary, keeps_order, most)
            if resizer.changes(lengths, down_to=needed) and resizer.elements(lengths) <= most
        )
        for lengths in sorted(itertools.islice(choices, _MOST_SIZES), key=resizer.elements):
            arguments = resizer.arguments(lengths)
            pairs = zip(dictionary.varying_shapes(arguments), first_shapes, strict=True)
            if any(math.prod(new) > most or min(new) <= 0 < min(old) for new, old in pairs):
                continue
            if not resizer.keeps_the_order(lengths) and self._is_undefined(arguments):
                continue
            if sample := self.slots.resized_sample(arguments):
                yield sample

    def _is_undefined(self, arguments: list[Any]) -> bool:
        """An oracle that is a module finds this out for itself."""
        program = self._dictionary.source_program
        if self._oracle.is_a_module or program.function_kind != "PrimFunc":
            return False
        answers = Interpretation(program, self._supervisor).answers({FIRST: arguments})
        return isinstance(answers[FIRST], Finding)

    def _length_that_the_indices_need(self) -> int:
        needed, free = 1, self.slots.free()
        for place, slot in enumerate(self.slots):
            if slot.may_change and slot.is_integer and slot.first.size and place not in free:
                needed = max(needed, int(slot.first.max()) + 1, -int(slot.first.min()))
        return needed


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
