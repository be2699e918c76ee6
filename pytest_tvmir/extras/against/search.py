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
from pytest_tvmir.extras.against.survey import BudgetShare
from pytest_tvmir.extras.against.tracing import Trace, Tracer
from pytest_tvmir.extras.sweep.variants import Variant, Variants
from pytest_tvmir.report.records import Effect
from pytest_tvmir.report.words import in_turns
from pytest_tvmir.snapshot.pending import PendingTest

__tracebackhide__ = True

# The budget is spent in this many batches. More would follow new paths sooner, with more forks.
_BATCHES = 10
_SMALLEST_BATCH = 6  # A fork costs more than an import, so a small budget has fewer batches.
_MOST_VARIATIONS = 3  # More would reach rarer lines, with variants that are harder to read.
_MOST_SHARES = 12  # However many operators share the budget, each gets at least this part of it.
MOST_BREAKS = 4  # More on one path through the edit would show nothing new, and are slow.
_TYPE = re.compile(r"\b(?:[iuf]\d+|bool)\b(?:\[[^\]]*\])?")  # Such as f32[2, 3].


class VariantGroup(NamedTuple):
    """Some variants that have the same effect."""

    pairs: list[Pair]
    """The simplest comes first."""
    simplest: Sides | None = None


class OperatorSearch:
    """The search among the variants of one operator."""

    def __init__(
        self,
        test: PendingTest,
        variants: Variants[Any],
        settings: Settings,
        reach: Reach,
        base: BaseSide,
        tracer: Tracer,
        runs_an_edit: Callable[[Trace], bool],
    ) -> None:
        self._test = test
        self._variants = variants
        self._settings = settings
        self._reach = reach
        self._base = base
        self._tracer = tracer
        self._runs_an_edit = runs_an_edit
        self._screened: dict[Variant, Pair] = {}
        self._built: dict[Variant, Pair] = {}
        self.trace = Trace()
        self.base_trace = Trace()
        self.tried = self.not_run = 0

    def run(self, share: BudgetShare, requested: Sequence[Variant]) -> list[VariantGroup]:
        """Search, and group the variants by effect. Try only the `requested` ones, if any."""
        origins = self._variants.origins_from(share.sweeps)
        if requested:
            builds = 2 * len(requested)
            pairs = self._screen(requested)
        else:
            imports, builds = self._budget(share)
            pairs = screened_variants(self._variants, origins, self._screen, max(imports, builds))
        self.tried = len(pairs)
        self._build_the_promising(pairs, builds)
        # These can only show a bug that the patch has left, so they get a third as many builds.
        for variant in itertools.islice(_unchanged_by_an_edit(pairs), builds // 3):
            pairs[variant] = self._sides(variant).run_alike(pairs[variant])
        by_effect: dict[Hashable, dict[Variant, Pair]] = defaultdict(dict)
        for variant, pair in pairs.items():
            by_effect[_distinct_effect(pair)][variant] = pair
        alike = list(by_effect.pop(Effect.NONE, {}).values())
        groups = [self._explained(group) for group in by_effect.values()]
        if alike and (not groups or any(pair.is_still_wrong for pair in alike)):
            groups.append(VariantGroup(alike))
        return groups

    def _budget(self, share: BudgetShare) -> tuple[int, int]:
        """Say how many variants to import, and how many of those to build."""
        samples = self._test.item.config.getoption("tvm_sweep_samples")
        part = samples / min(share.shares, _MOST_SHARES)
        imports = int(part * self._variants.searched)
        if self._reach.lowering is Lowering.RESULT:
            imports //= self._variants.lowering_cost
        return imports, int(part * self._variants.built) + 1

    def _build_the_promising(self, pairs: dict[Variant, Pair], most_builds: int) -> None:
        """Replace each pair that is worth a build with its result, or drop it if none is left."""
        breaks = Counter[Hashable]()
        for variant in list(worth_a_build(pairs, self._reach.shows_in_ir)):
            path = _path_of(pairs.pop(variant))
            if len(self._built) >= most_builds or breaks[path] >= MOST_BREAKS:
                self.not_run += 1
                continue
            pairs[variant] = self._build(variant)
            if pairs[variant].effect is Effect.BROKEN:
                breaks[path] += 1

    def _explained(self, group: dict[Variant, Pair]) -> VariantGroup:
        """Shrink the simplest variant of a group, and diagnose it."""
        variant = self._variants.simplest([v for v in group if v in self._built] or group)
        effect = _distinct_effect(group[variant])

        def has_the_effect(simpler: Variant) -> bool:
            if simpler not in self._screened and not self._screen([simpler]):
                return False
            return _distinct_effect(self._build(simpler)) == effect

        if group[variant].effect is not Effect.CHANGED:
            del group[variant]
            variant = shrunk(variant, self._variants, has_the_effect)
        sides = self._sides(variant)
        first = self._build(variant)
        if first.effect is Effect.CHANGED and self._reach.lowering is Lowering.LEGALIZED:
            # A kernel that is right on llvm may be one that dlight schedules wrongly.
            first = sides.run_screened(self._screened[variant], on_a_gpu=True)
        others = (pair for each, pair in group.items() if each != variant)
        return VariantGroup([sides.explained(first), *others], sides)

    def _screen(self, batch: Sequence[Variant]) -> dict[Variant, Pair]:
        """Import the valid ones among some variants on both sides."""
        from pytest_tvmir.extras.sweep.operators import valid_among

        valid = list(valid_among(batch, self._variants, self._settings.timeout))
        if not valid:
            return {}
        cases = {v: self._test.automatic(self._variants.case(v), v.label) for v in valid}
        item = self._test.item
        lowering = self._reach.lowering
        edited = self._reach.old_functions
        question = Question(
            item.nodeid, Task.SCREEN, variants=valid, lowering=lowering, lines_in=edited
        )
        old, new = self._base.ask_during(
            lambda: screen(cases, self._settings, lowering, self._tracer),
            question,
            circumstances(item.config),
        )
        self.trace |= joined_trace(new.values())
        self.base_trace |= old.trace
        pairs = {}
        for variant, screened in new.items():
            if base := old.observations.get(variant.label):
                pair = screened.paired_with(base, variant.label)
                pairs[variant] = replace(pair, runs_an_edit=self._runs_an_edit(screened.trace))
        self._screened |= pairs
        return pairs

    def _build(self, variant: Variant) -> Pair:
        if variant not in self._built:
            self._built[variant] = self._sides(variant).run_screened(self._screened[variant])
        return self._built[variant]

    def _sides(self, variant: Variant) -> Sides:
        label = variant.label
        case = self._test.automatic(self._variants.case(variant), label)
        return Sides.in_a_sweep(self._base, self._test.item, label, case, self._settings, [variant])


def screened_variants(
    variants: Variants[Any],
    origins: Iterable[str],
    screen_batch: Callable[[Sequence[Variant]], Mapping[Variant, Pair]],
    budget: int,
) -> dict[Variant, Pair]:
    """Screen up to `budget` variants. Half of each batch varies those that found a new path."""
    found: dict[Variant, Pair] = {}
    seen: set[Hashable] = set()
    paths: set[Hashable] = set()
    plain = variants.in_order(origins)
    favoured: list[Iterator[Variant]] = []

    def unseen(candidates: Iterator[Variant]) -> Iterator[Variant]:
        for variant in candidates:
            if variant.key not in seen:
                seen.add(variant.key)
                yield variant

    full_size = max(budget // _BATCHES, _SMALLEST_BATCH)
    while len(found) < budget:
        size = min(full_size, budget - len(found))
        # The newest paths come first, since they are the furthest from the usual ones.
        batch = list(itertools.islice(unseen(in_turns(favoured[::-1])), size // 2))
        batch += itertools.islice(unseen(plain), size - len(batch))
        if not batch:
            break
        for variant, pair in screen_batch(batch).items():
            found[variant] = pair
            path = _path_of(pair)
            is_relevant = bool(pair.change.lines) or pair.effect is not Effect.NONE
            if is_relevant and path not in paths and len(variant.variations) < _MOST_VARIATIONS:
                favoured.append(variants.children(variant))
            paths.add(path)
    return found


def worth_a_build(screened: Mapping[Variant, Pair], shows_in_ir: bool = True) -> Iterator[Variant]:
    """Yield the variants that may have another result, the most promising first."""
    by_path = defaultdict(list)
    for variant, pair in screened.items():
        may_differ = pair.effect is not Effect.NONE or not shows_in_ir
        if pair.base and may_differ and (pair.base.text or pair.change.text):
            by_path[_path_of(pair)].append(variant)
    # A new form of IR comes first. Each run tries further inputs, so a variant that differs only
    # in its values adds least.
    remaining = list(in_turns(by_path.values()))
    for form_of in (_without_types, str):
        forms = set()
        repeats = []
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


def _unchanged_by_an_edit(screened: Mapping[Variant, Pair]) -> Iterator[Variant]:
    """Yield the variants that ran an edit and kept their IR. A fix may have left them out."""
    by_path = defaultdict(list)
    for variant, pair in screened.items():
        has_same_ir = pair.effect is Effect.NONE and pair.change.text
        if pair.runs_an_edit and has_same_ir and not pair.outcome:
            by_path[_path_of(pair)].append(variant)
    return in_turns(by_path.values())


def _distinct_effect(pair: Pair) -> Hashable:
    """Return a key that is equal for variants which probably show the same thing."""
    if pair.base is None or pair.effect in (Effect.CHANGED, Effect.NONE):
        return pair.effect
    return pair.effect, tuple(pair.base.symptoms), tuple(pair.change.symptoms)


def shrunk(
    variant: Variant, variants: Variants[Any], has_the_effect: Callable[[Variant], bool]
) -> Variant:
    """Simplify a variant for as long as it keeps its effect."""
    for simpler in variants.simpler(variant):
        if has_the_effect(simpler):
            return shrunk(simpler, variants, has_the_effect)
    return variant


def _path_of(pair: Pair) -> Hashable:
    sides = filter(None, (pair.base, pair.change))
    return pair.effect, *((tuple(side.lines), tuple(side.symptoms)) for side in sides)
