"""The only code that says what passes, fails, xfails or is written, in every mode.

`verify` finds a Status, which an Outcome holds together with the IR's text. `decide` holds that
against the snapshot and the known bugs, and gives the Verdict of one case. `decide_samples` joins
the verdicts that share a snapshot in a sweep. `decide_test` joins all the verdicts of a test into
its Ending.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failure, Reason
from pytest_tvmir.core.outcome import Outcome, Status
from pytest_tvmir.core.targets import Target
from pytest_tvmir.report.records import Effect, State
from pytest_tvmir.report.words import one_line
from pytest_tvmir.snapshot.format import BugLine, Entry, Stored, not_run_line
from pytest_tvmir.snapshot.known_bugs import AT_RUN_TIME, KnownBug
from pytest_tvmir.snapshot.old_formats import as_stored_in


class Update(Enum):
    """Which snapshots a run may write."""

    NONE = auto()
    NEW = auto()
    ALL = auto()


@dataclass(frozen=True)
class Policy:
    """The ways in which the fixture, the sweeps and the audits differ."""

    excused: frozenset[Reason] = frozenset()
    """A case that is inconclusive for one of these is not judged. Otherwise its failures count."""
    records_failures: bool = False
    """Whether a failure is stored as a known bug, unless the stored entry is right."""
    needs_every_target: bool = True
    """Whether a target with no device keeps the test from passing."""
    update: Update | None = None
    """It is None if the entry is not to be compared with the stored one."""


# Each of these has a state of its own.
_NOTHING_TO_RUN = {
    Reason.UNVERIFIED: "unverified",
    Reason.UNCHANGED: "unchanged",
    Reason.NO_DEVICE: "no device",
}
FIXTURE = Policy(update=Update.NONE)
# A suite's own inputs are meant to be handled, whatever they hold.
SWEEP = Policy(
    frozenset(Reason) - {*_NOTHING_TO_RUN, Reason.NONFINITE_INPUTS, Reason.WEAK},
    records_failures=True,
)
AUDIT = Policy(frozenset(Reason) - {Reason.UNVERIFIED, Reason.UNCHANGED}, needs_every_target=False)


class Objection(Enum):
    """Why a case or a test fails."""

    WRONG = auto()
    BROKEN_BY_THE_CHANGE = auto()
    NO_LONGER_RIGHT = auto()
    BUG_SHOWS_OTHERWISE = auto()
    UNUSABLE_SNAPSHOT = auto()
    SNAPSHOT_DIFFERS = auto()
    """The snapshot is missing, or differs."""
    BUG_IS_GONE = auto()
    DEVICE_REQUIRED = auto()
    PLUGIN_BUG = auto()


SNAPSHOT_OBJECTIONS = (Objection.UNUSABLE_SNAPSHOT, Objection.SNAPSHOT_DIFFERS)


@dataclass(frozen=True)
class Verdict:
    state: State
    entry: Entry
    """What the snapshot is to say of the case."""
    objection: Objection | None = None
    failures: tuple[Failure, ...] = ()
    """The failures that fail the case, or else those that are excused."""
    reason: Reason | None = None
    bugs: tuple[KnownBug, ...] = ()
    """The known bugs that showed."""
    matched: tuple[Target, ...] = ()
    not_run: tuple[str, ...] = ()
    """What was asked for and did not happen. The test cannot pass with any."""
    is_checked: bool = True
    """Whether a run has confirmed the entry, so that it may be written. That takes a device."""
    agrees: bool = False
    """Whether the stored entry says the same, as far as it says anything."""
    differs: bool = False
    """Whether the entry is not the stored one, or has more to say and is to be written."""
    writes: bool = False
    """Whether the entry is to be stored, once its test has ended well."""


class Action(Enum):
    PASS = auto()
    FAIL = auto()
    XFAIL = auto()
    SKIP = auto()


@dataclass(frozen=True)
class Ending:
    """How a test ends."""

    action: Action
    objection: Objection | None = None
    bugs: tuple[KnownBug, ...] = ()
    """The known bugs that showed, or the one that is gone."""
    not_run: tuple[str, ...] = ()


def decide(
    outcome: Outcome, stored: Stored, known_bugs: Sequence[KnownBug], policy: Policy
) -> Verdict:
    status = outcome.status
    if status.reason in policy.excused:
        verdict = _not_judged(outcome, policy)
    elif status.reason is Reason.UNAVAILABLE:
        return Verdict(State.SKIPPED, Entry(), reason=status.reason)
    elif policy.records_failures:
        verdict = _recorded(outcome, stored)
    else:
        verdict = _judged(outcome, stored, known_bugs)
    not_run = tuple(status.not_run.values()) if policy.needs_every_target else ()
    verdict = replace(verdict, matched=status.matched, not_run=not_run)
    was_right = policy.records_failures and stored.is_right and not stored.is_for_another_release
    if was_right and not verdict.entry.is_right:
        return replace(verdict, state=State.FAILED, objection=Objection.NO_LONGER_RIGHT)
    verdict = replace(verdict, agrees=_agrees(verdict.entry, stored))
    if verdict.objection or policy.update is None:
        return verdict
    return _compared(verdict, stored, policy.update)


def decide_samples(
    verdicts: Mapping[str, Verdict],
    text: str,
    stored: Stored,
    stored_labels: Iterable[str],
    update: Update,
) -> Verdict:
    """Join the verdicts of an operator's samples, by label. `text` is their common snapshot."""
    entry = Entry(text, unverified=None if verdicts else "it has no samples")
    if objections := [verdict.objection for verdict in verdicts.values() if verdict.objection]:
        failures = []
        for label, sample in verdicts.items():
            if sample.objection:
                failures += [replace(failure, sweep_sample=label) for failure in sample.failures]
        is_regression = Objection.NO_LONGER_RIGHT in objections
        objection = Objection.NO_LONGER_RIGHT if is_regression else Objection.WRONG
        return Verdict(State.FAILED, entry, objection, tuple(failures))
    samples = list(verdicts.values())
    recorded = sorted({bug.description for sample in samples for bug in sample.entry.bugs})
    if recorded:
        state = State.KNOWN_BUG
    elif any(sample.entry.is_right for sample in samples):
        state = State.PASSED
    else:
        state = State.UNVERIFIED
    has_same_labels = bool(samples) and list(verdicts) == list(stored_labels)
    verdict = Verdict(
        state,
        entry,
        bugs=(KnownBug(", ".join(recorded)),) if recorded else (),
        matched=tuple(dict.fromkeys(target for s in samples for target in s.matched)),
        not_run=tuple(dict.fromkeys(what for s in samples for what in s.not_run)),
        is_checked=all(sample.is_checked for sample in samples),
        agrees=has_same_labels and all(sample.agrees for sample in samples),
    )
    return _compared(verdict, stored, update)


def decide_test(
    verdicts: Sequence[Verdict], known_bugs: Sequence[KnownBug], requires_device: bool
) -> Ending:
    """Say how a test ends, given the verdicts that have not raised an error in its body."""
    if objection := next((v.objection for v in verdicts if v.objection), None):
        return Ending(Action.FAIL, objection)
    not_run = tuple(dict.fromkeys(what for verdict in verdicts for what in verdict.not_run))
    if not_run and requires_device:
        return Ending(Action.FAIL, Objection.DEVICE_REQUIRED, not_run=not_run)
    # A failure that a sweep has only recorded says less than a target that did not run.
    shown = tuple(bug for v in verdicts for bug in v.bugs if bug in known_bugs or not not_run)
    if shown:
        return Ending(Action.XFAIL, bugs=shown)
    matched = [target for verdict in verdicts for target in verdict.matched]
    for bug in known_bugs:
        had_its_chance = any(map(bug.is_on, matched)) or (bug.target is None and not not_run)
        if had_its_chance:
            return Ending(Action.FAIL, Objection.BUG_IS_GONE, (bug,))
    return Ending(Action.SKIP if not_run else Action.PASS, not_run=not_run)


def effect_on_a_snapshot(verdict: Verdict, stored: Stored) -> Effect | None:
    """Take the stored entry as the state before a change. Give None if there is no entry."""
    if stored.entry is None:
        return None
    is_wrong = bool(verdict.failures) and verdict.failures[0].kind is not SourceError
    if stored.is_right and (is_wrong or verdict.objection is Objection.NO_LONGER_RIGHT):
        return Effect.BROKEN
    is_right = verdict.entry.is_right and verdict.is_checked and not verdict.failures
    if is_right and not stored.is_right:
        return Effect.FIXED
    return Effect.NONE if verdict.agrees and verdict.entry.ir == stored.entry.ir else Effect.CHANGED


def is_expected(failure: Failure, stored: Stored, known_bugs: Sequence[KnownBug]) -> bool:
    """Say whether a known bug excuses a failure, which then needs no diagnosis."""
    return any(
        bug.explains(failure) and not _shows_otherwise(bug, [failure], stored) for bug in known_bugs
    )


def _not_judged(outcome: Outcome, policy: Policy) -> Verdict:
    status, text = outcome.status, outcome.text or ""
    assert status.reason is not None
    if policy.records_failures and _is_right_somewhere(status):
        return Verdict(_plain_state(status), Entry(text))
    keeps_ir = status.reason in (Reason.TIES, Reason.DRIFT)
    entry = Entry(text if keeps_ir else "", unverified=status.reason.value)
    return Verdict(State.NOT_JUDGED, entry, failures=status.failures, reason=status.reason)


def _judged(outcome: Outcome, stored: Stored, known_bugs: Sequence[KnownBug]) -> Verdict:
    """Fail a test's own check for each failure that no known bug explains."""
    status, text = outcome.status, outcome.text or ""
    failures: tuple[Failure, ...] = status.failures
    if new := tuple(f for f in failures if not any(bug.explains(f) for bug in known_bugs)):
        return Verdict(State.FAILED, Entry(text), Objection.WRONG, new, status.reason)
    is_checked = status.reason is not Reason.NO_DEVICE
    showing = tuple(bug for bug in known_bugs if any(map(bug.explains, failures)))
    # All targets share the snapshot, so it names a bug of one target on the others too. If
    # nothing ran, a bug that the snapshot names is presumed to be there still.
    is_presumed = not is_checked and bool(stored.entry and stored.entry.bugs)
    heading = [bug for bug in known_bugs if bug in showing or bug.target or is_presumed]
    lines = tuple(_bug_line(bug, failures, stored) for bug in heading)
    not_run = tuple(
        not_run_line(name, reason, outcome.entry_function)
        for name, reason in outcome.functions_not_run.items()
    )
    if status.reason is Reason.UNCHANGED and stored.entry:
        not_run = stored.entry.not_run
    entry = Entry(text, lines, outcome.unverified and one_line(outcome.unverified), not_run)
    if changed := tuple(bug for bug in showing if _shows_otherwise(bug, failures, stored)):
        return Verdict(State.FAILED, entry, Objection.BUG_SHOWS_OTHERWISE, failures, bugs=changed)
    state = State.KNOWN_BUG if showing else _plain_state(status)
    return Verdict(state, entry, failures=failures, bugs=showing, is_checked=is_checked)


def _bug_line(bug: KnownBug, failures: Sequence[Failure], stored: Stored) -> BugLine:
    now, then = bug.shows_as(failures), stored.shows_as(bug.description)
    keeps_old = then and (now is None or bug.shows_alike(then, now))
    return BugLine(one_line(bug.description), then if keeps_old else now)


def _shows_otherwise(bug: KnownBug, failures: Sequence[Failure], stored: Stored) -> bool:
    then = stored.shows_as(bug.description)
    is_binding = then and not stored.is_for_another_release
    return bool(is_binding and _bug_line(bug, failures, stored).shows_as != then)


def _recorded(outcome: Outcome, stored: Stored) -> Verdict:
    """Store the failure of a sweep's sample as a known bug."""
    status, text = outcome.status, outcome.text or ""
    failures: tuple[Failure, ...] = status.failures
    if _is_right_somewhere(status):
        # The snapshot is the same for all targets and probes, so it cannot record what only one
        # of them finds.
        if failures:
            return Verdict(State.FAILED, Entry(text), Objection.WRONG, failures, status.reason)
        return Verdict(_plain_state(status), Entry(text))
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
    """Hold a verdict's entry against the stored one, and say whether it is to be written."""
    if stored.problem:
        return replace(verdict, state=State.FAILED, objection=Objection.UNUSABLE_SNAPSHOT)
    if verdict.entry == stored.entry:
        return verdict
    may_write = update is Update.ALL or (update is Update.NEW and stored.entry is None)
    if verdict.agrees and not (may_write and verdict.is_checked):
        return verdict
    if may_write and verdict.is_checked:
        return replace(verdict, differs=True, writes=True)
    if may_write:
        state = "the snapshot differs" if stored.entry else "there is no snapshot yet"
        unblessed = f"{state}, and the IR was not blessed, as no target ran"
        return replace(verdict, differs=True, not_run=(*verdict.not_run, unblessed))
    return replace(verdict, state=State.FAILED, objection=Objection.SNAPSHOT_DIFFERS, differs=True)


def _agrees(entry: Entry, stored: Stored) -> bool:
    """Whether the stored entry says the same, as far as it says anything."""
    if (old := stored.entry) is None:
        return False
    bugs = []
    for line in entry.bugs:
        is_described = bool(old.shows_as(line.description))
        bugs.append(line if is_described else BugLine(line.description))
    return as_stored_in(stored.format, replace(entry, bugs=tuple(bugs)), old) == old


def _plain_state(status: Status) -> State:
    if status.reason in _NOTHING_TO_RUN:
        return State(_NOTHING_TO_RUN[status.reason])
    return State.NO_DEVICE if status.not_run else State.PASSED


def _is_right_somewhere(status: Status) -> bool:
    only_probes_fail = bool(status.failures) and all(f.is_from_probe for f in status.failures)
    return bool(status.matched) or status.reason is Reason.UNCHANGED or only_probes_fail
