"""One test's checks, and the snapshots that wait for the test to end well."""

from __future__ import annotations

import itertools
import os
import shlex
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pytest_tvmir.core.decision import State, gone_bug
from pytest_tvmir.core.errors import CheckError, SnapshotError
from pytest_tvmir.core.known_bugs import KnownBug
from pytest_tvmir.core.locations import is_ours, short_path
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.core.targets import Target
from pytest_tvmir.reporting.style import Style
from pytest_tvmir.reporting.verdicts import gone
from pytest_tvmir.session.identity import GeneratedItem, identify
from pytest_tvmir.session.marker import known_bugs
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.snapshots import files
from pytest_tvmir.snapshots.document import Document

if TYPE_CHECKING:
    from pytest_tvmir.frontends.interface import Frontend

__tracebackhide__ = True

_CATCHING = {"raises", "SnapshotError", "CheckError", "AssertionError", "Exception"}


@dataclass
class PendingCheck:
    record: CheckRecord
    staged: tuple[Path, Document] | None = None
    change: tuple[str, ...] = ()
    """The diff from the stored snapshot, ready to show."""

    other_framework: str | None = None
    """Says so, if the snapshot was made with another version of the source framework."""

    def update(self, **changes: Any) -> None:
        self.record = self.record.but(**changes)


class PendingTest:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.options = item.config.stash[OPTIONS]
        self.identity = identify(item)
        self.checks: list[PendingCheck] = []
        self.matched: list[Target] = []
        self.not_run: list[str] = []
        self.bug_showed = False
        self.is_in_its_body = False
        self._stale: list[CheckError] = []
        self._good_exit: BaseException | None = None
        self._ended_well: bool | None = None

    @cached_property
    def bugs(self) -> list[KnownBug]:
        return known_bugs(self.item, self.options.versions.exact_release)

    @property
    def bless_command(self) -> str:
        item, overlay = self.item, self.options.versions.overlay
        command = [
            "pytest",
            "--snapshot-update",
            *([f"--tvm-overlay={overlay}"] if overlay else []),
        ]
        if isinstance(item, GeneratedItem):
            return shlex.join([*command, *item.selecting_arguments])
        module = os.path.relpath(item.path, item.config.invocation_params.dir)
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        return shlex.join([*command, "::".join([module, *classes, item.name])])

    @cached_property
    def frontends(self) -> list[type[Frontend]]:
        _ = self.options.versions  # Says what is wrong, if TVM cannot be imported.
        return frontends_for(self.item)

    def seed(self, purpose: str) -> str:
        return f"{self.identity.path(keeps_blanks=True).as_posix()} {purpose}"

    def end_well(self, exit: BaseException) -> NoReturn:
        """Skip or xfail in a way that still lets snapshots be written."""
        self._good_exit = exit
        raise exit

    def skip_check(self, reason: str, notes: Sequence[str] = ()) -> NoReturn:
        self.checks.append(
            PendingCheck(
                CheckRecord(self.item.nodeid, "", State.SKIPPED.value, reason=reason, notes=notes)
            )
        )
        raise _skipped(reason)

    def require_targets(self) -> None:
        if not self.options.settings.targets:
            left_out = self.options.targets_left_out
            self.skip_check(f"no target is left: {'; '.join(left_out)}", left_out)

    def put_off(self, error: CheckError) -> None:
        """Fail the test at its end, so that one run shows the diffs of all its checks."""
        if not self.is_in_its_body or is_mentioned_by_the_test(_CATCHING):
            raise error
        place = None  # So that the failure still points at the check's line.
        for frame in _frames_of_the_test():
            place = TracebackType(place, frame, frame.f_lasti, frame.f_lineno)
        self._stale.append(error.with_traceback(place))

    @contextmanager
    def running_its_body(self) -> Iterator[None]:
        self.is_in_its_body = True
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception, SnapshotError) as exit:
            if not self._stale:
                raise
            self._stale += [exit] if isinstance(exit, SnapshotError) else []
        except BaseException:
            if self._stale:
                self.item.add_report_section("call", "tvmir", self._all_stale())
            raise
        finally:
            self.is_in_its_body = False
        if self._stale:
            first = self._stale[0]
            raise type(first)(self._all_stale()).with_traceback(first.__traceback__) from None

    def _all_stale(self) -> str:
        first, *others = self._stale
        return str(first) + "".join(f"\n  Also {type(error).__name__}: {error}" for error in others)

    def conclude(self) -> None:
        """After a body that raised nothing: a test passes only if all that was asked for ran."""
        if self.options.base:
            return
        if self.not_run and self.options.require_device:
            reasons = "; ".join(dict.fromkeys(self.not_run))
            pytest.fail(f"--tvm-require-device: {reasons}", pytrace=False)
        if self.item.get_closest_marker("tvm_known_bug") and not self.bug_showed:
            self._require_no_gone_bug()
        if self.not_run:
            has_snapshot = not all(check.record.is_new for check in self.checks)
            done = "IR compared with its snapshot" if has_snapshot else "IR printed"
            if self.matched:
                done += ", matched on " + ", ".join(dict.fromkeys(t.name for t in self.matched))
            self.end_well(_skipped(f"{done}. {'; '.join(dict.fromkeys(self.not_run))}"))

    def _require_no_gone_bug(self) -> None:
        if bug := gone_bug(self.bugs, self.matched, bool(self.not_run)):
            changes = [line for check in self.checks for line in check.change]
            text = gone(bug, next(filter(None, (c.other_framework for c in self.checks)), None))
            for check in self.checks[-1:]:
                check.update(verdict=State.FAILED.value, error=SnapshotError.__name__, message=text)
            lines = [text, *(["The IR changes:", *changes] if changes else [])]
            pytest.fail("\n  ".join(lines), pytrace=False)

    def observe(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        raised = call.excinfo.value if call.excinfo else None
        if raised is not None and raised is self._good_exit:
            is_good = report.skipped
        else:
            is_good = report.passed and not hasattr(report, "wasxfail")
        if not is_good or (report.when == "call" and self._ended_well is None):
            self._ended_well = is_good

    def close(self) -> list[str]:
        """Write what is staged if the test ended well. Gives what went wrong in that."""
        errors = []
        for check in self.checks if self._ended_well else ():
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
    from pytest_tvmir.check.quiet import tamed_warnings

    with tamed_warnings():
        from pytest_tvmir.frontends.choosing import registered

        return registered(node.ihook.pytest_tvmir_frontends())


def terminal_style(config: pytest.Config) -> Style:
    show_all = config.get_verbosity(pytest.Config.VERBOSITY_ASSERTIONS) >= 2
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return Style(show_all)
    writer = config.get_terminal_writer()
    return Style(show_all, lambda text, colour: writer.markup(text, **{colour: True}))


def is_mentioned_by_the_test(names: set[str]) -> bool:
    """Tells whether the test's own code is ready for an error from the call itself."""
    return any(names & {*frame.f_code.co_names} for frame in _frames_of_the_test())


def _frames_of_the_test() -> list[FrameType]:
    """The innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    below_pytest = itertools.takewhile(
        lambda frame: not frame.f_globals.get("__name__", "").startswith("_pytest"), frames
    )
    return [frame for frame in below_pytest if not is_ours(frame.f_code.co_filename)]


def _skipped(reason: str) -> BaseException:
    # As a skip marker does, so that the reason points at the test and not at this file.
    return pytest.skip.Exception(reason, _use_item_location=True)
