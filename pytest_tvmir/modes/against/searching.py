"""Search one operator's variants on both sides, as search.py directs, and group the results."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_tvmir.core.case import Lowering, Settings
from pytest_tvmir.core.effects import Effect, Pair
from pytest_tvmir.core.variants import Variant, Variants
from pytest_tvmir.modes.against import search
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.cache import circumstances
from pytest_tvmir.modes.against.protocol import Question, Task
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.screening import joined_trace, screen
from pytest_tvmir.modes.against.sides import Sides
from pytest_tvmir.modes.against.survey import Allotment
from pytest_tvmir.modes.against.tracing import Trace, Tracer
from pytest_tvmir.session.pending import PendingTest

__tracebackhide__ = True

# However many operators share the budget, each gets at least this part of it.
_MOST_SHARES = 12
MOST_BREAKS = 4  # On one path through the edit. More would show nothing new, and are slow.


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
            pairs = search.screened_variants(variants, origins, self._screen, max(imports, builds))
        self.tried = len(pairs)
        promising = list(search.worth_a_build(pairs, self._reach.shows_in_ir))
        breaks = Counter[Hashable]()
        for variant in promising:
            path = search.path_of(pairs.pop(variant))
            if len(self._built) >= builds or breaks[path] >= MOST_BREAKS:
                self.not_run += 1
                continue
            pairs[variant] = self._build(variant)
            breaks[path] += pairs[variant].effect is Effect.BROKEN
        for variant in itertools.islice(search.alike_and_near(pairs), builds // 3):
            pairs[variant] = self._sides(variant).run_alike(pairs[variant])
        groups: dict[Hashable, dict[Variant, Pair]] = defaultdict(dict)
        for variant, pair in pairs.items():
            groups[search.distinct_effect(pair)][variant] = pair
        alike = list(groups.pop(Effect.NONE, {}).values())
        yield from map(self._finding, groups.values())
        if alike and (not groups or any(pair.is_still_wrong for pair in alike)):
            yield Finding(alike)

    def _finding(self, group: dict[Variant, Pair]) -> Finding:
        variant = self._variants.simplest([v for v in group if v in self._built] or group)
        effect = search.distinct_effect(group[variant])

        def has_the_effect(simpler: Variant) -> bool:
            is_valid = simpler in self._screened or self._screen([simpler])
            return bool(is_valid) and search.distinct_effect(self._build(simpler)) == effect

        if group[variant].effect is not Effect.CHANGED:
            del group[variant]
            variant = search.shrunk(variant, self._variants, has_the_effect)
        sides, first = self._sides(variant), self._build(variant)
        if first.effect is Effect.CHANGED and self._reach.lowering is Lowering.LEGALIZED:
            # A kernel that is right on llvm may be one that dlight schedules wrongly.
            first = sides.run_screened(self._screened[variant], on_a_gpu=True)
        others = (pair for each, pair in group.items() if each != variant)
        return Finding([sides.explained(first), *others], sides)

    def _screen(self, batch: Sequence[Variant]) -> dict[Variant, Pair]:
        from pytest_tvmir.check.validity import valid_among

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
        from pytest_tvmir.check.evaluate import evaluate

        case = self._test.automatic(self._variants.case(variant), variant.label)
        question = Question(self._test.item.nodeid, keys=[variant.label], variants=[variant])
        return Sides(self._base, question, self._circumstances, case, self._settings, evaluate)
