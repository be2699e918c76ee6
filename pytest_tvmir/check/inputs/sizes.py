"""Choose the sizes at which a program with a dynamic shape may go wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.dtypes import limits_of
from pytest_tvmir.tensors.further_inputs import Lengths

Ranges = Mapping[int, tuple[int, float]]

# A build adds factors that the module does not show, up to the threads of a block.
_MOST_LANES, _MOST_THREADS = 64, 1024
_GROWTH = 4


def sizes_to_try(dictionary: Dictionary, ranges: Ranges, most: int) -> list[int]:
    """Give the most telling sizes first: the ends, and then those around each number."""
    subject, source = dictionary.subject, dictionary.source
    ours, theirs = ({abs(int(n)) for n in c.integers | c.operands} for c in (subject, source))
    limits = {int(n) for dtype in subject.dtypes | source.dtypes for n in limits_of(dtype)}
    sizes = [int(end) for pair in ranges.values() for end in pair if end <= most]
    sizes += [2, _MOST_LANES]
    # A number that only one of the two programs has is where they are most likely to differ.
    for group in (ours ^ theirs, (ours & theirs) | limits):
        numbers = sorted(number for number in group if 1 < number <= most)
        multiples = [(numbers[-1] // n + 1) * n for n in numbers]
        sizes += (size for n in numbers for size in (n, n + 1))
        sizes += (size for n in multiples for size in (n, n + 1, n - 1))
        sizes += (size for n in numbers for size in (2 * n + 1, 2 * n, n - 1))
    # These lead up to the large sizes, so that the time for each can be foreseen.
    steps = [_MOST_LANES + 3]
    while steps[-1] < max(_MOST_THREADS, max(sizes) / _GROWTH):
        steps.append(steps[-1] * _GROWTH + 1)
    return list(dict.fromkeys([*steps, *sizes]))


def lengths_with(size: int, ranges: Ranges, keeps_order: bool) -> Iterator[Lengths]:
    """Give each varying length this size in turn, and then all of them at once."""
    olds = list(ranges)
    for place, old in enumerate(olds):
        lengths = {old: size}
        if keeps_order:
            lengths |= {n: min(n, size - step) for step, n in enumerate(olds[:place][::-1], 1)}
            lengths |= {n: max(n, size + step) for step, n in enumerate(olds[place + 1 :], 1)}
        if _are_within(lengths, ranges):
            yield lengths
    together = {old: size + place * keeps_order for place, old in enumerate(olds)}
    if olds[1:] and _are_within(together, ranges):
        yield together


def _are_within(lengths: Lengths, ranges: Ranges) -> bool:
    is_new = any(old != new for old, new in lengths.items())
    return is_new and all(ranges[old][0] <= n <= ranges[old][1] for old, n in lengths.items())
