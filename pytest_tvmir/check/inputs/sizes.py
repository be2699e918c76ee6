"""Choose the sizes at which a program with a dynamic shape may go wrong."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary
from pytest_tvmir.tensors.dtypes import limits_of
from pytest_tvmir.tensors.signatures import Bounds, Parameter, Symbol, evaluate_size

# A build adds factors that the module does not show, up to the threads of a block.
_MOST_LANES = 64
_MOST_THREADS = 1024
# These are odd, so that a loop which is split by a power of two has a remainder.
_BEYOND_THE_FACTORS = (_MOST_LANES + 3, 4 * _MOST_LANES + 13, _MOST_THREADS + 53)


class Unnamed(NamedTuple):
    """A size with no name. Those of one length on the same axis are taken to be the same."""

    length: int
    axis_from_the_end: int


Dimension = Symbol | Unnamed
Lengths = Mapping[Dimension, int]
"""The new length of each size that changes."""


class Resizer:
    """The symbolic sizes of the first arguments, with the means to give them other lengths."""

    def __init__(
        self, parameters: Sequence[Parameter], first: Sequence[Any], bounds: Bounds
    ) -> None:
        self._pairs = list(zip(parameters, first, strict=False))
        self._bounds = bounds
        self._leaves = list(_leaves(self._pairs))
        self.first: dict[Dimension, int] = {}
        """The length that each size has in the first arguments."""
        for parameter, shape in self._leaves:
            for axis, (size, length) in enumerate(zip(parameter.sizes or (), shape, strict=False)):
                if isinstance(size, Symbol | None):
                    self.first[size or Unnamed(length, len(shape) - axis)] = length

    def limits(self, dimension: Dimension) -> tuple[int, float]:
        """Return the least and the greatest length that the program allows for a size."""
        least, most = self._bounds.get(getattr(dimension, "name", ""), (None, None))
        if most is None:
            return least or 0, math.inf
        return least or 0, most

    def changes(self, lengths: Lengths, down_to: int) -> bool:
        """Say whether some size changes, and none shrinks below a length."""
        pairs = [(self.first[dimension], new) for dimension, new in lengths.items()]
        is_new = any(old != new for old, new in pairs)
        return is_new and all(new >= max(1, min(old, down_to)) for old, new in pairs)

    def keeps_the_order(self, lengths: Lengths) -> bool:
        """Say whether each two sizes compare as they did at first."""
        new = {**self.first, **lengths}
        return all(
            np.sign(new[a] - new[b]) == np.sign(self.first[a] - self.first[b])
            for a, b in itertools.combinations(new, 2)
        )

    def elements(self, lengths: Lengths) -> float:
        """Count the elements of the inputs that change. It is infinite for impossible lengths."""
        for dimension, length in lengths.items():
            least, most = self.limits(dimension)
            if not least <= length <= most:
                return math.inf
        try:
            shapes = [(self._resized(*leaf, lengths), leaf[1]) for leaf in self._leaves]
        except (KeyError, ZeroDivisionError):  # A symbol may stand in formulas only.
            return math.inf
        if any(size < 0 for new, _ in shapes for size in new):
            return math.inf
        return sum(math.prod(new) for new, old in shapes if new != list(old))

    def arguments(self, lengths: Lengths) -> list[Any]:
        """Return the arguments in other sizes. A tensor repeats its first values to fill them."""

        def resized(parameter: Parameter, first: Any) -> Any:
            if first is None:
                return None
            if parameter.kind == "tuple":
                return tuple(map(resized, parameter.fields, first))
            if parameter.kind == "shape":
                return tuple(self._resized(parameter, first, lengths))
            if parameter.kind == "tensor":
                return np.resize(first, self._resized(parameter, first.shape, lengths))
            (symbol,) = parameter.sizes or (None,)
            return lengths.get(symbol, first) if isinstance(symbol, Symbol) else first

        return list(itertools.starmap(resized, self._pairs))

    def _resized(self, parameter: Parameter, shape: Sequence[int], lengths: Lengths) -> list[int]:
        if parameter.sizes is None:
            return list(shape)
        known: dict[Any, int] = {**self.first, **lengths}
        resized = []
        for axis, (size, length) in enumerate(zip(parameter.sizes, shape, strict=True)):
            if size is None:
                resized.append(known[Unnamed(length, len(shape) - axis)])
            else:
                resized.append(evaluate_size(size, known.__getitem__))
        return resized


def lengths_to_try(
    resizer: Resizer, dictionary: Dictionary, keeps_order: bool, most: int
) -> Iterator[Lengths]:
    """Yield the most telling lengths first. With `keeps_order`, sizes compare as at first."""
    equal: dict[int, list[Dimension]] = defaultdict(list)
    for dimension, length in sorted(resizer.first.items(), key=lambda pair: pair[1]):
        equal[length].append(dimension)
    for length, dimensions in equal.items():
        if keeps_order or len(dimensions) == 1:
            continue
        # None becomes 1, which the reference would broadcast where the two must be equal.
        for dimension, other in itertools.product(dimensions, (length + 2, length - 1)):
            if min(length, other) > 1:
                yield {dimension: other}
    ends: list[float] = []
    for dimension in resizer.first:
        ends += resizer.limits(dimension)
    for size in _telling_sizes(dictionary, ends, most):
        for lengths in _with_size(size, list(equal), keeps_order):
            yield {dimension: new for old, new in lengths.items() for dimension in equal[old]}


def _telling_sizes(dictionary: Dictionary, ends: Sequence[float], most: int) -> list[int]:
    """Return the lengths at and beside the bounds, the programs' integers and their multiples."""
    subject, source = dictionary.subject, dictionary.source
    in_subject = {abs(int(n)) for n in subject.integers | subject.operands}
    in_source = {abs(int(n)) for n in source.integers | source.operands}
    in_both = in_subject & in_source
    for dtype in subject.dtypes | source.dtypes:
        in_both.update(map(int, limits_of(dtype)))
    bounds = [max(int(end), 1) for end in ends if end <= most]
    sizes = [*_BEYOND_THE_FACTORS, *bounds, 2, _MOST_LANES]
    # A number that only one of the two programs has is where they are most likely to differ.
    for group in (in_subject ^ in_source, in_both):
        numbers = sorted(number for number in group if 1 < number <= most)
        for n in numbers:
            sizes += [n, n + 1]
        for n in numbers:
            multiple = (numbers[-1] // n + 1) * n  # The first that is beyond all the numbers.
            sizes += [multiple, multiple + 1, multiple - 1]
        for n in numbers:
            sizes += [2 * n + 1, 2 * n, n - 1]
    return list(dict.fromkeys(sizes))


def _with_size(size: int, olds: Sequence[int], keeps_order: bool) -> Iterator[dict[int, int]]:
    """Replace each of the ascending lengths by this size in turn, and then all of them at once."""
    for place, old in enumerate(olds):
        lengths = {old: size}
        if keeps_order:
            lengths |= {n: min(n, size - step) for step, n in enumerate(olds[:place][::-1], 1)}
            lengths |= {n: max(n, size + step) for step, n in enumerate(olds[place + 1 :], 1)}
        yield lengths
    if len(olds) > 1:
        gap = 1 if keeps_order else 0
        yield {old: size + place * gap for place, old in enumerate(olds)}


def _leaves(pairs: Iterable[tuple[Parameter, Any]]) -> Iterator[tuple[Parameter, Sequence[int]]]:
    """Yield each tensor and each shape among some arguments, with its sizes."""
    for parameter, value in pairs:
        if value is None:
            continue
        if parameter.kind == "tuple":
            yield from _leaves(zip(parameter.fields, value, strict=True))
        elif parameter.kind == "tensor":
            yield parameter, value.shape
        elif parameter.kind == "shape":
            yield parameter, value
