"""Find the sweeps' cases that reach the patch, and the operators whose variants are worth a search.

Cases are imported in batches, a little ahead of their tests: a fork costs more than an import.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.against.base import BaseSide, circumstances
from pytest_tvmir.extras.against.observing import Screened, joined_trace, screen
from pytest_tvmir.extras.against.protocol import Answer
from pytest_tvmir.extras.against.reach import Reach
from pytest_tvmir.extras.against.tracing import FunctionId, Trace, Tracer
from pytest_tvmir.extras.sweep.items import GENERATED_SWEEPS, SweepItem, sweep_id

# A batch has this many tests. Ctrl-C loses one at most, and xdist's workers may overlap by one.
_BATCH = 40
# This many operators are searched for each of --tvm-sweep-samples. They share one budget.
_OPERATORS_PER_SAMPLE = 8
# About this many tests, spread over a sweep, show which functions most of its cases call.
_TYPICAL_TESTS = 8


@dataclass(frozen=True)
class Surveyed:
    """What came of importing the cases of one test on both sides."""

    base: Answer
    cases: Mapping[str, Case] = field(default_factory=dict)
    change: Mapping[str, Screened] | None = None
    """It is None if the test cannot be affected."""


class BudgetShare(NamedTuple):
    sweeps: Collection[str]
    """The plain sweeps whose cases are to be varied."""
    shares: int
    """The operator gets one of this many shares of the budget."""


class Survey:
    def __init__(
        self,
        config: pytest.Config,
        reach: Reach,
        base: BaseSide,
        tracer: Tracer,
        origin_sweeps: Collection[str],
    ) -> None:
        self._config = config
        self._reach = reach
        self._base = base
        self._tracer = tracer
        self._origin_sweeps = origin_sweeps
        """The plain sweeps that can reach the patch, and are to be varied."""
        self._ahead: dict[str, Surveyed | None] = {}
        self._chosen: dict[object, dict[str, list[str]]] = {}
        self._common: dict[object, set[FunctionId]] = {}

    def of(self, item: SweepItem, settings: Settings) -> Surveyed | None:
        """Import a test's cases on both sides. Return None if only a run can tell them apart."""
        if not (self._reach.shows_in_ir or item.suite in GENERATED_SWEEPS):
            return None
        if item.nodeid not in self._ahead:
            items = item.session.items
            following = items[items.index(item) :][:_BATCH]
            if item.suite in GENERATED_SWEEPS:  # Each of these has many cases.
                following = [item]
            peers = (each for each in following if each.parent is item.parent)
            self._survey([each for each in peers if isinstance(each, SweepItem)], settings)
        return self._ahead.pop(item.nodeid)

    def common_calls(self, item: SweepItem) -> set[FunctionId]:
        """Give the functions that most cases of the item's sweep call, whatever their operator."""
        if item.suite in GENERATED_SWEEPS:
            return set()
        if item.parent not in self._common:
            tests = item.plain_neighbours(self._origin_sweeps)
            answers = self._on_the_base(tests[:: max(len(tests) // _TYPICAL_TESTS, 1)]).values()
            imported = [a for a in answers if any(each.text for each in a.observations.values())]
            counts = Counter(call for answer in imported for call in answer.trace.calls)
            least = max(len(imported) / 2, 1)
            self._common[item.parent] = {call for call, count in counts.items() if count > least}
        return self._common[item.parent]

    def budget_share(self, item: SweepItem) -> BudgetShare | None:
        """Return an operator's share of the search, or None if its variants are not worth one."""
        assert item.variants is not None
        if item.requested is not None:
            own = {sweep for sweep, _ in item.variants.plain_tests}
            reaching = own.intersection(self._origin_sweeps)
            return BudgetShare(reaching or own, shares=1)
        if item.parent not in self._chosen:
            self._chosen[item.parent] = self._choose(item)
        chosen = self._chosen[item.parent]
        return BudgetShare(chosen[item.nodeid], len(chosen)) if item.nodeid in chosen else None

    def _survey(self, items: Sequence[SweepItem], settings: Settings) -> None:
        answers = self._on_the_base([item.nodeid for item in items])
        lowering = self._lowering_for(items[0].nodeid)
        cases: dict[str, Mapping[str, Case]] = {}
        for item in items:
            answer = answers[item.nodeid]
            self._ahead[item.nodeid] = None
            if answer.failure:
                continue
            if not self._may_differ(item, answer):
                self._ahead[item.nodeid] = Surveyed(answer)
            elif item.suite in GENERATED_SWEEPS and lowering is Lowering.NONE:
                answers |= self._on_the_base([item.nodeid], is_deep=True)
                own = item.cases(is_deep=True)
                # A pass may fire on other programs there, and both sides must see them all.
                labels = {*answer.observations, *answers[item.nodeid].observations} - own.keys()
                cases[item.nodeid] = {**own, **item.cases(sorted(labels))}
            else:
                cases |= cases_of([item])
        for test, screened in screen_tests(cases, settings, lowering, self._tracer).items():
            self._ahead[test] = Surveyed(answers[test], cases[test], screened)

    def _may_differ(self, item: SweepItem, answer: Answer) -> bool:
        if item.suite not in GENERATED_SWEEPS:
            return self._reach.may_affect(answer.trace)
        # The few programs that have been traced need not make a pass fire.
        is_edited = self._reach.edits_the_pass(item.name.rpartition(".")[2])
        return is_edited or self._reach.may_affect(answer.trace, by_file=True)

    def _choose(self, item: SweepItem) -> dict[str, list[str]]:
        """Choose among the selected operators of a sweep, and say which origins to vary."""
        peers = [i for i in item.session.items if isinstance(i, SweepItem)]
        plain: dict[tuple[str, str], list[str]] = defaultdict(list)
        from_schemas = {}
        for peer in peers:
            if peer.parent is not item.parent or peer.variants is None:
                continue
            for sweep, name in peer.variants.plain_tests:
                if sweep in self._origin_sweeps and name:
                    plain[peer.nodeid, sweep].append(sweep_id(sweep, name))
                elif sweep in self._origin_sweeps:
                    from_schemas[peer.nodeid, sweep] = peer.name
        traces = self._base_traces(plain)
        covered = set[str]().union(*(trace.operators for trace in traces.values()))
        uncovered = [key for key, operator in from_schemas.items() if operator not in covered]
        most = _OPERATORS_PER_SAMPLE * self._config.getoption("tvm_sweep_samples")
        chosen = defaultdict(list)
        for nodeid, sweep in [*uncovered, *self._reach.rank_operators(traces)][:most]:
            chosen[nodeid].append(sweep)
        return chosen

    def _base_traces(
        self, groups: Mapping[tuple[str, str], Sequence[str]]
    ) -> dict[tuple[str, str], Trace]:
        """Return what each group of tests runs on the base."""
        tests = sorted(set[str]().union(*groups.values()))
        answers: dict[str, Answer] = {}
        for start in range(0, len(tests), _BATCH):
            answers |= self._on_the_base(tests[start : start + _BATCH])
        return {key: joined_trace(answers[test] for test in group) for key, group in groups.items()}

    def _on_the_base(self, tests: Sequence[str], is_deep: bool = False) -> dict[str, Answer]:
        lowering = self._lowering_for(tests[0]) if tests else Lowering.NONE
        return self._base.survey(tests, lowering, is_deep, circumstances(self._config))

    def _lowering_for(self, test: str) -> Lowering:
        # A pass's result and its reference are legalized alike, so no legalizer parts them.
        if test.startswith(sweep_id("passes", "")) or not self._reach.shows_in_ir:
            return Lowering.NONE
        return self._reach.lowering


def cases_of(items: Iterable[SweepItem], is_deep: bool = False) -> dict[str, Mapping[str, Case]]:
    """Make the cases of each test. A test for which that fails is left to fail in its own turn."""
    found = {}
    for item in items:
        with Attempt():
            found[item.nodeid] = item.cases(is_deep=is_deep)
    return found


def screen_tests(
    tests: Mapping[str, Mapping[str, Case]], settings: Settings, lowering: Lowering, tracer: Tracer
) -> dict[str, dict[str, Screened]]:
    """Screen the cases of several tests in one batch."""
    batch = {}
    for test, cases in tests.items():
        for label, case in cases.items():
            batch[test, label] = case
    screened = screen(batch, settings, lowering, tracer)
    return {test: {label: screened[test, label] for label in tests[test]} for test in tests}
