"""The tensors and numbers among a check's arguments, and the values that each may take.

A framework rejects an index that is out of range, or a division by zero. Other references do not,
so for them the inputs that end up as indices or divisors keep to what is sure to be valid.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary, Use
from pytest_tvmir.check.inputs import sources
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.sizes import Resizer
from pytest_tvmir.check.inputs.sources import Limits, Source
from pytest_tvmir.check.judge.rounding import Precision, floats_among
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.programs.tir import with_outputs
from pytest_tvmir.tensors.comparison import Array, largest_value
from pytest_tvmir.tensors.dtypes import is_inexact, largest_of
from pytest_tvmir.tensors.signatures import leaves

Changes = Mapping[int, Array]
"""The new values of some slots, by their place."""


@dataclass
class InputSlot:
    """One tensor or number among the arguments."""

    argument: Any
    """The array or the number that the first inputs have here."""
    use: Use
    table_length: int | None
    """If it is used as an index as it is, this is the length of the shortest such axis."""
    may_change: bool
    """It is false for the sizes of a shape, and for what a pass has bound."""

    @property
    def first(self) -> Array:
        return np.asarray(self.argument)

    @property
    def is_integer(self) -> bool:
        return self.first.dtype.kind in "iu"


class Slots(list[InputSlot]):
    """All slots of a check, in order. It draws new values for them, and makes samples of those."""

    def __init__(self, inputs: Inputs, dictionary: Dictionary, precision: Precision) -> None:
        self.inputs = inputs
        self.oracle = inputs.oracle
        self.dictionary = dictionary
        frontend, program = inputs.frontend, dictionary.source_program
        self.constants = list(frontend.constants())
        """The numbers in the reference, which still has one that the IR has lost."""
        self._parameters = program.parameters()
        self.arguments = frontend.arguments(inputs.samples[FIRST])
        if self.oracle.is_a_module and any(p.is_optional for p in self._parameters):
            # Output buffers that always start as zeros would hide a lost initialisation.
            self.arguments = with_outputs(self._parameters, self.arguments)
        # The model knows which sizes may differ, unless an option of the importer has fixed some.
        stated = None if frontend.options else frontend.parameters()
        self.resizer = Resizer(stated or self._parameters, self.arguments, program.size_bounds())
        self.random = np.random.RandomState(0)
        self._limits = self._overflow_limits(precision)
        self._is_narrowed = precision.narrowed_to is not None
        super().__init__(self._find())

    def _find(self) -> Iterator[InputSlot]:
        calling = self.dictionary.program.calling()
        # Passes that remove a parameter have bound it to its first value.
        dropped = set()
        if calling:
            dropped = {leaf.name.partition("[")[0] for leaf in calling.dropped()}
        pairs = zip(self.arguments, self._parameters, strict=False)
        for position, (argument, parameter) in enumerate(pairs):
            use, length = self.dictionary.uses.of_parameter(position)
            is_bound = parameter.value is not None or parameter.name in dropped
            has_sizes = any(leaf.kind in ("shape", "other") for leaf in leaves([parameter]))
            has_sizes |= any(size in self.resizer.first for size in parameter.sizes or ())
            for leaf in _flat([argument]):
                is_a_size = has_sizes and not isinstance(leaf, np.ndarray | float)
                is_real = np.asarray(leaf).dtype.kind not in "cOSU"  # Complex, object or string.
                yield InputSlot(leaf, use, length, is_real and not (is_a_size or is_bound))

    def _overflow_limits(self, precision: Precision) -> Limits:
        """Work out how large the floats may be.

        The fourth power of a peak fits the narrowest float, and so does a sum of squares.
        """
        if not self.dictionary.source.can_overflow:
            return Limits(math.inf, math.inf)
        floats = floats_among(self.dictionary.source.dtypes)
        if precision.narrowed_to is not None:
            floats.append(precision.narrowed_to)
        top = min(map(largest_of, floats), default=math.inf)
        peak = top**0.25
        terms = self.dictionary.longest_sum(self.arguments)
        return Limits(peak, max(1.0, min(peak, math.sqrt(top / terms) / 2)))

    def free(self) -> dict[int, InputSlot]:
        """Return the slots that take their values from the sources, by their place."""
        return {place: slot for place, slot in enumerate(self) if self._is_free(slot)}

    def _is_free(self, slot: InputSlot) -> bool:
        oracle = self.oracle
        if not slot.may_change or Use.FIXED in slot.use:
            return False
        if slot.use & (Use.INDEX | Use.PART_OF_AN_INDEX):
            # A mask that picks among valid indices keeps them valid, or the framework would tell.
            return slot.first.dtype.kind == "b" and oracle.checks_its_inputs
        if not slot.is_integer:
            return True
        if Use.EXPONENT in slot.use:
            return False
        if Use.GUARDED_INDEX in slot.use and not (oracle.is_a_module or oracle.is_the_tests_own):
            return False  # It is the importer that guards it. The model may not.
        if oracle.checks_its_inputs:
            return True
        # A compiled oracle dies of a division by zero, in its own process.
        may_divide_by_zero = Use.PART_OF_A_DIVISOR in slot.use and not oracle.is_a_module
        return not (may_divide_by_zero or Use.PART_OF_A_SHIFT in slot.use)

    def drawn_from(self, source: Source, places: Iterable[int] | None = None) -> Changes:
        """Draw new values for these slots, or for all that are free."""
        chosen = self.free() if places is None else places
        return {place: self._draw(source, self[place], self[place].first) for place in chosen}

    def _draw(self, source: Source, slot: InputSlot, like: Array) -> Array:
        """Draw an array, and move it into the range that the slot's uses allow."""
        array = source(like, self.random, self._limits)
        if slot.is_integer and slot.use & (Use.SHIFT | Use.PART_OF_A_SHIFT):
            array = array % (8 * like.itemsize)
        if slot.is_integer and Use.DIVISOR in slot.use:
            array = np.where(array == 0, 1, array)
        if is_inexact(like.dtype) and self._is_narrowed:
            array = np.clip(array, -self._limits.peak, self._limits.peak)
        is_cast = is_inexact(like.dtype) and Use.CAST_TO_INTEGER in slot.use
        if is_cast and not self.oracle.checks_its_inputs:
            array = np.clip(array, *self._castable(slot.first))
        return np.asarray(array, like.dtype)

    def _castable(self, first: Array) -> tuple[float, float]:
        """Return a range like that of the first values. A cast that does not fit is undefined."""
        largest = largest_value(first)
        if any(name.startswith("uint") for name in self.dictionary.source.casts):
            return float(first.min(initial=largest)), largest
        return -largest, largest

    def sample(self, changes: Changes) -> Sample:
        """Make a sample that is the first one but for these changes."""
        new = [slot.argument for slot in self]
        for place, array in changes.items():
            new[place] = array if isinstance(new[place], np.ndarray) else array.item()
        return self._sample_of(new)

    def resized_sample(self, arguments: Sequence[Any]) -> Sample | None:
        """Make a sample, with fresh values in the tensors whose shapes differ from the first."""
        new = list(_flat(arguments))
        for place, slot in self.free().items():
            if np.shape(new[place]) != slot.first.shape:
                new[place] = self._draw(sources.within_own_range, slot, new[place])
        sample = self._sample_of(new)
        try:
            self.inputs.frontend.arguments(sample)
        except SourceError:  # The importer may leave open a size that the model has fixed.
            return None
        return sample

    def _sample_of(self, new: Sequence[Any]) -> Sample:
        """Put a value for each slot into the form of the test's inputs."""
        if self.oracle.is_a_module:
            return Sample(tuple(_nested(self.arguments, iter(new))))
        return values.with_replaced(self.inputs.samples[FIRST], [s.argument for s in self], new)


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _flat(argument)
        elif argument is not None:
            yield argument


def _nested(like: Iterable[Any], new: Iterator[Any]) -> Iterator[Any]:
    """Undo `_flat`: put new values into the tuples and Nones of `like`."""
    for argument in like:
        if isinstance(argument, list | tuple):
            yield tuple(_nested(argument, new))
        elif argument is None:
            yield None
        else:
            yield next(new)
