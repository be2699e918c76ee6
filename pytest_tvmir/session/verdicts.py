"""Hold an Outcome against its snapshot and the test's known bugs: raise, or stage a write."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NoReturn

import pytest

from pytest_tvmir.core.errors import SnapshotError, SourceError
from pytest_tvmir.core.raising import short_path
from pytest_tvmir.core.records import CheckRecord, Failure, Outcome
from pytest_tvmir.reporting.diff import diff_lines
from pytest_tvmir.reporting.failure import Style, message
from pytest_tvmir.session.marker import KnownBug
from pytest_tvmir.session.pending import Entry, Ledger, gone
from pytest_tvmir.session.repro_files import with_saved_repro
from pytest_tvmir.snapshots import document

__tracebackhide__ = True


class Judge:
    """Judges one check."""

    def __init__(self, ledger: Ledger, name: str | None, unverified: str | None) -> None:
        self._ledger, self._options, self._unverified = ledger, ledger.options, unverified
        by_release = any(bug.release for bug in ledger.bugs)
        self.slot = self._options.store.slot(
            ledger.identity, name, self._options.versions, by_release
        )
        folder, slot = self._options.snapshot_folder, self.slot
        base, variant = (path.relative_to(folder).as_posix() for path in (slot.base, slot.written))
        self._entry = Entry(
            CheckRecord(ledger.item.nodeid, short_path(slot.written), "failed", name)
        )
        self._update(files=[base, variant], spare_variant=variant if slot.repeats_base else None)

    @property
    def verified_text(self) -> str | None:
        """What --tvm-run=changed need not run. A header makes any text differ from it."""
        may_skip = self._options.runs_changed_only and not (self._ledger.bugs or self._unverified)
        return self.slot.stored if may_skip else None

    def is_known(self, failure: Failure) -> bool:
        return any(bug.explains(failure) for bug in self._ledger.bugs)

    def judge(self, outcome: Outcome) -> None:
        ledger, bugs = self._ledger, self._ledger.bugs
        ledger.entries.append(self._entry)
        self._note(*outcome.notes, *self._options.targets_left_out)
        self._entry.record = described(self._entry.record, outcome, ())
        unexplained = [f for f in outcome.failures if not self.is_known(f)]
        if unexplained:
            self._fail(unexplained, outcome.text)

        showing = [bug for bug in bugs if any(map(bug.explains, outcome.failures))]
        is_checked = bool(outcome.matched or showing or self._unverified)
        # A bug of one target heads the snapshot on all, since they share it. With nothing run,
        # a bug is taken to be where the snapshot says it is.
        presumed = not is_checked and document.KNOWN_BUG in (self.slot.stored or "")
        heading = [bug for bug in bugs if bug in showing or bug.target or presumed]
        text = self._headers(heading) + (outcome.text or "")
        not_blessed = self._compare(text, is_checked, [bug for bug in bugs if bug not in heading])

        ledger.matched += outcome.matched
        ledger.not_run += [*outcome.not_run.values(), *not_blessed]
        verdicts = {
            "known bug": showing,
            "unverified": self._unverified,
            "unchanged": outcome.is_unchanged,
            "no device": outcome.not_run,
        }
        verdict = next((verdict for verdict, holds in verdicts.items() if holds), "passed")
        self._update(
            verdict=verdict, reason=showing[0].description if showing else self._unverified
        )
        if showing:
            self._xfail(showing[0], outcome.failures)

    def _headers(self, bugs: Sequence[KnownBug]) -> str:
        headers = [document.header(document.KNOWN_BUG, bug.description) for bug in bugs]
        if self._unverified:
            headers.append(document.header(document.UNVERIFIED, self._unverified))
        return "".join(headers)

    def _compare(self, text: str, is_checked: bool, absent: Sequence[KnownBug]) -> list[str]:
        """Raise or stage if the snapshot differs. Gives the reason if it could do neither."""
        slot, options = self.slot, self._options
        if slot.problem:
            self._refuse(slot.problem)
        if text == slot.stored:
            return []
        self._entry.change = tuple(self._diff(slot.stored, text))
        may_write = slot.stored is None if options.update_new else options.update_all
        if not may_write:
            self._refuse(self._difference(absent))
        if not is_checked:
            return ["the snapshot differs and was not blessed, as no target ran"]
        if problem := slot.why_unwritable():
            self._refuse(problem)
        self._entry.staged = slot.written, text
        self._update(staged=True, spare_variant=None)
        return []

    def _refuse(self, text: str) -> NoReturn:
        self._update(error=SnapshotError.__name__, message=text.partition("\n")[0])
        self._update(bless=self._ledger.bless_command if self._entry.change else None)
        raise SnapshotError(text)

    def _difference(self, absent: Sequence[KnownBug]) -> str:
        slot, versions = self.slot, self._options.versions
        if slot.stored is None:
            headline = f"snapshot {short_path(slot.written)} is missing"
        else:
            headline = f"the IR differs from {short_path(slot.compared)}"
        closing = [
            f"This is TVM {versions.tvm} with torch {versions.torch}; the IR depends on both."
        ]
        if absent and document.KNOWN_BUG in (slot.stored or ""):
            closing.append(gone(absent[0]))
        else:
            variant = slot.stored is not None and slot.written != slot.compared
            closing += [
                f"To write {short_path(slot.written) if variant else 'it'}, if this is right:",
                f"  {self._ledger.bless_command}",
            ]
        return message([Failure(SnapshotError.__name__, headline, self._entry.change)], closing)

    def _fail(self, failures: Sequence[Failure], ir: str | None) -> NoReturn:
        slot, closing = self.slot, []
        failures = [with_saved_repro(f, self._ledger, self.slot.written.stem) for f in failures]
        self._entry.record = described(self._entry.record, Outcome(), failures)
        self._update(bless=self._ledger.bless_command)
        if slot.problem:
            closing.append(f"Also: {slot.problem}")
        elif ir is not None and slot.stored is not None:
            if diff := self._diff(self._comparable(slot.stored), ir):
                closing += [f"The IR also differs from {short_path(slot.compared)}:", *diff]
            else:
                closing.append(f"The IR is the same as in {short_path(slot.compared)}.")
        elif ir is not None:
            closing += ["There is no snapshot yet. The IR is:", *self._diff(None, ir)]
        raise failures[0].error(message(failures, [*closing, *self._advice(failures[0])]))

    def _comparable(self, stored: str) -> str:
        return document.without_headers(stored)

    def _advice(self, failure: Failure) -> list[str]:
        if failure.error is SourceError:
            return []
        if failure.is_probes:
            return ["Not blessed. Fix TVM, or keep this input in a test with tvm_known_bug."]
        if self._ledger.bugs:
            bug = self._ledger.bugs[0]
            kinds = " or ".join(kind.__name__ for kind in bug.kinds)
            return [f"Not blessed. The known bug is another, a {kinds}: {bug.description}"]
        raises = "" if failure.kind == "NumericsError" else f"(reason, raises={failure.kind})"
        return [f"Not blessed. Fix TVM, or mark the test with tvm_known_bug{raises}."]

    def _xfail(self, bug: KnownBug, failures: Sequence[Failure]) -> NoReturn:
        self._ledger.bug_showed = True
        if self._ledger.item.config.getoption("runxfail", False):
            raise failures[0].error(message(failures))
        if self._ledger.not_run and self._options.require_device:
            self._ledger.conclude()
        reason = " ".join(bug.description.split())
        self._ledger.end_well(pytest.xfail.Exception(f"known bug: {reason}"))

    def _update(self, **changes: Any) -> None:
        self._entry.record = self._entry.record.but(**changes)

    def _note(self, *notes: str) -> None:
        self._update(notes=list(dict.fromkeys([*self._entry.record.notes, *notes])))

    def _diff(self, old: str | None, new: str) -> list[str]:
        """Records the diff, and gives it as the terminal shows it."""
        lines = diff_lines(old, new) if old else [f"+{line}" for line in new.splitlines()]
        self._update(diff=lines, is_new=old is None)
        return terminal_style(self._ledger.item.config).diff(lines)


def described(record: CheckRecord, outcome: Outcome, failures: Sequence[Failure]) -> CheckRecord:
    """A record with the verdict for each target, and with the failures that end the check."""
    targets = {**record.targets, **{target.name: "right" for target in outcome.matched}}
    targets |= dict.fromkeys(outcome.not_run, "no device")
    targets |= {f.target.name: f.kind for f in outcome.failures if f.target}
    if not failures:
        return record.but(targets=targets)
    text = message(failures)
    op, repro = (
        re.search(f"^  {label}: (.*)", text, re.MULTILINE) for label in ("first wrong op", "repro")
    )
    return record.but(
        targets=targets,
        error=failures[0].kind,
        message=text,
        picture=list(failures[0].picture),
        first_wrong_op=op and op[1],
        repro=repro and repro[1],
    )


def terminal_style(config: pytest.Config) -> Style:
    show_all = config.get_verbosity(pytest.Config.VERBOSITY_ASSERTIONS) >= 2
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return Style(show_all)
    writer = config.get_terminal_writer()
    return Style(show_all, lambda text, colour: writer.markup(text, **{colour: True}))
