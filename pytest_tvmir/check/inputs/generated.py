"""Add the samples that every check runs, beyond those that its test gave.

Made inputs are varied in their scale, their sizes and their values. A test's own inputs are varied
in their sizes, since its model may need values such as it chose. They get other values only where
the program has a cast that these inputs might survive unchanged, or a threshold that they may miss.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pytest_tvmir.check.inputs import numbers, sizes
from pytest_tvmir.check.inputs.constant_outputs import constant_outputs, varying_samples
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.search import accepted
from pytest_tvmir.check.running.budget import elements_in
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import InputUses, Parameter, leaves
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.ir.input_uses import input_uses
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.tir import with_outputs
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors import further_inputs
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, step_of
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact, numpy_dtype
from pytest_tvmir.tensors.further_inputs import Fill, Lengths, Resizer

# Each has the scales of floats, the largest integer, the sign of a tie, and the growth of sizes.
_SCALES = (((8,), 9, 1, 10), ((1 / 32, 32), 100, -1, 15), ((1, 512), 1000, 1, 3))
_ALL_DIGITS, _TRIES_PAST_A_CAST = math.pi / 3.15, 3
# These spare most models a walk of their IR.
_CAST = re.compile(r"astype|\bcast\(", re.IGNORECASE)
_STEP = re.compile(
    r"\b(less|greater|(\w+_)?equal|round|floor|ceil|trunc|sign|quantize|nearbyint)\(| [<>]=? "
)
_MOST_SIZES, _MOST_ROUNDS, _GRIDS = 64, 4, 3
_QUANTIZED_VALUES, _MOST_REPEATS, _QUANTIZED_INPUT = 200, 16, 255
_MOST_ELEMENTS, _MOST_ELEMENTS_IN_ALL = 2**20, 2**23


def add_generated_samples(inputs: Inputs, printed: NormalForm, dictionary: Dictionary) -> None:
    oracle, frontend = inputs.oracle, inputs.frontend
    if frontend.program is None or not oracle.takes_any_inputs:
        return
    maker = _Maker(inputs, frontend.program, dictionary)
    found = list(accepted(maker.candidates(printed.text), oracle, at_once=None, on_budget=True))
    # A callable that returns what it has stored is a fixed value too.
    first, exactly = inputs.expected[FIRST], Tolerance(0, 0)
    is_fixed = maker.resizes_given and not any(compare(e, first, exactly) for _, e in found)
    for sample, expected in [] if is_fixed else found:
        inputs.add(sample, expected)

    if constant := constant_outputs(list(map(oracle.own_outputs, inputs.expected.values()))):
        constants = [*frontend.constants(), *filter(math.isfinite, printed.numbers)]
        for sample, expected in list(varying_samples(inputs, constant, maker.uses, constants)):
            inputs.add(sample, expected)


class _Maker:
    def __init__(self, inputs: Inputs, program: Program, dictionary: Dictionary) -> None:
        self._inputs, self._frontend, self._first = inputs, inputs.frontend, inputs.samples[FIRST]
        self._program, self._dictionary = program, dictionary
        self._parameters = self._frontend.parameters() or []
        self.resizes_given = not inputs.are_made and _has_dynamic_tensors(program.parameters())

    @cached_property
    def uses(self) -> InputUses:
        found = input_uses(self._program.module, self._program.variables())
        bound = {place for place, p in enumerate(self._parameters) if p.value is not None}
        floats = found.narrow_floats
        if self._frontend.knows_undefined_casts and self._frontend.case.reference is None:
            floats &= found.narrow_integers | found.parts_of_divisors
        return replace(
            found,
            narrow_integers=found.narrow_integers | bound,
            narrow_floats=floats | bound,
        )

    def candidates(self, text: str) -> Iterator[Sample]:
        if self._inputs.are_made and self._parameters:
            yield from self._at_each_scale()
            yield self._sample({}, further_inputs.respecting(self.uses, _with_all_digits, 0))
            yield from self._within_limits(self._with_telling_values())
            yield from self._within_limits(self._patterned(has_steps=bool(_STEP.search(text))))
            yield from self._to_show_a_bias()
            yield from self._within_limits(self._at_other_sizes())
            return
        if self._inputs.oracle.is_compiled and any(p.is_optional for p in self._parameters):
            yield self._with_junk()
        # The state that a sweep has stored for a sample is of that sample's values.
        if not self._frontend.case.is_automatic:
            yield from self._past_the_casts() if _CAST.search(text) else ()
            yield from self._at_the_thresholds() if _STEP.search(text) else ()
        if self.resizes_given:
            yield from self._within_limits(self._at_other_sizes())

    @cached_property
    def _arguments(self) -> Sequence[Any]:
        return self._first.args if self._inputs.are_made else self._frontend.arguments(self._first)

    @cached_property
    def _resizer(self) -> Resizer:
        # An option of the importer may have fixed a size that the model leaves open.
        parameters = self._parameters if self._inputs.are_made else self._program.parameters()
        return Resizer(parameters, self._arguments, self._program.size_bounds())

    def _at_each_scale(self) -> Iterator[Sample]:
        for seed, (floats, integers, sign, growth) in enumerate(_SCALES, 1):
            # A compiled oracle runs in a child, and so can reject a division by zero.
            is_bold = self._inputs.oracle.is_compiled and seed > 1
            uses = replace(self.uses, parts_of_divisors=frozenset()) if is_bold else self.uses
            fill = further_inputs.at_scale(floats, integers, sign, seed)
            yield self._sample(self._grown(growth), further_inputs.respecting(uses, fill, seed))

    def _with_telling_values(self) -> Iterator[Sample]:
        lengths, constants = self._grown(_SCALES[0][-1]), list(self._frontend.constants())
        arrays = [array for array in _flat(self._arguments) if isinstance(array, np.ndarray)]
        pools = {a.dtype: numbers.pools_for(a.dtype, self._dictionary, constants) for a in arrays}
        longest = max((array.size for array in arrays), default=0)
        for seed, row in enumerate(itertools.zip_longest(*pools.values()) if longest else ()):
            chosen = {d: pool for d, pool in zip(pools, row, strict=True) if pool is not None}
            for start in range(0, max(map(len, chosen.values())), longest):
                fill = numbers.holding(chosen, start, _modest(seed), seed)
                yield self._sample(lengths, further_inputs.respecting(self.uses, fill, seed))

    def _patterned(self, has_steps: bool) -> Iterator[Sample]:
        """Random values hide some faults, since they cancel and they never tie."""
        fills = [further_inputs.of_one_sign(sign) for sign in (1, -1)]
        fills += map(further_inputs.on_a_grid, range(_GRIDS if has_steps else 0))
        return (self._sample({}, further_inputs.respecting(self.uses, f, 0)) for f in fills)

    def _to_show_a_bias(self) -> Iterator[Sample]:
        """A quantized output may be one step off, so it takes many values to judge its rounding."""
        sizes = [output.size for output in self._inputs.expected[FIRST] if step_of(output)]
        count = min(_QUANTIZED_VALUES // max(min(sizes), 1), _MOST_REPEATS) if sizes else 0
        for seed in range(count):
            fill = further_inputs.at_scale((2,), _QUANTIZED_INPUT, 1, seed)
            yield self._sample({}, further_inputs.respecting(self.uses, fill, seed))

    def _past_the_casts(self) -> Iterator[Sample]:
        arrays = values.arrays_in(self._first)
        widest = max((array.itemsize for array in arrays if is_inexact(array.dtype)), default=0)
        casts = filter(None, map(numpy_dtype, self._dictionary.subject.casts))
        if any(is_inexact(dtype) and dtype.itemsize < widest for dtype in casts):
            varied = arrays
            for _ in range(_TRIES_PAST_A_CAST):  # A single result may survive one by chance.
                varied = [_with_all_digits(0, array, []) for array in varied]
                yield values.with_arrays(self._first, varied)
        # Integers that give floats may be a mask or a count, which need not be valid when large.
        everything = map(np.asarray, [*arrays, *self._inputs.expected[FIRST]])
        are_tensors = all(leaf.kind == "tensor" for leaf in leaves(self._program.parameters()))
        if are_tensors and all(array.dtype.kind in "iub" for array in everything):
            yield from self._within_limits(self._with_telling_values())

    def _at_the_thresholds(self) -> Iterator[Sample]:
        """Put the program's numbers into the float inputs, at the same places in each."""
        arrays = values.arrays_in(self._first)
        known = [*self._dictionary.subject.thresholds, *self._frontend.constants()]
        pools = [numbers.within_range_of(array, known) for array in arrays]
        rounds = (math.ceil(len(p) / a.size) for a, p in zip(arrays, pools, strict=True) if len(p))
        for turn in range(min(max(rounds, default=0), _MOST_ROUNDS)):
            varied = [array.copy() for array in arrays]
            for array, pool in zip(varied, pools, strict=True):
                chosen = pool[turn * array.size :][: array.size]
                array.flat[: len(chosen)] = chosen
            yield values.with_arrays(self._first, varied)

    def _at_other_sizes(self) -> Iterator[Sample]:
        """The small ones come first, since the time of each foretells that of the next."""
        resizer, ranges = self._resizer, self._ranges()
        if not ranges:
            return
        are_made = self._inputs.are_made
        # A kernel may take for granted that one size is below another. Its indices show that.
        is_a_kernel = self._program.function_kind == "PrimFunc"
        keeps_order = self.uses.has_unchecked_sizes and not is_a_kernel
        most = max(_MOST_ELEMENTS, 2 * elements_in(self._arguments))
        choices = (
            lengths
            for size in sizes.sizes_to_try(self._dictionary, ranges, most)
            for lengths in sizes.lengths_with(size, ranges, keeps_order)
            if resizer.elements(lengths) <= most
        )
        for seed, lengths in enumerate(
            sorted(itertools.islice(choices, _MOST_SIZES), key=resizer.elements)
        ):
            if are_made:
                fill = further_inputs.respecting(self.uses, _modest(seed), seed)
            else:
                fill = further_inputs.redrawn(self.uses, seed)
            if not self._fits(sample := self._sample(lengths, fill)):
                continue
            sizes_in_order = [lengths.get(old, old) for old in ranges]
            is_in_order = all(a < b for a, b in itertools.pairwise(sizes_in_order))
            if is_in_order or not self._program.why_undefined(self._frontend.arguments(sample)):
                yield sample

    def _fits(self, sample: Sample) -> bool:
        """The importer may leave open a size that the model has fixed."""
        with suppress(SourceError):
            self._frontend.arguments(sample)
            return True
        return False

    def _ranges(self) -> sizes.Ranges:
        """No size shrinks past an index that the inputs hold."""
        uses = self.uses
        indices = (
            array
            for place in uses.narrow_integers & set(range(len(self._arguments)))
            for array in map(np.asarray, _flat([self._arguments[place]]))
            if array.dtype.kind in "iu" and array.size
        )
        needed = max((max(int(a.max()) + 1, -int(a.min())) for a in indices), default=0)
        ranges = self._resizer.ranges.items()
        return {old: (max(1, low, min(old, needed)), high) for old, (low, high) in ranges}

    def _grown(self, growth: int) -> Lengths:
        ranges = self._resizer.ranges.items()
        lengths = {old: int(min(old + growth, high)) for old, (_, high) in ranges}
        return lengths if self._resizer.elements(lengths) <= _MOST_ELEMENTS else {}

    def _within_limits(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Leave out a sample that makes a tensor huge or empty, or a sum too long for its dtype."""
        dictionary, arguments = self._dictionary, self._frontend.arguments(self._first)
        first, total = dictionary.varying_shapes(arguments), 0
        most = max([_MOST_ELEMENTS, *(2 * math.prod(shape) for shape in first)])
        floats = filter(None, (numpy_dtype(d) for d in dictionary.source.dtypes if "float" in d))
        # In a longer sum, terms are so small beside the total that their errors no longer cancel.
        most_terms = min((epsilon_of(dtype) ** (-2 / 3) for dtype in floats), default=math.inf)
        most_terms = max(most_terms, dictionary.longest_sum(arguments))
        for sample in samples:
            arguments = self._frontend.arguments(sample)
            shapes = dictionary.varying_shapes(arguments)
            largest = max(map(math.prod, shapes), default=0)
            is_emptied = any(min(a) <= 0 < min(b) for a, b in zip(shapes, first, strict=True))
            if (
                largest <= most
                and not is_emptied
                and dictionary.longest_sum(arguments) <= most_terms
            ):
                yield sample
                if (total := total + max(largest, elements_in(arguments))) > _MOST_ELEMENTS_IN_ALL:
                    return

    def _sample(self, lengths: Lengths, fill: Fill) -> Sample:
        arguments = self._resizer.arguments(lengths, fill)
        if self._inputs.are_made:
            return Sample(arguments)
        # A frontend may pass the inputs in another order, so each is found by its content.
        unused = list(zip(_flat(self._arguments), _flat(arguments), strict=True))

        def new(array: Array) -> Array:
            places = (n for n, (old, _) in enumerate(unused) if _are_identical(old, array))
            return array if (place := next(places, None)) is None else unused.pop(place)[1]

        return values.with_arrays(self._first, list(map(new, values.arrays_in(self._first))))

    def _with_junk(self) -> Sample:
        """Output buffers that start as zeros would hide a lost initialisation."""
        filled = with_outputs(self._parameters, self._arguments)
        for position, parameter in enumerate(self._parameters):
            array = filled[position]
            if parameter.is_optional and not self.uses.restricts(position, is_inexact(array.dtype)):
                filled[position] = further_inputs.junk(parameter, array.shape, seed=position)
        return Sample(tuple(filled))


def _has_dynamic_tensors(parameters: Sequence[Parameter]) -> bool:
    """A scalar or a shape beside them may have to fit their sizes, in a way that no type says."""
    found = leaves(parameters)
    varies = any(not isinstance(size, int) for leaf in found for size in leaf.sizes or ())
    is_free = (leaf.kind == "tensor" or "float" in str(leaf.dtype) for leaf in found)
    return varies and all(is_free)


def _with_all_digits(position: int, first: Array, shape: list[int]) -> Array:
    """The first made floats, and portable ones, have so few digits that float16 holds them."""
    factor = _ALL_DIGITS if is_inexact(first.dtype) else 1
    return np.array(first * first.dtype.type(factor))


def _modest(seed: int) -> Fill:
    return further_inputs.at_scale((2,), 9, 1, seed)


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _flat(argument)
        elif argument is not None:
            yield argument


def _are_identical(first: Any, second: Array) -> bool:
    has_its_type = np.shape(first) == second.shape and getattr(first, "dtype", None) == second.dtype
    return has_its_type and first.tobytes() == second.tobytes()
