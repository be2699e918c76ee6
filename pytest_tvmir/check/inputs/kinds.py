"""The kinds of further inputs that keep the shapes of the first ones.

To add a kind, add a line to `other_values`. Its values come from a function in `sources`, and
`slots` keeps them within what is valid. All kinds draw from one seeded generator, so put a new one
last, unless it is so telling that large programs should run it too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pytest_tvmir.check.dictionary import Use
from pytest_tvmir.check.inputs import sources
from pytest_tvmir.check.inputs.slots import Changes, InputSlot, Slots
from pytest_tvmir.check.inputs.sources import between, far_from_zero
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.tensors.comparison import Array, step_of
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of

# Each of these limits the samples of one kind, which leaves budget for the kinds after it.
_MOST_TABLES = 4  # Lengths to try for an index whose table is not known.
_MOST_SPECIAL_INDICES = 4
_MOST_POOL_ROUNDS = 16  # A small input takes several samples to hold all the values of a pool.
_MOST_ZEROED = 4
_MOST_WIDE_ROUNDS = 8
_GRIDS = 3
_MOST_QUANTIZED_SAMPLES = 16

_WIDE_VALUES = 32  # An input gets this many values from the whole range of its dtype.
_QUANTIZED_VALUES = 200  # It takes about this many values to tell biased rounding from chance.
_LARGE_THRESHOLD = 256  # Other kinds already fill whole inputs with values up to this.
_NONFINITE = (np.nan, np.inf, -np.inf)
_AS_AN_INDEX = Use.INDEX | Use.PART_OF_AN_INDEX | Use.GUARDED_INDEX
_NOT_AN_INDEX_ALONE = Use.FIXED | Use.EXPONENT | Use.SHIFT | Use.PART_OF_A_SHIFT


def other_values(slots: Slots, seed: int = 0) -> Iterator[Changes]:
    """Yield the candidates. The most telling come first, since a large program runs only a few."""
    slots.random.seed(seed)
    yield slots.drawn_from(sources.mixed_magnitudes)
    yield from _indices(slots)
    yield from _thresholds(slots)
    # These have all their digits, where the first inputs may survive a cast to 16 bits.
    yield slots.drawn_from(sources.with_a_zero_row)
    # `exp` of these overflows in float32.
    yield slots.drawn_from(between(floats=(-256, 256), integers=(-1000, 1000)))
    # Everything ties, and a guard against a division by zero is needed.
    yield slots.drawn_from(sources.ZEROS)
    # Activations bend or saturate in this range.
    yield slots.drawn_from(between(floats=(-16, 16), integers=(-30, 30)))
    # An epsilon matters beside these.
    yield slots.drawn_from(between(floats=(-(2.0**-9), 2.0**-9), integers=(-1, 1)))
    # These are in the domain of most functions, and their sums do not cancel.
    yield slots.drawn_from(between(floats=(2.0**-6, 1), integers=(1, 1000)))
    # A wrong initial value of a maximum shows, and `exp` underflows.
    yield slots.drawn_from(far_from_zero(floats=(-256, -128), integers=(-1000, -1)))
    # A formula that subtracts large terms loses these, and `exp` overflows in float64.
    yield slots.drawn_from(far_from_zero(floats=(1023, 1025), integers=(1, 1)))
    yield from _one_input_zero(slots)
    yield from _whole_range(slots)
    yield from _nonfinite(slots)
    yield from _on_a_grid(slots)
    yield from _to_show_a_bias(slots)


def _indices(slots: Slots) -> Iterator[Changes]:
    """Yield indices that reach both ends of their table, for one input at a time."""
    is_checked = slots.oracle.checks_its_inputs
    for place, slot in enumerate(slots):
        is_an_index = slot.is_integer and slot.use & _AS_AN_INDEX
        if not (slot.may_change and is_an_index) or slot.use & _NOT_AN_INDEX_ALONE:
            continue
        # The framework says whether its format counts from the end.
        may_be_negative = is_checked and slot.first.dtype.kind == "i"
        for length in _table_lengths(slots, place):
            low = 0
            last = min(length, largest_of(slot.first.dtype)) - 1
            if Use.PART_OF_AN_INDEX in slot.use and not is_checked:
                # Below the first ones it may turn negative, which numpy would wrap.
                low = int(slot.first.min(initial=last))
            ranges = [(low, last)]
            if slot.first.size == 1:
                ranges.append((last, last))
            if may_be_negative:
                ranges += [(-1, -1), (-last - 1, -1)]
            for ends in ranges:
                yield {place: sources.indices(slot.first, slots.random, ends)}
        if may_be_negative:
            for array in _special_indices(slots, slot):
                yield {place: array}


def _table_lengths(slots: Slots, place: int) -> list[int]:
    """Return the lengths that the table of an index may have."""
    slot = slots[place]
    if Use.DIVISOR in slot.use:
        return []
    if slot.table_length and not slot.use & (Use.PART_OF_AN_INDEX | Use.PART_OF_A_DIVISOR):
        return [slot.table_length]
    rejects_bad_ones = slots.oracle.checks_its_inputs or slots.oracle.is_the_tests_own
    if not (rejects_bad_ones or place in slots.free()):
        return []
    # It is not known which axis is meant, so the reference picks among them.
    axes = itertools.chain.from_iterable(slots.dictionary.indexed_shapes(slots.arguments))
    needed = int(slot.first.max(initial=0)) + 1
    lengths = sorted({needed, *(length for length in axes if length >= needed)})
    return list(dict.fromkeys([*lengths[: _MOST_TABLES - 1], lengths[-1]]))


def _special_indices(slots: Slots, slot: InputSlot) -> Iterator[Array]:
    """Yield indices outside the table that a model may give a meaning, as a loss does to -100."""
    known = {*slots.constants, *slots.dictionary.subject.thresholds}
    least = np.iinfo(slot.first.dtype).min
    special = sorted(int(n) for n in known if least <= n < -1)
    for number in special[:_MOST_SPECIAL_INDICES]:
        yield _in_every_other_element(slot.first, number).astype(slot.first.dtype)


def _thresholds(slots: Slots) -> Iterator[Changes]:
    """Yield values at, beside and beyond the constants of the subject and of the reference."""
    arrays = {place: slot.first for place, slot in slots.free().items() if slot.first.size}
    for dtype in dict.fromkeys(array.dtype for array in arrays.values()):
        places = [place for place, array in arrays.items() if array.dtype == dtype]
        shortest = min(arrays[place].size for place in places)
        for pool in sources.pools_for(dtype, slots.dictionary, slots.constants):
            for start in range(0, len(pool), shortest)[:_MOST_POOL_ROUNDS]:
                yield slots.drawn_from(sources.holding(pool, start), places)
            # A maximum or a minimum shows a threshold only if all values lie beyond it.
            if pool.max() > _LARGE_THRESHOLD:
                for end in (pool.min(), pool.max()):
                    yield slots.drawn_from(sources.short_of(float(end)), places)


def _one_input_zero(slots: Slots) -> Iterator[Changes]:
    """Yield zeros for one input at a time, beside other values for the rest."""
    places = list(slots.free())
    if len(places) < 2:
        return
    for place in places[:_MOST_ZEROED]:
        yield {**slots.drawn_from(sources.on_a_grid), **slots.drawn_from(sources.ZEROS, [place])}


def _whole_range(slots: Slots) -> Iterator[Changes]:
    """Yield values up to the largest of each dtype, if the oracle overflows where TVM does.

    A framework runs the same ops in the same dtypes, though it may widen a sum of floats. Other
    references may widen anything.
    """
    has_a_sum = slots.dictionary.longest_sum(slots.arguments) > 1
    has_floats = any("float" in dtype for dtype in slots.dictionary.source.dtypes)
    if (has_a_sum and has_floats) or not slots.oracle.checks_its_inputs:
        return
    longest = max([1, *(slot.first.size for slot in slots)])
    for _ in range(0, _WIDE_VALUES, longest)[:_MOST_WIDE_ROUNDS]:
        yield slots.drawn_from(sources.whole_range)


def _nonfinite(slots: Slots) -> Iterator[Changes]:
    """Fill one input at a time with NaN and infinities, and then all.

    A few such values would spread through a weight of zero, as in a linear interpolation.
    """
    if not slots.inputs.frontend.defines_nonfinite:
        return
    is_tested_for = any(map(math.isnan, slots.constants))
    unfit = Use.RANKED | Use.CAST_TO_INTEGER
    if not slots.oracle.checks_its_inputs:  # Its own maximum may drop NaN or keep it.
        unfit |= Use.ORDERED
    together = {}
    for place, slot in slots.free().items():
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
            yield {place: _in_every_other_element(first, filled)}
    if len(together) > 1:
        yield together


def _on_a_grid(slots: Slots) -> Iterator[Changes]:
    """Yield values whose results fall exactly on a step, such as that of `floor` or `<`."""
    if slots.dictionary.uses.has_jumps:
        for _ in range(_GRIDS):
            yield slots.drawn_from(sources.on_a_grid)


def _to_show_a_bias(slots: Slots) -> Iterator[Changes]:
    """Yield enough values to judge the rounding of a quantized output, which may be a step off."""
    sizes = [output.size for output in slots.inputs.expected[FIRST] if step_of(output)]
    if not sizes:
        return
    yield slots.drawn_from(sources.one_peak)
    needed = _QUANTIZED_VALUES // max(min(sizes), 1)
    for _ in range(min(needed, _MOST_QUANTIZED_SAMPLES)):
        yield slots.drawn_from(between(floats=(-2, 2), integers=(-255, 255)))


def _in_every_other_element(array: Array, new: Array | int) -> Array:
    is_kept = np.resize([False, True], array.shape)
    return np.where(is_kept, array, new)
