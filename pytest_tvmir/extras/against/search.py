"""Find the variants of an operator that a patch treats differently, and judge them on both sides.

Variants are screened in batches: both sides import them, and nothing runs. The *path* of a variant
is the set of lines that it ran in the edited functions, on either side. A variant on a new path is
varied further before others are, which leads to lines that need two things at once, such as an
integer dtype and a constant operand.

Only the variants whose IR differs are worth a build. Each path gets one before any gets a second.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_tvmir.core.case import Lowering, Settings
from pytest_tvmir.extras.against.base import BaseSide, circumstances
from pytest_tvmir.extras.against.effects import Pair
from pytest_tvmir.extras.against.observing import joined_trace, screen
from pytest_tvmir.extras.against.protocol import Question, Task
from pytest_tvmir.extras.against.reach import Reach
from pytest_tvmir.extras.against.sides import Sides
from pytest_tvmir.extras.against.survey import Allotment
from pytest_tvmir.extras.against.tracing import Trace, Tracer
from pytest_tvmir.extras.sweep.variants import Variant, Variants
from pytest_tvmir.report.records import Effect
from pytest_tvmir.report.words import in_turns
from pytest_tvmir.snapshot.pending import PendingTest

Screen = Callable[[Sequence[Variant]], Mapping[Variant, Pair]]
"""Screens the valid ones among some variants on both sides."""
_BATCHES, _SMALLEST_BATCH = 10, 6
_MOST_VARIATIONS = 3
_TYPE = re.compile(r"\b(?:[iuf]\d+|bool)\b(?:\[[^\]]*\])?")
__tracebackhide__ = True

# However many operators share the budget, each gets at least this part of it.
_MOST_SHARES = 12
MOST_BREAKS = 4  # On one path through the edit. More would show nothing new, and are slow.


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


class Finding(NamedTuple):
    """Some variants that have the same effect."""

    pairs: list[Pair]
    """The simplest comes first."""
    simplest: Sides | None = None


class OperatorSearch:
    def __init__(
        self,
        test: PendingTest,
        variants: Variants[Any],
        settings: Settings,
        reach: Reach,
        base: BaseSide,
        tracer: Tracer,
        is_near: Callable[[Trace], bool],
    ) -> None:
        self._test, self._variants, self._settings = test, variants, settings
        self._reach, self._base, self._tracer, self._is_near = reach, base, tracer, is_near
        self._circumstances = circumstances(test.item.config)
        self._screened: dict[Variant, Pair] = {}
        self._built: dict[Variant, Pair] = {}
        self.trace, self.base_trace = Trace(), Trace()
        self.tried = self.not_run = 0

    def findings(self, allotment: Allotment, requested: Sequence[Variant]) -> Iterator[Finding]:
        """Try only the `requested` variants, if there are any."""
        variants, samples = self._variants, self._test.item.config.getoption("tvm_sweep_samples")
        share = samples / min(allotment.shares, _MOST_SHARES)
        imports, builds = int(share * variants.searched), int(share * variants.built) + 1
        if self._reach.lowering is Lowering.RESULT:
            imports //= variants.lowering_cost
        origins = variants.origins_from(allotment.sweeps)
        if requested:
            pairs, builds = self._screen(requested), 2 * len(requested)
        else:
            pairs = screened_variants(variants, origins, self._screen, max(imports, builds))
        self.tried = len(pairs)
        promising = list(worth_a_build(pairs, self._reach.shows_in_ir))
        breaks = Counter[Hashable]()
        for variant in promising:
            path = path_of(pairs.pop(variant))
            if len(self._built) >= builds or breaks[path] >= MOST_BREAKS:
                self.not_run += 1
                continue
            pairs[variant] = self._build(variant)
            breaks[path] += pairs[variant].effect is Effect.BROKEN
        for variant in itertools.islice(alike_and_near(pairs), builds // 3):
            pairs[variant] = self._sides(variant).run_alike(pairs[variant])
        groups: dict[Hashable, dict[Variant, Pair]] = defaultdict(dict)
        for variant, pair in pairs.items():
            groups[distinct_effect(pair)][variant] = pair
        alike = list(groups.pop(Effect.NONE, {}).values())
        yield from map(self._finding, groups.values())
        if alike and (not groups or any(pair.is_still_wrong for pair in alike)):
            yield Finding(alike)

    def _finding(self, group: dict[Variant, Pair]) -> Finding:
        variant = self._variants.simplest([v for v in group if v in self._built] or group)
        effect = distinct_effect(group[variant])

        def has_the_effect(simpler: Variant) -> bool:
            is_valid = simpler in self._screened or self._screen([simpler])
            return bool(is_valid) and distinct_effect(self._build(simpler)) == effect

        if group[variant].effect is not Effect.CHANGED:
            del group[variant]
            variant = shrunk(variant, self._variants, has_the_effect)
        sides, first = self._sides(variant), self._build(variant)
        if first.effect is Effect.CHANGED and self._reach.lowering is Lowering.LEGALIZED:
            # A kernel that is right on llvm may be one that dlight schedules wrongly.
            first = sides.run_screened(self._screened[variant], on_a_gpu=True)
        others = (pair for each, pair in group.items() if each != variant)
        return Finding([sides.explained(first), *others], sides)

    def _screen(self, batch: Sequence[Variant]) -> dict[Variant, Pair]:
        from pytest_tvmir.extras.sweep.operators import valid_among

        valid = list(valid_among(batch, self._variants, self._settings.timeout))
        if not valid:
            return {}
        cases = {v: self._test.automatic(self._variants.case(v), v.label) for v in valid}
        lowering, edited = self._reach.lowering, self._reach.old_functions
        question = Question(self._test.item.nodeid, Task.SCREEN, (), valid, lowering, False, edited)
        old, new = self._base.ask_during(
            lambda: screen(cases, self._settings, lowering, self._tracer),
            question,
            self._circumstances,
        )
        self.trace |= joined_trace(new.values())
        self.base_trace |= old.trace
        pairs = {}
        for variant, (change, trace, call) in new.items():
            if base := old.observations.get(variant.label):
                pair = Pair(variant.label, base, change, call=call)
                pairs[variant] = replace(pair, is_near=self._is_near(trace))
        self._screened |= pairs
        return pairs

    def _build(self, variant: Variant) -> Pair:
        if variant not in self._built:
            self._built[variant] = self._sides(variant).run_screened(self._screened[variant])
        return self._built[variant]

    def _sides(self, variant: Variant) -> Sides:
        from pytest_tvmir.evaluate import evaluate

        case = self._test.automatic(self._variants.case(variant), variant.label)
        question = Question(self._test.item.nodeid, keys=[variant.label], variants=[variant])
        return Sides(self._base, question, self._circumstances, case, self._settings, evaluate)
