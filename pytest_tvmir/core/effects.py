"""Name what a change to TVM does to a check."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from pytest_tvmir.core.decision import SWEEP, Objection, Verdict
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.outcome import Pair


class Effect(Enum):
    """The gravest comes first. The values are those of the JSON report."""

    BROKEN = "broken"
    FIXED = "fixed"
    CHANGED = "changed"
    NONE = "none"


def effect_of(pair: Pair) -> Effect:
    """Each target counts by itself, as one may have been wrong all along."""
    base, change = pair.base.status, pair.change.status
    if pair.is_alike:
        return Effect.NONE
    if not pair.has_base:
        is_wrong = change.failures and change.reason not in SWEEP.excused
        return Effect.BROKEN if is_wrong else Effect.CHANGED
    was_right, is_right = set(base.matched), set(change.matched)
    if was_right - is_right and change.failures:
        return Effect.BROKEN
    was_wrong = base.failures and base.reason not in SWEEP.excused
    return Effect.FIXED if was_wrong and is_right - was_right else Effect.CHANGED


def effect_on_a_snapshot(verdict: Verdict, stored: Stored) -> Effect | None:
    """Take the stored entry as the state before the change. Give None if there is no entry."""
    if stored.entry is None:
        return None
    is_wrong = bool(verdict.failures) and verdict.failures[0].kind is not SourceError
    if stored.is_right and (is_wrong or verdict.objection is Objection.NO_LONGER_RIGHT):
        return Effect.BROKEN
    is_right = verdict.entry.is_right and verdict.is_checked and not verdict.failures
    if is_right and not stored.is_right:
        return Effect.FIXED
    return Effect.NONE if verdict.agrees and verdict.entry.ir == stored.entry.ir else Effect.CHANGED


def gravest(effects: Iterable[Effect | None]) -> Effect | None:
    return min(filter(None, effects), key=list(Effect).index, default=None)
