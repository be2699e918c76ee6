"""Act on the verdict of a check that has a snapshot: record it, and raise or stage a write."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_tvmir.core.decision import (
    FIXTURE,
    SNAPSHOT_OBJECTIONS,
    Objection,
    State,
    Update,
    Verdict,
)
from pytest_tvmir.core.effects import Effect, gravest
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import CheckError, SnapshotError, UsageError
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.reporting.diff import diff_lines
from pytest_tvmir.reporting.verdicts import (
    Context,
    error_of,
    numeric_verdict,
    other_framework,
    snapshot_headline,
    stored_verdict,
    with_failures,
)
from pytest_tvmir.session.attachments import with_saved_files
from pytest_tvmir.session.identity import GeneratedItem
from pytest_tvmir.session.pending import PendingCheck, PendingTest, terminal_style
from pytest_tvmir.snapshots.document import text_of
from pytest_tvmir.snapshots.slots import open_slot, writes_variant

__tracebackhide__ = True


class SnapshotCheck(PendingCheck):
    def __init__(self, test: PendingTest, name: str | None = None) -> None:
        self._test, options = test, test.options
        is_a_copy = options.has_a_copy_of_the_snapshots
        # Sending the text back would not do: the copy may lack a comment or a state to be kept.
        if is_a_copy and options.update is not Update.NONE:
            raise UsageError(
                f"this xdist worker would update {options.snapshot_address}, which may not be the "
                "project's own snapshot folder. Update with -n in place of --tx, or without xdist"
            )
        release = "{}.{}".format(*options.versions.release)
        base, variant = (
            test.identity.path_in(options.snapshot_folder, name, r) for r in (None, release)
        )
        has_reason = os.path.exists(variant) or any(bug.is_of_some_releases for bug in test.bugs)
        is_older = writes_variant(options.versions, options.base_release, has_reason)
        is_sweep = isinstance(test.item, GeneratedItem)
        self.slot = slot = open_slot(base, variant if is_older else None, is_sweep)
        self.policy = replace(FIXTURE, update=options.update)
        owned = [p.relative_to(options.snapshot_folder).as_posix() for p in (base, slot.written)]
        super().__init__(
            CheckRecord(
                test.item.nodeid,
                short_path(slot.written),
                State.FAILED.value,
                name,
                notes=options.targets_left_out,
                files=owned,
                spare_variant=owned[1] if slot.repeats_base and not is_a_copy else None,
            )
        )

    def conclude(self, verdict: Verdict, framework_version: str | None) -> None:
        """Raise if the check fails, and end the test if it shows a known bug."""
        self._test.checks.append(self)
        self.other_framework = other_framework(self.slot.stored, framework_version)
        if verdict.objection in SNAPSHOT_OBJECTIONS:
            self._test.object_to_snapshot(self._error(verdict))
            verdict = replace(verdict, objection=None)
        elif verdict.objection:
            raise self._error(verdict)
        if verdict.differs:
            self.change = self._diff(self.slot.text, text_of(verdict.entry))
        if verdict.writes:
            self._stage(verdict, framework_version)
        self.verdict = verdict
        reason = verdict.bugs[0].description if verdict.bugs else verdict.entry.unverified
        self.update(verdict=verdict.state.value, reason=reason)
        if verdict.bugs:
            self._test.conclude()

    def note_effect(self, cases: Mapping[Effect | None, Sequence[tuple[Stored, Outcome]]]) -> None:
        if effect := gravest(cases):
            stored, outcomes = zip(*cases[effect], strict=True)
            before = stored_verdict(s.entry for s in stored)
            self.update(effect=effect.value, before=before, after=numeric_verdict(outcomes))

    def _stage(self, verdict: Verdict, framework_version: str | None) -> None:
        if problem := self.slot.why_unwritable():
            bless = self._test.bless_command
            self.update(error=SnapshotError.__name__, message=problem, bless=bless)
            self._test.object_to_snapshot(SnapshotError(problem))
            return
        document = self.slot.updated(text_of(verdict.entry), framework_version)
        self.staged = self.slot.written, document
        self.update(staged=True, spare_variant=None)

    def _error(self, verdict: Verdict) -> CheckError:
        test, slot, stored, diff = self._test, self.slot, self.slot.stored, None
        if verdict.differs:
            diff = self._diff(slot.text, text_of(verdict.entry))
        elif verdict.entry.ir and not stored.problem:  # The headers would only repeat the failure.
            diff = self._diff(stored.entry.ir if stored.entry else None, verdict.entry.ir)
        context = Context(
            stored,
            short_path(slot.compared),
            short_path(slot.written),
            diff,
            test.bless_command,
            test.options.versions,
            test.bugs,
            self.other_framework,
        )
        if verdict.objection is not Objection.UNUSABLE_SNAPSHOT:
            self.update(bless=test.bless_command)
        if verdict.failures and verdict.objection not in SNAPSHOT_OBJECTIONS:
            failures = with_saved_files(verdict.failures, test, slot.written.stem)
            self.record = with_failures(self.record, failures)
            return error_of(replace(verdict, failures=failures), context)
        self.update(error=SnapshotError.__name__, message=snapshot_headline(context))
        return error_of(verdict, context)

    def _diff(self, old: str | None, new: str) -> tuple[str, ...]:
        """Record the diff, and give it as the terminal shows it."""
        lines = diff_lines(old, new) if old else [f"+{line}" for line in new.splitlines()]
        self.update(diff=lines, is_new=old is None)
        return tuple(terminal_style(self._test.item.config).diff(lines))
