"""Search one operator's variants on both sides, as search.py directs, and group the results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from pytest_tvmir.core.effects import Effect, Pair, targets_lowered_otherwise
from pytest_tvmir.core.variants import Variant
from pytest_tvmir.modes.against import search
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.changed_code import Call
from pytest_tvmir.modes.against.nearness import Allotment
from pytest_tvmir.modes.against.protocol import Question, Task
from pytest_tvmir.modes.against.screening import Screener
from pytest_tvmir.modes.against.sides import Sides
from pytest_tvmir.modes.against.tracing import Trace

__tracebackhide__ = True

_BUILDS = 10  # This is over all operators, for each of --tvm-sweep-samples.
_FEWEST = 3


class Finding(NamedTuple):
    """Some variants that have the same effect."""

    pairs: list[Pair]
    """The simplest comes first."""
    simplest: Sides | None = None


class OperatorSearch:
    def __init__(
        self,
        screener: Screener,
        base: BaseSide,
        circumstances: str,
        edited: Sequence[Call],
        lowers: bool,
    ) -> None:
        """`edited` has the base's functions that the patch changes."""
        self._screener, self._variants, self._test = screener, screener.variants, screener.test
        self._base, self._circumstances = base, circumstances
        self._edited, self._lowers = edited, lowers
        self._screened: dict[Variant, Pair] = {}
        self._built: dict[Variant, Pair] = {}
        self.base_trace = Trace()
        self.tried = self.not_run = 0

    def findings(self, allotment: Allotment) -> Iterator[Finding]:
        variants, samples = self._variants, self._test.item.config.getoption("tvm_sweep_samples")
        cost = allotment.shares * (variants.lowering_cost if self._lowers else 1)
        budget = max(samples * variants.searched // cost, _FEWEST)
        origins = variants.origins_from(allotment.sweeps)
        pairs = search.screened_variants(variants, origins, self._screen, budget)
        promising = list(search.worth_a_build(pairs))
        builds = max(samples * _BUILDS // allotment.shares, _FEWEST)
        self.tried, self.not_run = len(pairs), len(promising[builds:])
        pairs |= {variant: self._build(variant) for variant in promising[:builds]}
        groups: dict[Hashable, dict[Variant, Pair]] = defaultdict(dict)
        for variant in (variant for variant in pairs if variant not in promising[builds:]):
            groups[search.distinct_effect(pairs[variant])][variant] = pairs[variant]
        alike = groups.pop(Effect.NONE, {})
        yield from map(self._finding, groups.values())
        if alike and not groups:
            yield Finding(list(alike.values()))

    def _finding(self, group: dict[Variant, Pair]) -> Finding:
        variant = self._variants.simplest([v for v in group if v in self._built] or group)
        effect = search.distinct_effect(first := group.pop(variant))

        def has_the_effect(simpler: Variant) -> bool:
            is_valid = simpler in self._screened or self._screen([simpler])
            return bool(is_valid) and search.distinct_effect(self._build(simpler)) == effect

        if first.effect is not Effect.CHANGED:
            variant = search.shrunk(variant, self._variants, has_the_effect)
        sides = self._sides(variant)
        closer = sides.thoroughly(self._build(variant).base, self._lowers, diagnoses=True)
        # On the usual targets alone, a variant that a GPU showed may have another effect.
        first = closer if closer.effect is first.effect else self._build(variant)
        return Finding([first, *(pair for each, pair in group.items() if each != variant)], sides)

    def _screen(self, batch: Sequence[Variant]) -> dict[Variant, Pair]:
        if not (valid := self._screener.valid(batch)):
            return {}
        question = Question(self._test.item.nodeid, Task.SCREEN, (), valid, lines_in=self._edited)
        old, new = self._base.ask_during(
            lambda: self._screener.screen(valid, self._lowers), question, self._circumstances
        )
        lines = {line for observation in old.observations.values() for line in observation.lines}
        self.base_trace |= Trace(old.calls, lines)
        known = (variant for variant in valid if variant.label in old.observations)
        pairs = {v: Pair(v.label, old.observations[v.label], new[v.label]) for v in known}
        self._screened |= pairs
        return pairs

    def _build(self, variant: Variant) -> Pair:
        if variant not in self._built:
            screened = self._screened[variant]
            on_a_gpu = targets_lowered_otherwise(screened.base, screened.change) == ["cuda"]
            self._built[variant] = self._sides(variant).quickly(self._lowers, on_a_gpu)
        return self._built[variant]

    def _sides(self, variant: Variant) -> Sides:
        from pytest_tvmir.check.evaluate import evaluate

        case = self._test.automatic(self._variants.case(variant), variant.label)
        question = Question(self._test.item.nodeid, keys=[variant.label], variants=[variant])
        settings = self._screener.settings
        return Sides(self._base, question, self._circumstances, case, settings, evaluate)
