"""One test's checks, the snapshots that wait for it to end well, and the files of its failures."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import pytest

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import CheckError, PluginError, SnapshotError
from pytest_tvmir.core.failure import Attachment, BadKernel, Failure
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.report.diffs import Style
from pytest_tvmir.report.records import CheckRecord, State
from pytest_tvmir.report.words import headline, message
from pytest_tvmir.snapshot import files
from pytest_tvmir.snapshot.decision import Action, Objection, Verdict, decide_test
from pytest_tvmir.snapshot.format import Document
from pytest_tvmir.snapshot.identity import GeneratedItem, identify
from pytest_tvmir.snapshot.known_bugs import KnownBug, known_bugs, may_be_expected_to_fail
from pytest_tvmir.snapshot.messages import gone
from pytest_tvmir.snapshot.options import OPTIONS

if TYPE_CHECKING:
    from pytest_tvmir.frontends.interface import Frontend

Evaluate = Callable[[Case, Settings], Outcome]
__tracebackhide__ = True


class Comparison(Protocol):
    """Compares each check with the same check on another TVM, and not with a snapshot."""

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        """Compare a check that a test makes. This may raise the check's error."""

    def of_a_call(
        self,
        test: PendingTest,
        record: CheckRecord,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
    ) -> None:
        """Compare a call that an audit has seen."""

    def of_an_operator(self, test: PendingTest, record: CheckRecord, settings: Settings) -> None:
        """Compare the cases of a sweep's test."""

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Any, settings: Settings
    ) -> None:
        """Search an operator's variants for those that the change fixes or breaks."""


COMPARISON = pytest.StashKey[Comparison]()
"""It is set under --tvm-against."""


@dataclass
class PendingCheck:
    record: CheckRecord
    verdict: Verdict | None = None
    """It counts at the end of the test. It is None for a check that has raised its error."""
    error: Exception | None = None
    """What the test is to fail with at its end, if the verdict has an objection."""
    staged: tuple[Path, Document] | None = None
    change: tuple[str, ...] = ()
    """The diff from the stored snapshot, ready to show."""
    other_framework: str | None = None
    """This is a note if the snapshot was made with another version of the source framework."""

    def update(self, **changes: Any) -> None:
        self.record = self.record.but(**changes)


class PendingTest:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.options = item.config.stash[OPTIONS]
        self.comparison = item.config.stash.get(COMPARISON, None)
        self.identity = identify(item)
        self.checks: list[PendingCheck] = []
        self._good_exit: BaseException | None = None
        self._ended_well: bool | None = None
        self._held_back: list[CheckError] = []
        self._has_xfail_applied = False
        self._own_failure: BaseException | None = None

    @cached_property
    def bugs(self) -> list[KnownBug]:
        if not self.item.get_closest_marker("tvm_known_bug"):
            return []  # This spares a test that makes no check the import of TVM.
        return known_bugs(self.item, self.options.versions.for_specifiers)

    @property
    def bless_command(self) -> str:
        item = self.item
        command = ["pytest", "--snapshot-update"]
        if overlay := self.options.versions.overlay:
            command.append(f"--tvm-overlay={overlay}")
        if isinstance(item, GeneratedItem):
            return shlex.join([*command, *item.selecting_arguments])
        module = os.path.relpath(item.path, item.config.invocation_params.dir)
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        return shlex.join([*command, "::".join([module, *classes, item.name])])

    @cached_property
    def frontends(self) -> list[type[Frontend]]:
        _ = self.options.versions  # This raises a clear error if TVM cannot be imported.
        return frontends_for(self.item)

    def seed(self, purpose: str) -> str:
        return f"{self.identity.path(keeps_blanks=True).as_posix()} {purpose}"

    def automatic(self, case: Case, label: str) -> Case:
        """Complete a case that a sweep has made."""
        return replace(case, frontends=self.frontends, seed=self.seed(label), is_automatic=True)

    def skip_check(self, reason: str, notes: Sequence[str] = ()) -> NoReturn:
        record = CheckRecord(self.item.nodeid, "", State.SKIPPED.value, reason=reason, notes=notes)
        self.checks.append(PendingCheck(record))
        raise _skipped(reason)

    def require_targets(self) -> None:
        if not self.options.settings.targets:
            left_out = self.options.targets_left_out
            self.skip_check(f"no target is left: {'; '.join(left_out)}", left_out)

    def object_to_snapshot(self, error: CheckError) -> None:
        """Raise the latest check's error, unless `xfail` would take it for the expected failure.

        Such a test gets no snapshots, so it would xfail for ever. It goes on instead, since the
        failure that it is marked for may come later.
        """
        if not may_be_expected_to_fail(self.item):
            raise error
        self._held_back.append(error)
        check = self.checks[-1]
        note = f"its test is marked xfail, and so went on: {check.record.message}"
        check.update(notes=(*check.record.notes, note))

    def conclude(self) -> None:
        """End the test as `decide_test` says. This returns only if the test passes."""
        verdicts = [check.verdict for check in self.checks if check.verdict]
        bugs = () if self.comparison else self.bugs
        ending = decide_test(verdicts, bugs, self.options.require_device)
        not_run = "; ".join(ending.not_run)
        if ending.objection is Objection.DEVICE_REQUIRED:
            self._fail(f"--tvm-require-device: {not_run}")
        if ending.objection is Objection.BUG_IS_GONE:
            self._fail(self._note_gone(ending.bugs[0]))
        if ending.action is Action.FAIL:
            first, *others = (check.error for check in self.checks if check.error)
            also = "".join(f"\n  Also {type(error).__name__}: {error}" for error in others)
            raise type(first)(f"{first}{also}")
        if ending.action is Action.XFAIL:
            self._xfail(ending.bugs[0], verdicts)
        if ending.action is Action.SKIP:
            self._end_well(_skipped(f"{self._what_was_done(verdicts)}. {not_run}"))

    def _fail(self, reason: str) -> NoReturn:
        """Fail in a way that no `xfail` marker excuses."""
        self._own_failure = pytest.fail.Exception(reason, pytrace=False)
        raise self._own_failure

    def _xfail(self, bug: KnownBug, verdicts: Sequence[Verdict]) -> None:
        if not self.item.config.getoption("runxfail", False):
            reason = " ".join(bug.description.split())
            self._end_well(pytest.xfail.Exception(f"known bug: {reason}"))
        failures = next((verdict.failures for verdict in verdicts if verdict.bugs), ())
        if failures:
            raise failures[0].kind(message(failures))

    def _end_well(self, exit: BaseException) -> NoReturn:
        """Skip or xfail in a way that still lets snapshots be written."""
        self._good_exit = exit
        raise exit

    def _what_was_done(self, verdicts: Sequence[Verdict]) -> str:
        has_snapshot = not all(check.record.is_new for check in self.checks)
        done = "IR compared with its snapshot" if has_snapshot else "IR printed"
        matched = dict.fromkeys(target.name for verdict in verdicts for target in verdict.matched)
        return f"{done}, matched on {', '.join(matched)}" if matched else done

    def _note_gone(self, bug: KnownBug) -> str:
        changes = [line for check in self.checks for line in check.change]
        text = gone(bug, next(filter(None, (c.other_framework for c in self.checks)), None))
        for check in self.checks[-1:]:
            check.update(verdict=State.FAILED.value, error=SnapshotError.__name__, message=text)
        if changes:
            return "\n  ".join([text, "The IR changes:", *changes])
        return text

    def observe(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        raised = call.excinfo.value if call.excinfo else None
        self._correct_xfail(report, raised)
        if raised is not None and raised is self._good_exit:
            is_good = report.skipped
        else:
            is_good = report.passed and not hasattr(report, "wasxfail")
        is_the_end = report.when == "call" or raised is not None  # A fixture may make the check.
        if not is_good or (is_the_end and self._ended_well is None):
            self._ended_well = is_good

    def _correct_xfail(self, report: pytest.TestReport, raised: BaseException | None) -> None:
        """Keep an `xfail` marker from hiding a failure that says nothing of the test's bug."""
        if hasattr(report, "wasxfail"):
            self._has_xfail_applied = True
            if raised and (raised is self._own_failure or isinstance(raised, PluginError)):
                report.outcome = "failed"
                del report.wasxfail
        if report.when == "setup" or not self._held_back:
            return
        # Only now is it known that a marker's condition, given as a string, was false.
        if report.passed and not self._has_xfail_applied:
            report.outcome, report.longrepr = "failed", f"SnapshotError: {self._held_back[0]}"
        self._held_back.clear()

    def close(self) -> list[str]:
        """Write what is staged if the test ended well. Give the errors of that."""
        if not self._ended_well:
            return []
        errors = []
        for check in self.checks:
            if check.staged:
                path, document = check.staged
                try:
                    files.write(path, document)
                except OSError as error:
                    errors.append(f"cannot write {short_path(path)}: {error.strerror}")
                else:
                    check.update(written=True)
        return errors


def frontends_for(node: pytest.Item | pytest.Collector) -> list[type[Frontend]]:
    from pytest_tvmir.process.quiet import tamed_warnings

    with tamed_warnings():
        from pytest_tvmir.frontends.choosing import registered

        return registered(node.ihook.pytest_tvmir_frontends())


def terminal_style(config: pytest.Config) -> Style:
    show_all = config.get_verbosity(pytest.Config.VERBOSITY_ASSERTIONS) >= 2
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return Style(show_all)
    writer = config.get_terminal_writer()
    return Style(show_all, lambda text, colour: writer.markup(text, **{colour: True}))


def _skipped(reason: str) -> BaseException:
    # A skip marker does the same, so that the reason points at the test and not at this file.
    return pytest.skip.Exception(reason, _use_item_location=True)


def with_saved_files(
    failures: Sequence[Failure], test: PendingTest, stem: str
) -> tuple[Failure, ...]:
    """Save the repros and CUDA sources. Each sample of a sweep, and each target, has its own."""
    saved = []
    for number, failure in enumerate(failures, 1):
        saved.append(_with_files(failure, test, stem if number == 1 else f"{stem}.{number}"))
    return tuple(saved)


def _with_files(failure: Failure, test: PendingTest, stem: str) -> Failure:
    if isinstance(cause := failure.cause, BadKernel):
        source = _saved(cause.source, test, f"kernels_{stem}.cu")
        failure = replace(failure, cause=replace(cause, source=source))
    others = enumerate(failure.other_ops, 2)
    failure = replace(
        failure, other_ops=tuple(_with_files(op, test, f"{stem}.op{n}") for n, op in others)
    )
    if failure.repro is None:
        return failure
    versions = test.options.versions
    # Python reads an encoding from either of the first two lines, so the user's text comes later.
    comments = [
        "This script fails while TVM has the bug, and ends normally once it is fixed.",
        f"Seen with TVM {versions.tvm} and torch {versions.torch}.",
        f"Test: {test.item.nodeid}",
        f"{failure.kind.__name__}: {headline(failure)}",
    ]
    head = "".join(f"# {line.encode('unicode_escape').decode()}\n" for line in comments)
    # With a prefix, so that it is neither collected as a test nor shadows a module.
    repro = _saved(Attachment(head + failure.repro.text), test, f"repro_{stem}.py")
    return replace(failure, repro=repro)


def saved_witnesses(text: str, config: pytest.Config) -> str | None:
    return _written(Attachment(text), config, "test_witness.py").path


def _saved(attachment: Attachment, test: PendingTest, name: str) -> Attachment:
    return _written(attachment, test.item.config, *test.identity.folder, name)


def _written(attachment: Attachment, config: pytest.Config, *parts: str) -> Attachment:
    try:
        cache = getattr(config, "cache", None)
        folder = cache.mkdir("tvmir") if cache else Path(tempfile.mkdtemp(prefix="tvmir-"))
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(attachment.text, encoding="utf-8")
    except OSError as error:
        return replace(attachment, why_unsaved=str(error))
    return replace(attachment, path=short_path(path))
