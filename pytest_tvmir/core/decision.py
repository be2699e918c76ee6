"""The only code that says what passes, and what may be written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_tvmir.core.entries import BugLine, Entry, Stored, one_line
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.format_1 import as_format_1_had_it
from pytest_tvmir.core.format_2 import ir_as_format_2_had_it
from pytest_tvmir.core.known_bugs import AT_RUN_TIME, KnownBug
from pytest_tvmir.core.outcome import Doubt, Outcome, Pair
from pytest_tvmir.core.targets import Target


class Update(Enum):
    """Which snapshots a run may write."""

    NONE = auto()
    NEW = auto()
    ALL = auto()


@dataclass(frozen=True)
class Policy:
    """All that the fixture, the sweeps and the audit differ in."""

    excused: frozenset[Doubt] = frozenset()
    """With one of these a case is not judged. With any other, its failures count."""
    records_failures: bool = False
    """Whether a failure becomes a known bug, unless the stored entry is right."""
    update: Update | None = None
    """None if the entry is not to be compared with the stored one."""


FIXTURE = Policy(update=Update.NONE)
# A suite's own inputs are meant to be handled, whatever they hold.
SWEEP = Policy(frozenset(Doubt) - {Doubt.NONFINITE_INPUTS, Doubt.WEAK}, records_failures=True)
AUDIT = Policy(frozenset(Doubt))


class State(Enum):
    """The values are those of the JSON report."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN_BUG = "known bug"
    UNVERIFIED = "unverified"
    UNCHANGED = "unchanged"
    NO_DEVICE = "no device"
    NOT_JUDGED = "not judged"
    SKIPPED = "skipped"


class Objection(Enum):
    """Why a case fails."""

    WRONG = auto()
    NO_LONGER_RIGHT = auto()
    BUG_SHOWS_OTHERWISE = auto()
    UNUSABLE_SNAPSHOT = auto()
    OTHER_SNAPSHOT = auto()
    """It is missing, or differs."""


SNAPSHOT_OBJECTIONS = (Objection.UNUSABLE_SNAPSHOT, Objection.OTHER_SNAPSHOT)


@dataclass(frozen=True)
class Verdict:
    state: State
    entry: Entry
    """What the snapshot is to say of the case."""
    objection: Objection | None = None
    failures: tuple[Failure, ...] = ()
    """Those that fail the case, or else those that are excused."""
    doubt: Doubt | None = None
    bugs: tuple[KnownBug, ...] = ()
    """The known bugs that showed."""
    is_checked: bool = True
    """Whether what the entry says of the IR has been seen. Not where no target has a device."""
    agrees: bool = False
    """Whether the stored entry says the same, as far as it says anything."""
    differs: bool = False
    """Whether the entry is not the stored one, or has more to say and is to be written."""
    writes: bool = False
    """Whether the entry is to be stored, once its test has ended well."""


def decide(
    outcome: Outcome, stored: Stored, known_bugs: Sequence[KnownBug], policy: Policy
) -> Verdict:
    if outcome.doubt in policy.excused:
        verdict = _not_judged(outcome, stored, policy)
    elif policy.records_failures:
        verdict = _recorded(outcome, stored)
    else:
        verdict = _judged(outcome, stored, known_bugs)
    was_right = policy.records_failures and stored.is_right and not stored.is_another_releases
    if was_right and not verdict.entry.is_right:
        return replace(verdict, state=State.FAILED, objection=Objection.NO_LONGER_RIGHT)
    verdict = replace(verdict, agrees=_agrees(verdict.entry, stored))
    if verdict.objection or policy.update is None:
        return verdict
    return _compared(verdict, stored, policy.update)


def decide_samples(
    verdicts: Mapping[str, Verdict],
    whole: Outcome,
    stored: Stored,
    stored_labels: Iterable[str],
    update: Update,
) -> Verdict:
    """For a snapshot with several samples: `whole` has its text, and `verdicts` are by label."""
    entry = Entry(whole.text or "", unverified=whole.unverified)
    if objections := [verdict.objection for verdict in verdicts.values() if verdict.objection]:
        failures = tuple(
            replace(failure, sweep_sample=label)
            for label, verdict in verdicts.items()
            for failure in (verdict.failures if verdict.objection else ())
        )
        is_regression = Objection.NO_LONGER_RIGHT in objections
        objection = Objection.NO_LONGER_RIGHT if is_regression else Objection.WRONG
        return Verdict(State.FAILED, entry, objection, failures)
    entries = [verdict.entry for verdict in verdicts.values()]
    if any(entry.bugs for entry in entries):
        state = State.KNOWN_BUG
    else:
        state = State.PASSED if any(entry.is_right for entry in entries) else State.UNVERIFIED
    is_checked = all(verdict.is_checked for verdict in verdicts.values())
    agrees = list(verdicts) == list(stored_labels) and all(v.agrees for v in verdicts.values())
    verdict = Verdict(state, entry, is_checked=is_checked, agrees=agrees and bool(verdicts))
    return _compared(verdict, stored, update)


class Effect(Enum):
    """What a change does to a check, the gravest first. The values are the JSON report's."""

    BROKEN = "broken"
    FIXED = "fixed"
    CHANGED = "changed"
    NONE = "none"


def effect_of(pair: Pair) -> Effect:
    """Each target counts by itself, as one may have been wrong all along."""
    if pair.is_alike:
        return Effect.NONE
    if not pair.has_base:
        is_wrong = pair.change.failures and pair.change.doubt not in SWEEP.excused
        return Effect.BROKEN if is_wrong else Effect.CHANGED
    was_right, is_right = set(pair.base.matched), set(pair.change.matched)
    if was_right - is_right and pair.change.failures:
        return Effect.BROKEN
    was_wrong = pair.base.failures and pair.base.doubt not in SWEEP.excused
    return Effect.FIXED if was_wrong and is_right - was_right else Effect.CHANGED


def effect_on_a_snapshot(verdict: Verdict, stored: Stored) -> Effect | None:
    """With the stored entry as the base. None if there is none."""
    if stored.entry is None:
        return None
    is_wrong = bool(verdict.failures) and verdict.failures[0].kind is not SourceError
    if stored.is_right and (is_wrong or verdict.objection is Objection.NO_LONGER_RIGHT):
        return Effect.BROKEN
    if (
        not stored.is_right
        and verdict.entry.is_right
        and verdict.is_checked
        and not verdict.failures
    ):
        return Effect.FIXED
    return Effect.NONE if verdict.agrees and verdict.entry.ir == stored.entry.ir else Effect.CHANGED


def gravest(effects: Iterable[Effect | None]) -> Effect | None:
    return min(filter(None, effects), key=list(Effect).index, default=None)


def is_expected(failure: Failure, stored: Stored, known_bugs: Sequence[KnownBug]) -> bool:
    """Whether a known bug excuses it, so that it needs no diagnosis."""
    return any(
        bug.explains(failure) and not _shows_otherwise(bug, [failure], stored) for bug in known_bugs
    )


def gone_bug(
    known_bugs: Sequence[KnownBug], matched: Sequence[Target], has_skipped_targets: bool
) -> KnownBug | None:
    """For a test that ended with no bug showing: one that had its chance to."""
    for bug in known_bugs:
        if any(map(bug.is_on, matched)) or (bug.target is None and not has_skipped_targets):
            return bug
    return None


def _not_judged(outcome: Outcome, stored: Stored, policy: Policy) -> Verdict:
    assert outcome.doubt is not None
    if policy.records_failures and _is_right_somewhere(outcome):
        return _recorded(replace(outcome, failures=(), doubt=None), stored)
    keeps_ir = outcome.doubt in (Doubt.TIES, Doubt.DRIFT)
    entry = Entry(outcome.text or "" if keeps_ir else "", unverified=outcome.doubt.value)
    return Verdict(State.NOT_JUDGED, entry, failures=outcome.failures, doubt=outcome.doubt)


def _judged(outcome: Outcome, stored: Stored, known_bugs: Sequence[KnownBug]) -> Verdict:
    text, failures = outcome.text or "", outcome.failures
    if new := tuple(f for f in failures if not any(bug.explains(f) for bug in known_bugs)):
        return Verdict(State.FAILED, Entry(text), Objection.WRONG, new, outcome.doubt)
    is_checked = bool(outcome.matched or failures or outcome.unverified or outcome.is_unchanged)
    showing = tuple(bug for bug in known_bugs if any(map(bug.explains, failures)))
    # A bug of one target heads the snapshot on all, since they share it. With nothing run, a bug
    # is taken to be where the snapshot says it is.
    is_presumed = not is_checked and bool(stored.entry and stored.entry.bugs)
    heading = [bug for bug in known_bugs if bug in showing or bug.target or is_presumed]
    lines = tuple(_bug_line(bug, failures, stored) for bug in heading)
    not_run = tuple(one_line(f"{name} ({why})") for name, why in outcome.functions_not_run.items())
    if outcome.is_unchanged and stored.entry:
        not_run = stored.entry.not_run
    entry = Entry(text, lines, outcome.unverified and one_line(outcome.unverified), not_run)
    if changed := tuple(bug for bug in showing if _shows_otherwise(bug, failures, stored)):
        return Verdict(State.FAILED, entry, Objection.BUG_SHOWS_OTHERWISE, failures, bugs=changed)
    state = State.KNOWN_BUG if showing else _plain_state(outcome)
    return Verdict(state, entry, failures=failures, bugs=showing, is_checked=is_checked)


def _bug_line(bug: KnownBug, failures: Sequence[Failure], stored: Stored) -> BugLine:
    now, then = bug.shows_as(failures), stored.shows_as(bug.description)
    keeps_old = then and (now is None or bug.shows_alike(then, now))
    return BugLine(one_line(bug.description), then if keeps_old else now)


def _shows_otherwise(bug: KnownBug, failures: Sequence[Failure], stored: Stored) -> bool:
    then = stored.shows_as(bug.description)
    is_binding = then and not stored.is_another_releases
    return bool(is_binding and _bug_line(bug, failures, stored).shows_as != then)


def _recorded(outcome: Outcome, stored: Stored) -> Verdict:
    text, failures = outcome.text or "", outcome.failures
    if _is_right_somewhere(outcome):
        # The snapshot is the same for all targets and probes, so what only they find fails.
        if failures:
            return Verdict(State.FAILED, Entry(text), Objection.WRONG, failures, outcome.doubt)
        return Verdict(_plain_state(outcome), Entry(text))
    if not failures:  # No target has a device.
        return Verdict(State.NO_DEVICE, replace(stored.entry or Entry(), ir=text), is_checked=False)
    first = next(failure for failure in failures if not failure.is_from_probe)
    if first.missing_ops:
        entry = Entry(unverified=f"unsupported {', '.join(sorted(first.missing_ops))}")
        return Verdict(State.UNVERIFIED, entry, failures=failures)
    entry, old = Entry(text, (BugLine(first.kind.__name__),)), stored.entry
    if old and old.ir == text and old.bugs:
        kinds = {line.description for line in (*old.bugs, *entry.bugs)}
        entry = old if kinds <= AT_RUN_TIME.keys() else entry
    return Verdict(State.KNOWN_BUG, entry, failures=failures)


def _compared(verdict: Verdict, stored: Stored, update: Update) -> Verdict:
    if stored.problem:
        return replace(verdict, state=State.FAILED, objection=Objection.UNUSABLE_SNAPSHOT)
    if verdict.entry == stored.entry:
        return verdict
    may_write = update is Update.ALL or (update is Update.NEW and stored.entry is None)
    if verdict.agrees and not (may_write and verdict.is_checked):
        return verdict
    if may_write:
        return replace(verdict, differs=True, writes=verdict.is_checked)
    return replace(verdict, state=State.FAILED, objection=Objection.OTHER_SNAPSHOT, differs=True)


def _agrees(entry: Entry, stored: Stored) -> bool:
    """Whether the stored entry says the same, as far as it says anything."""
    if (old := stored.entry) is None:
        return False
    bugs = tuple(line if old.shows_as(line[0]) else BugLine(line[0]) for line in entry.bugs)
    entry = replace(entry, bugs=bugs)
    if (stored.is_format_1 or stored.is_format_2) and entry.ir != old.ir:
        entry = replace(entry, ir=ir_as_format_2_had_it(entry.ir))
    return (as_format_1_had_it(entry, old) if stored.is_format_1 else entry) == old


def _plain_state(outcome: Outcome) -> State:
    if outcome.unverified:
        return State.UNVERIFIED
    if outcome.is_unchanged:
        return State.UNCHANGED
    return State.NO_DEVICE if outcome.not_run or not outcome.matched else State.PASSED


def _is_right_somewhere(outcome: Outcome) -> bool:
    only_probes_fail = bool(outcome.failures) and all(f.is_from_probe for f in outcome.failures)
    return bool(outcome.matched) or outcome.is_unchanged or only_probes_fail
