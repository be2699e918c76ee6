"""Make candidates for further inputs out of a check's first ones.

A framework rejects an index that is out of range, or a division by zero. Other references do not,
so for them the inputs that end up as indices or divisors keep to what is sure to be valid.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.check.inputs import numbers, sizes, sources
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.sources import Limits, Source
from pytest_tvmir.check.judging.narrowing import Precision
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import Parameter, leaves
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.ir.input_uses import Use
from pytest_tvmir.ir.programs.tir import with_outputs
from pytest_tvmir.tensors.comparison import Array, largest_value, step_of
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of, numpy_dtype

_MOST_ROUNDS = 16  # A small input takes several samples to hold all the values of a pool.
_GRIDS = 3
_MOST_TABLES = 4
_MOST_SIZES = 64
_MOST_ELEMENTS = 2**20  # No tensor grows past this, or past twice its first size.
# It takes about this many values to tell biased rounding from chance.
_QUANTIZED_VALUES, _MOST_QUANTIZED_SAMPLES = 200, 16
_NONFINITE = (np.nan, np.inf, -np.inf)
_MOST_ZEROED = 4
_WIDE_VALUES = 32
_AS_AN_INDEX = Use.INDEX | Use.PART_OF_AN_INDEX | Use.GUARDED_INDEX
_NOT_AN_INDEX_ALONE = Use.FIXED | Use.EXPONENT | Use.SHIFT | Use.PART_OF_A_SHIFT


class Slot(NamedTuple):
    """One tensor or number among the arguments."""

    first: Any
    use: Use
    table_length: int | None
    """If it is used as an index as it is, this is the length of the shortest such axis."""
    is_input: bool
    """It is false for the sizes of a shape, and for what a pass has bound."""


Changes = Mapping[int, Array]
"""The new values of some slots, by their place."""


class Candidates:
    def __init__(self, inputs: Inputs, dictionary: Dictionary, precision: Precision) -> None:
        self._inputs, self._dictionary, self._precision = inputs, dictionary, precision
        self._oracle, self._frontend = inputs.oracle, inputs.frontend
        self._random = np.random.RandomState(0)
        self._constants = list(self._frontend.constants())
        self._program = dictionary.source_program
        self._parameters = self._program.parameters()
        self.arguments = self._frontend.arguments(inputs.samples[FIRST])
        if self._oracle.is_compiled and any(p.is_optional for p in self._parameters):
            self.arguments = with_outputs(self._parameters, self.arguments)
        self.slots = list(self._slots())
        self._limits = self._overflow_limits()

    def values(self, seed: int = 0) -> Iterator[Changes]:
        """Yield other values in the first shapes, the most telling first."""
        self._random = np.random.RandomState(seed)
        most_telling, *others = sources.SOURCES
        yield self.drawn_from(most_telling)
        yield from self._indices()
        yield from self._thresholds()
        yield from map(self.drawn_from, others)
        yield from self._with_one_input_zero()
        yield from self._whole_range()
        if self._frontend.defines_nonfinite:
            yield from self._nonfinite()
        if self._dictionary.uses.has_jumps:
            yield from (self.drawn_from(sources.on_a_grid) for _ in range(_GRIDS))
        yield from self._to_show_a_bias()

    def drawn_from(self, source: Source, places: Iterable[int] | None = None) -> Changes:
        changes = {}
        for place in range(len(self.slots)) if places is None else places:
            slot = self.slots[place]
            if self._is_free(slot):
                changes[place] = self._draw(source, slot, np.asarray(slot.first))
        return changes

    def keep_as_it_is(self, place: int) -> None:
        self.slots[place] = self.slots[place]._replace(is_input=False)

    def sample(self, changes: Changes) -> Sample:
        new = [slot.first for slot in self.slots]
        for place, array in changes.items():
            new[place] = array if isinstance(new[place], np.ndarray) else array.item()
        return self._sample_of(new)

    def resized(self) -> Iterator[Sample]:
        """Yield samples of other sizes, the smallest first."""
        resizer, dictionary = self.resizer(), self._dictionary
        # A shape that goes to the runtime may have to fit the tensors in a way that no type says.
        has_shapes = any(leaf.kind == "shape" for leaf in leaves(self._parameters))
        if not resizer.first or (has_shapes and dictionary.uses.calls_externals):
            return
        first_shapes = dictionary.varying_shapes(self.arguments)
        most = max([_MOST_ELEMENTS, *(2 * math.prod(shape) for shape in first_shapes)])
        # A kernel may take for granted that one size is below another. Its indices show that.
        is_a_kernel = self._program.function_kind == "PrimFunc"
        keeps_order = dictionary.uses.has_kernels and not is_a_kernel
        choices = (
            lengths
            for lengths in sizes.lengths_to_try(resizer, dictionary, keeps_order, most)
            if self._holds_the_indices(lengths, resizer) and resizer.elements(lengths) <= most
        )
        for lengths in sorted(itertools.islice(choices, _MOST_SIZES), key=resizer.elements):
            arguments = resizer.arguments(lengths)
            shapes = dictionary.varying_shapes(arguments)
            pairs = zip(shapes, first_shapes, strict=True)
            if any(math.prod(new) > most or min(new) <= 0 < min(old) for new, old in pairs):
                continue
            if not _is_in_order(lengths, resizer) and self._program.why_undefined(arguments):
                continue
            if sample := self.with_arguments(arguments):
                yield sample

    def resizer(self) -> sizes.Resizer:
        # The model knows which sizes may differ, unless an option of the importer has fixed some.
        stated = None if self._frontend.options else self._frontend.parameters()
        return sizes.Resizer(
            stated or self._parameters, self.arguments, self._program.size_bounds()
        )

    def with_arguments(self, arguments: Sequence[Any]) -> Sample | None:
        """Give fresh values to the tensors whose shapes differ from the first."""
        new = list(_flat(arguments))
        for place, (slot, leaf) in enumerate(zip(self.slots, new, strict=True)):
            if np.shape(leaf) != np.shape(slot.first) and self._is_free(slot):
                new[place] = self._draw(sources.within_own_range, slot, leaf)
        sample = self._sample_of(new)
        try:
            self._frontend.arguments(sample)
        except SourceError:  # The importer may leave open a size that the model has fixed.
            return None
        return sample

    def _slots(self) -> Iterator[Slot]:
        symbols, calling = self.resizer().first, self._dictionary.program.calling()
        # Passes that remove a parameter have bound it to its first value.
        dropped = {leaf.name.partition("[")[0] for leaf in calling.dropped()} if calling else set()
        pairs = zip(self.arguments, self._parameters, strict=False)
        for position, (argument, parameter) in enumerate(pairs):
            use, length = self._dictionary.uses.of_parameter(position)
            has_sizes = _has_a_shape(parameter) or not symbols.keys().isdisjoint(
                parameter.sizes or ()
            )
            is_bound = parameter.value is not None or parameter.name in dropped
            for leaf in _flat([argument]):
                is_a_size = has_sizes and not isinstance(leaf, np.ndarray | float)
                is_real = np.asarray(leaf).dtype.kind not in "cOSU"
                yield Slot(leaf, use, length, is_real and not (is_a_size or is_bound))

    def _is_free(self, slot: Slot) -> bool:
        """Say whether the sources may give it values."""
        oracle, kind = self._oracle, np.asarray(slot.first).dtype.kind
        if not slot.is_input or Use.FIXED in slot.use:
            return False
        if slot.use & (Use.INDEX | Use.PART_OF_AN_INDEX):
            # A mask that picks among valid indices keeps them valid, or the framework would tell.
            return kind == "b" and oracle.checks_its_inputs
        if kind not in "iu":
            return True
        if Use.EXPONENT in slot.use:
            return False
        if Use.GUARDED_INDEX in slot.use and not (oracle.is_compiled or oracle.is_the_tests_own):
            return False  # It is the importer that guards it. The model may not.
        if oracle.checks_its_inputs:
            return True
        # A compiled oracle dies of a division by zero, in its own process.
        may_divide_by_zero = Use.PART_OF_A_DIVISOR in slot.use and not oracle.is_compiled
        return not (may_divide_by_zero or Use.PART_OF_A_SHIFT in slot.use)

    def _draw(self, source: Source, slot: Slot, like: Array) -> Array:
        array = source(like, self._random, self._limits)
        if is_inexact(like.dtype):
            if Use.CAST_TO_INTEGER in slot.use and not self._oracle.checks_its_inputs:
                array = np.clip(array, *self._castable(np.asarray(slot.first)))
        elif like.dtype.kind != "b":
            if slot.use & (Use.SHIFT | Use.PART_OF_A_SHIFT):
                array = array % (8 * like.itemsize)
            if Use.DIVISOR in slot.use:
                array = np.where(array == 0, 1, array)
        return np.asarray(array, like.dtype)

    def _castable(self, first: Array) -> tuple[float, float]:
        """A cast that does not fit is undefined, so keep to the magnitude of the first values."""
        largest = largest_value(first)
        if any(name.startswith("uint") for name in self._dictionary.source.casts):
            return float(first.min(initial=largest)), largest
        return -largest, largest

    def _overflow_limits(self) -> Limits:
        """The fourth power of a peak fits the narrowest float, and so does a sum of squares."""
        source, narrowed_to = self._dictionary.source, self._precision.narrowed_to
        if not source.can_overflow:
            return Limits(math.inf, math.inf)
        floats = [numpy_dtype(name) for name in source.dtypes if "float" in name]
        top = min(map(largest_of, filter(None, [*floats, narrowed_to])), default=math.inf)
        peak, terms = top**0.25, self._dictionary.longest_sum(self.arguments)
        return Limits(peak, max(1.0, min(peak, math.sqrt(top / terms) / 2)))

    def _indices(self) -> Iterator[Changes]:
        for place, slot in enumerate(self.slots):
            first = np.asarray(slot.first)
            is_an_index = slot.use & _AS_AN_INDEX and first.dtype.kind in "iu"
            if not (slot.is_input and is_an_index) or slot.use & _NOT_AN_INDEX_ALONE:
                continue
            for length in self._table_lengths(slot):
                last = min(length, largest_of(first.dtype)) - 1
                # Below the first ones, a computed index may turn negative, which numpy would wrap.
                is_computed = (
                    Use.PART_OF_AN_INDEX in slot.use and not self._oracle.checks_its_inputs
                )
                low = min(int(first.min(initial=last)), last) if is_computed else 0
                ranges = [(low, last), (last, last)] if first.size == 1 else [(low, last)]
                # The framework says whether its format counts from the end.
                if self._oracle.checks_its_inputs and first.dtype.kind == "i":
                    ranges += [(-1, -1), (-last - 1, -1)]
                yield from ({place: sources.indices(first, self._random, r)} for r in ranges)

    def _table_lengths(self, slot: Slot) -> list[int]:
        if slot.table_length and not slot.use & (Use.PART_OF_AN_INDEX | Use.PART_OF_A_DIVISOR):
            return [] if Use.DIVISOR in slot.use else [slot.table_length]
        is_safe = self._oracle.checks_its_inputs or self._oracle.is_the_tests_own
        if not (is_safe or self._is_free(slot)):
            return []
        # It is not known which axis is meant, so the reference picks among them.
        shapes = self._dictionary.indexed_shapes(self.arguments)
        needed = int(np.max(slot.first, initial=0)) + 1
        lengths = sorted({needed, *(n for shape in shapes for n in shape if n >= needed)})
        return list(dict.fromkeys([*lengths[: _MOST_TABLES - 1], lengths[-1]]))

    def _thresholds(self) -> Iterator[Changes]:
        free = [place for place, slot in enumerate(self.slots) if self._is_free(slot)]
        arrays = {place: np.asarray(self.slots[place].first) for place in free}
        for dtype in dict.fromkeys(array.dtype for array in arrays.values()):
            places = [
                place for place in free if arrays[place].dtype == dtype and arrays[place].size
            ]
            if not places:
                continue
            shortest = min(arrays[place].size for place in places)
            for pool in numbers.pools_for(dtype, self._dictionary, self._constants):
                for start in range(0, len(pool), shortest)[:_MOST_ROUNDS]:
                    yield self.drawn_from(sources.holding(pool, start), places)

    def _with_one_input_zero(self) -> Iterator[Changes]:
        free = [place for place, slot in enumerate(self.slots) if self._is_free(slot)]
        for place in free[:_MOST_ZEROED] if len(free) > 1 else ():
            yield {**self.drawn_from(sources.on_a_grid), **self.drawn_from(sources.ZEROS, [place])}

    def _whole_range(self) -> Iterator[Changes]:
        """A framework runs the same ops in the same dtypes, so what overflows there is not judged.

        Its sums are an exception, since it may widen them. Other references may widen anything.
        """
        if not self._oracle.checks_its_inputs or self._dictionary.longest_sum(self.arguments) > 1:
            return
        longest = max((np.size(slot.first) for slot in self.slots), default=0)
        for _ in range(0, _WIDE_VALUES, max(longest, _WIDE_VALUES // 8)):
            yield self.drawn_from(sources.whole_range)

    def _nonfinite(self) -> Iterator[Changes]:
        """Fill one input at a time.

        A few such values would spread through a weight of zero, as in a linear interpolation.
        """
        is_tested_for = any(map(math.isnan, self._constants))
        unfit = Use.RANKED | Use.CAST_TO_INTEGER
        if not self._oracle.checks_its_inputs:  # Its own maximum may drop NaN or keep it.
            unfit |= Use.ORDERED
        for place, slot in enumerate(self.slots):
            first = np.asarray(slot.first)
            if not (self._is_free(slot) and is_inexact(first.dtype) and first.size):
                continue
            if slot.use & unfit and not is_tested_for:
                continue
            for start in range(0, len(_NONFINITE), first.size):
                filled = np.resize(np.roll(_NONFINITE, -start), first.shape).astype(first.dtype)
                yield {place: filled}
            if is_tested_for and first.size > 1:
                is_kept = np.resize([False, True], first.shape)
                yield {place: np.where(is_kept, first, filled)}

    def _to_show_a_bias(self) -> Iterator[Changes]:
        """A quantized output may be one step off, so it takes many values to judge its rounding."""
        counts = [output.size for output in self._inputs.expected[FIRST] if step_of(output)]
        if not counts:
            return
        for _ in range(min(_QUANTIZED_VALUES // max(min(counts), 1), _MOST_QUANTIZED_SAMPLES)):
            yield self.drawn_from(sources.between((-2, 2), (-255, 255)))

    def _holds_the_indices(self, lengths: sizes.Lengths, resizer: sizes.Resizer) -> bool:
        """Say whether some size changes, and none shrinks past an index that the inputs hold."""
        needed = 1
        for slot in self.slots:
            first = np.asarray(slot.first)
            if (
                slot.is_input
                and not self._is_free(slot)
                and first.dtype.kind in "iu"
                and first.size
            ):
                needed = max(needed, int(first.max()) + 1, -int(first.min()))
        pairs = [(resizer.first[dimension], new) for dimension, new in lengths.items()]
        is_new = any(old != new for old, new in pairs)
        return is_new and all(new >= max(1, min(old, needed)) for old, new in pairs)

    def _sample_of(self, new: Sequence[Any]) -> Sample:
        """Put the leaves of the function's arguments into the form of the test's inputs."""
        if self._oracle.is_compiled:
            return Sample(tuple(_nested(self.arguments, iter(new))))
        firsts = [slot.first for slot in self.slots]
        return values.with_replaced(self._inputs.samples[FIRST], firsts, new)


def _is_in_order(lengths: sizes.Lengths, resizer: sizes.Resizer) -> bool:
    """Say whether each two sizes compare as they did in the first inputs."""
    new = {**resizer.first, **lengths}
    return all(
        np.sign(new[a] - new[b]) == np.sign(resizer.first[a] - resizer.first[b])
        for a, b in itertools.combinations(new, 2)
    )


def _has_a_shape(parameter: Parameter) -> bool:
    return parameter.kind in ("shape", "other") or any(map(_has_a_shape, parameter.fields))


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _flat(argument)
        elif argument is not None:
            yield argument


def _nested(like: Iterable[Any], new: Iterator[Any]) -> Iterator[Any]:
    for argument in like:
        if isinstance(argument, list | tuple):
            yield tuple(_nested(argument, new))
        else:
            yield None if argument is None else next(new)
