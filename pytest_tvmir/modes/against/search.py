"""Find the variants of an operator that a patch treats differently, as a greybox fuzzer would.

Variants are screened in batches: both sides import them, and nothing runs. The *path* of a variant
is the set of lines that it ran in the edited functions, on either side. A variant on a new path is
varied further before others are, which leads to lines that need two things at once, such as an
integer dtype and a constant operand.

Only the variants whose IR differs are worth a build. Each path gets one before any gets a second.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_tvmir.core.effects import Effect, Pair
from pytest_tvmir.core.variants import Variant, Variants, in_turns

Screen = Callable[[Sequence[Variant]], Mapping[Variant, Pair]]
"""Screens the valid ones among some variants on both sides."""

_BATCHES, _SMALLEST_BATCH = 10, 6
_MOST_VARIATIONS = 3
_TYPE = re.compile(r"\b(?:[iuf]\d+|bool)\b(?:\[[^\]]*\])?")


def screened_variants(
    variants: Variants[Any], origins: Iterable[str], screen: Screen, budget: int
) -> dict[Variant, Pair]:
    found: dict[Variant, Pair] = {}
    seen, paths = set[Hashable](), set[Hashable]()
    plain, favoured = variants.in_order(origins), list[Iterator[Variant]]()

    def unseen(candidates: Iterator[Variant]) -> Iterator[Variant]:
        for variant in candidates:
            if variant.key not in seen:
                seen.add(variant.key)
                yield variant

    while (size := min(max(budget // _BATCHES, _SMALLEST_BATCH), budget - len(found))) > 0:
        # The newest paths come first, since they are the furthest from the usual ones.
        batch = list(itertools.islice(unseen(in_turns(favoured[::-1])), size // 2))
        batch += itertools.islice(unseen(plain), size - len(batch))
        if not batch:
            break
        for variant, pair in screen(batch).items():
            found[variant] = pair
            is_near = bool(pair.change.lines) or pair.effect is not Effect.NONE
            if (
                is_near
                and path_of(pair) not in paths
                and len(variant.variations) < _MOST_VARIATIONS
            ):
                favoured.append(variants.children(variant))
            paths.add(path_of(pair))
    return found


def worth_a_build(screened: Mapping[Variant, Pair], shows_in_ir: bool = True) -> Iterator[Variant]:
    """Yield the variants that may have another result, the most promising first."""
    by_path = defaultdict(list)
    for variant, pair in screened.items():
        may_differ = pair.effect is not Effect.NONE or not shows_in_ir
        if pair.base and may_differ and (pair.base.text or pair.change.text):
            by_path[path_of(pair)].append(variant)
    # A new form of IR comes first. Each run tries further inputs, so a variant that differs only
    # in its values adds least.
    remaining = list(in_turns(by_path.values()))
    for form_of in (_without_types, str):
        forms, repeats = set(), []
        for variant in remaining:
            pair = screened[variant]
            form = tuple(form_of(side.text or "") for side in (pair.base, pair.change) if side)
            if form in forms:
                repeats.append(variant)
            else:
                forms.add(form)
                yield variant
        remaining = repeats
    yield from remaining


def _without_types(text: str) -> str:
    """Keep the calls with their attributes and constants."""
    calls = (line.partition(" = ")[2] for line in text.splitlines())
    return _TYPE.sub("", " ".join(calls))


def alike_and_near(screened: Mapping[Variant, Pair]) -> Iterator[Variant]:
    """Yield the variants that ran an edit and kept their IR. A fix may have left them out."""
    by_path = defaultdict(list)
    for variant, pair in screened.items():
        if pair.is_near and pair.effect is Effect.NONE and pair.change.text and not pair.outcome:
            by_path[path_of(pair)].append(variant)
    return in_turns(by_path.values())


def distinct_effect(pair: Pair) -> Hashable:
    """Variants for which this is equal probably show the same thing."""
    if pair.base is None or pair.effect in (Effect.CHANGED, Effect.NONE):
        return pair.effect
    return pair.effect, tuple(pair.base.symptoms), tuple(pair.change.symptoms)


def shrunk(
    variant: Variant, variants: Variants[Any], has_the_effect: Callable[[Variant], bool]
) -> Variant:
    while simpler := next(filter(has_the_effect, variants.simpler(variant)), None):
        variant = simpler
    return variant


def path_of(pair: Pair) -> Hashable:
    sides = filter(None, (pair.base, pair.change))
    return pair.effect, *((tuple(side.lines), tuple(side.symptoms)) for side in sides)
