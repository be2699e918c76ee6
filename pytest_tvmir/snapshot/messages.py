"""The words for a Verdict: what is wrong, how the snapshot differs, and what to do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_tvmir.core.errors import CheckError, NumericsError, SnapshotError, SourceError
from pytest_tvmir.core.failure import Blame, Failure, Reason
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Status, Versions
from pytest_tvmir.report.records import CheckRecord, State
from pytest_tvmir.report.words import headline, message, one_line
from pytest_tvmir.snapshot.decision import SWEEP, Objection, Verdict
from pytest_tvmir.snapshot.format import Entry, Stored
from pytest_tvmir.snapshot.known_bugs import KnownBug


@dataclass(frozen=True)
class MessageContext:
    """What the message of a check needs beyond its verdict."""

    stored: Stored
    compared: str
    """The path of the snapshot that was read."""
    written: str
    """The path that an update writes."""
    diff: Sequence[str] | None
    """It is formatted for the terminal, and None if there is no IR."""
    bless_command: str
    versions: Versions
    known_bugs: Sequence[KnownBug]
    other_framework: str | None


def error_of(verdict: Verdict, context: MessageContext) -> CheckError:
    if verdict.objection is Objection.UNUSABLE_SNAPSHOT:
        return SnapshotError(context.stored.problem)
    if verdict.objection is Objection.SNAPSHOT_DIFFERS:
        return SnapshotError("\n  ".join(_other_snapshot(verdict, context)))
    closing = [*_about_the_ir(context), *_advice(verdict, context)]
    if not verdict.failures:
        reason = "a sample that was right can no longer be judged"
        return SnapshotError("\n  ".join([reason, *closing]))
    return verdict.failures[0].kind(message(verdict.failures, closing))


def snapshot_headline(context: MessageContext) -> str:
    if context.stored.entry is None:
        return context.stored.problem or f"snapshot {context.written} is missing"
    differs = f"the IR differs from {context.compared}"
    return f"{context.other_framework}, and {differs}" if context.other_framework else differs


def other_framework(stored: Stored, now: str | None) -> str | None:
    then = stored.framework_version
    if then and now and then != now:
        return f"the snapshot was made with {then}, this is {now}"
    return None


def gone(bug: KnownBug, other_framework: str | None) -> str:
    if other_framework:
        return (
            f"{other_framework[0].upper()}{other_framework[1:]}, and the known bug does not show: "
            f"{bug.description}. That need not mean that TVM is fixed; try the snapshot's version."
        )
    return (
        f"The known bug is gone, or this test does not show it: {bug.description}. Remove the "
        "tvm_known_bug marker or limit it with release=, then bless with --snapshot-update."
    )


def why_not_judged(status: Status) -> str:
    assert isinstance(status, Inconclusive)
    if status.reason is Reason.NO_DEVICE:
        return "; ".join(status.not_run.values()) or "no target is left"
    if status.reason is Reason.NO_REFERENCE and status.failures:
        return headline(status.failures[0])
    if status.reason in (Reason.RANDOM, Reason.UNINITIALISED):
        return f"the result is unspecified ({status.reason.value})"
    return status.detail or status.reason.value


def sweep_row(verdict: Verdict) -> str:
    """Name the row of the closing table in which a sample counts."""
    if verdict.entry.is_right:
        return "right"
    if verdict.entry.bugs:
        return verdict.entry.bugs[0].description
    return "unsupported" if any(f.missing_ops for f in verdict.failures) else State.NOT_JUDGED.value


def numeric_verdict(outcomes: Iterable[Outcome]) -> str:
    """Give "right", "unsupported", an error's class, or why there is no verdict."""

    def words(outcome: Outcome) -> str:
        status = outcome.status
        if status.reason in SWEEP.excused:
            return State.NOT_JUDGED.value
        if not status.failures:
            return "right" if status.matched else "not run"
        first = status.failures[0]
        where = f" on {first.target.name}" if status.matched and first.target else ""
        return "unsupported" if first.missing_ops else first.kind.__name__ + where

    return ", ".join(dict.fromkeys(map(words, outcomes)))


def one_line_result(status: Status) -> str:
    """Say what was expected and what TVM gave."""
    if status.failures:
        first = status.failures[0]
        where = f" on {first.target.name}" if first.target else ""
        mismatch = first.mismatch if first.kind is NumericsError else None
        return f"{mismatch.details[0]}{where}" if mismatch else headline(first)
    if status.matched:
        return f"it matches the reference on {', '.join(t.name for t in status.matched)}"
    return status.reason.value if status.reason else "it changes nothing"


def stored_verdict(entries: Iterable[Entry]) -> str:
    def words(entry: Entry) -> str:
        if entry.is_right:
            return "right"
        return "known bug" if entry.bugs else "unverified"

    return ", ".join(dict.fromkeys(map(words, entries)))


def with_findings(record: CheckRecord, outcome: Outcome) -> CheckRecord:
    """Add the verdict for each target, and the notes. A wrong sample outweighs a right one."""
    status = outcome.status
    targets = {**{target.name: "right" for target in status.matched}, **record.targets}
    targets |= dict.fromkeys(status.not_run, State.NO_DEVICE.value)
    targets |= {f.target.name: f.kind.__name__ for f in status.failures if f.target}
    return record.but(targets=targets, notes=list(dict.fromkeys([*record.notes, *outcome.notes])))


def with_failures(record: CheckRecord, failures: Sequence[Failure]) -> CheckRecord:
    def first(values: Iterable[str | None]) -> str | None:
        return next(filter(None, values), None)

    mismatch = failures[0].mismatch
    return record.but(
        error=failures[0].kind.__name__,
        message=message(failures),
        picture=list(mismatch.picture if mismatch else ()),
        first_wrong_op=first(
            failure.culprit_name(Blame.OP, Blame.SUBMODULE) for failure in failures
        ),
        first_wrong_pass=first(map(_wrong_pass, failures)),
        wrong_ops=_wrong_ops(failures),
        repro=first(failure.repro.path for failure in failures if failure.repro),
    )


def _wrong_ops(failures: Sequence[Failure]) -> list[dict[str, Any]]:
    return [
        {
            "op": failure.culprit.name,
            "converter": failure.culprit.converter,
            "error": failure.kind.__name__,
            "is_unsupported": bool(failure.missing_ops),
            "repro": failure.repro and failure.repro.path,
        }
        for failure in (failures[0], *failures[0].other_ops)
        if failure.culprit and failure.is_blamed_on(Blame.OP)
    ]


def _wrong_pass(failure: Failure) -> str | None:
    if failure.culprit is None:
        return None
    name = failure.culprit_name(Blame.PASS, Blame.BUILD, Blame.LOWERING)
    return name or failure.culprit.legalizer


def _other_snapshot(verdict: Verdict, context: MessageContext) -> list[str]:
    old, versions = context.stored.entry, context.versions
    lines = [
        snapshot_headline(context),
        *(context.diff or ()),
        f"This is TVM {versions.tvm} with torch {versions.torch}; the IR depends on both.",
    ]
    absent = [
        b for b in context.known_bugs if one_line(b.description) not in dict(verdict.entry.bugs)
    ]
    if absent and old and old.bugs:
        return [*lines, gone(absent[0], context.other_framework)]
    what = context.written if old and context.stored.is_for_another_release else "it"
    return [*lines, f"To write {what}, if this is right:", f"  {context.bless_command}"]


def _about_the_ir(context: MessageContext) -> list[str]:
    if context.stored.problem:
        return [f"Also: {context.stored.problem}"]
    if context.diff is None:
        return []
    if context.stored.entry is None:
        return ["There is no snapshot yet. The IR is:", *context.diff]
    if not context.diff:
        return [f"The IR is the same as in {context.compared}."]
    aside = f" ({context.other_framework})" if context.other_framework else ""
    return [f"The IR also differs from {context.compared}{aside}:", *context.diff]


def _advice(verdict: Verdict, context: MessageContext) -> list[str]:
    if verdict.objection is Objection.NO_LONGER_RIGHT:
        return [
            "Not blessed: an update never turns a right sample into anything else. "
            f"To accept that, delete {context.compared} first."
        ]
    if verdict.objection is Objection.BUG_SHOWS_OTHERWISE:
        bug = verdict.bugs[0]
        return [
            f"Not blessed. This is not how the known bug showed: {bug.description}",
            f"  it showed as: {context.stored.shows_as(bug.description)}",
            f"  it shows as:  {verdict.entry.shows_as(bug.description)}",
            "If that is expected, give the marker a reason that covers it, or delete "
            f"{context.compared}. Then bless again.",
        ]
    failure = verdict.failures[0]
    if failure.kind is SourceError or failure.sweep_sample is not None:
        return []
    if verdict.reason is Reason.DRIFT or failure.is_blamed_on(Blame.CAPTURE):
        return ["Not blessed."]
    if failure.caveat:
        return ["Not blessed. Either side may be wrong."]
    if failure.is_from_probe:
        return ["Not blessed. Fix TVM, or keep this input in a test with tvm_known_bug."]
    if context.known_bugs:
        bug = context.known_bugs[0]
        kinds = " or ".join(kind.__name__ for kind in bug.kinds)
        return [f"Not blessed. The known bug is another, a {kinds}: {bug.description}"]
    raises = "" if failure.kind is NumericsError else f"(reason, raises={failure.kind.__name__})"
    return [f"Not blessed. Fix TVM, or mark the test with tvm_known_bug{raises}."]
