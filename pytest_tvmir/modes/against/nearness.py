"""Choose the operators whose variants are searched, by what their cases ran on the base."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pytest

from pytest_tvmir.core.effects import Effect, effect_of
from pytest_tvmir.core.variants import Variants
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.changed_code import Call
from pytest_tvmir.modes.against.protocol import Question, Task
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.screening import Screener
from pytest_tvmir.session.identity import sweep_id

_MOST_SHARES = 40  # Where more operators than this are searched, the search takes longer.
_SHARES_FOR_NEW_CODE = 4


class Allotment(NamedTuple):
    sweeps: Collection[str]
    """The plain sweeps whose cases are to be varied."""
    shares: int
    """The operator gets one of this many shares of the budget."""


class Nearness:
    def __init__(self, reach: Reach, base: BaseSide, sweeps: Collection[str]) -> None:
        """`sweeps` are the plain sweeps that can reach the patch, and whose variants are to run."""
        self._reach, self._base, self._sweeps = reach, base, sweeps
        self._nearest: dict[object, dict[str, list[str]]] = {}

    def allotment(
        self, item: pytest.Item, screener: Screener, circumstances: str
    ) -> Allotment | None:
        """Give None if the operator's variants are not worth a search."""
        if not any(sweep in self._sweeps for sweep, _ in screener.variants.plain_tests):
            return None
        if item.parent not in self._nearest:
            nearest = self._nearest[item.parent] = defaultdict(list)
            for nodeid, sweep in self._reach.nearest(self._calls_beside(item, circumstances)):
                nearest[nodeid].append(sweep)
        if sweeps := self._nearest[item.parent].get(item.nodeid):
            return Allotment(sweeps, min(len(self._nearest[item.parent]), _MOST_SHARES))
        differs = screener.variants.has_scouts and self._scouts_differ(
            item, screener, circumstances
        )
        return Allotment(self._sweeps, _SHARES_FOR_NEW_CODE) if differs else None

    def _calls_beside(
        self, item: pytest.Item, circumstances: str
    ) -> dict[tuple[str, str], set[Call]]:
        """Give the calls of each selected operator of the item's sweep, for each plain sweep."""
        calls: dict[tuple[str, str], set[Call]] = defaultdict(set)
        for other in item.session.items:
            if other.parent is item.parent and (variants := getattr(other, "variants", None)):
                for sweep, question in self._questions(other.nodeid, variants):
                    answer = self._base.ask(question, circumstances)
                    calls[other.nodeid, sweep] |= answer.calls
        return calls

    def _questions(self, nodeid: str, variants: Variants[Any]) -> Iterator[tuple[str, Question]]:
        tests = [(sweep, name) for sweep, name in variants.plain_tests if sweep in self._sweeps]
        yield from ((sweep, Question(sweep_id(sweep, name))) for sweep, name in tests)
        if variants.has_scouts:
            yield tests[0][0], Question(nodeid, Task.SCOUT)

    def _scouts_differ(self, item: pytest.Item, screener: Screener, circumstances: str) -> bool:
        """The base's calls cannot lead to code that is new, such as a converter for a new op."""
        if all(edit.old for edit in self._reach.edits):
            return False
        old = self._base.ask(Question(item.nodeid, Task.SCOUT), circumstances)
        if not self._reach.may_affect(old.calls, self._base.calls_at_import):
            return False
        scouts = [scout for scout in screener.variants.scouts() if scout.label in old.observations]
        return any(
            effect_of(old.observations[label], new) is not Effect.NONE
            for label, new in screener.screen(scouts, lowers=False).items()
        )
