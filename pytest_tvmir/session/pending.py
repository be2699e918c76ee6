"""One test's checks, and the snapshots that wait for the test to end well."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import pytest

from pytest_tvmir.core.raising import short_path
from pytest_tvmir.core.records import CheckRecord, Target
from pytest_tvmir.session.identity import GeneratedItem, identify
from pytest_tvmir.session.marker import KnownBug, known_bugs
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.snapshots import files as extension

__tracebackhide__ = True


@dataclass
class Entry:
    record: CheckRecord
    staged: tuple[Path, str] | None = None
    change: tuple[str, ...] = ()
    """The diff from the stored snapshot, ready to show."""


class Ledger:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.options = item.config.stash[OPTIONS]
        self.identity = identify(item)
        self.entries: list[Entry] = []
        self.matched: list[Target] = []
        self.not_run: list[str] = []
        self.bug_showed = False
        self._good_exit: BaseException | None = None
        self._ended_well: bool | None = None

    @cached_property
    def bugs(self) -> list[KnownBug]:
        return known_bugs(self.item, self.options.versions.release)

    @property
    def bless_command(self) -> str:
        item, overlay = self.item, self.options.versions.overlay
        command = [
            "pytest",
            "--snapshot-update",
            *([f"--tvm-overlay={overlay}"] if overlay else []),
        ]
        if isinstance(item, GeneratedItem):
            return shlex.join([*command, f"--tvm-sweep={item.suite}", "-k", item.name])
        module = os.path.relpath(item.path, item.config.invocation_params.dir)
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        return shlex.join([*command, "::".join([module, *classes, item.name])])

    def seed(self, purpose: str) -> str:
        return f"{self.identity.path().as_posix()} {purpose}"

    def end_well(self, exit: BaseException) -> NoReturn:
        """Skip or xfail in a way that still lets snapshots be written."""
        self._good_exit = exit
        raise exit

    def skip_check(self, reason: str, notes: Sequence[str] = ()) -> NoReturn:
        self.entries.append(
            Entry(CheckRecord(self.item.nodeid, "", "skipped", reason=reason, notes=notes))
        )
        raise _skipped(reason)

    def require_targets(self) -> None:
        if not self.options.settings.targets:
            left_out = self.options.targets_left_out
            self.skip_check(f"no target is left: {'; '.join(left_out)}", left_out)

    def conclude(self) -> None:
        """After a body that raised nothing: a test passes only if all that was asked for ran."""
        if self.not_run and self.options.require_device:
            reasons = "; ".join(dict.fromkeys(self.not_run))
            pytest.fail(f"--tvm-require-device: {reasons}", pytrace=False)
        if self.item.get_closest_marker("tvm_known_bug") and not self.bug_showed:
            self._require_no_vanished_bug()
        if self.not_run:
            done = "IR compared with its snapshot"
            if self.matched:
                done += ", matched on " + ", ".join(dict.fromkeys(t.name for t in self.matched))
            self.end_well(_skipped(f"{done}. {'; '.join(dict.fromkeys(self.not_run))}"))

    def _require_no_vanished_bug(self) -> None:
        for bug in self.bugs:
            had_a_chance = any(map(bug.is_on, self.matched))
            if had_a_chance or (bug.target is None and not self.not_run):
                changes = [line for entry in self.entries for line in entry.change]
                lines = [gone(bug), *(["The IR changes:", *changes] if changes else [])]
                for entry in self.entries[-1:]:
                    entry.record = entry.record.but(
                        verdict="failed", error="SnapshotError", message=gone(bug)
                    )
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
        for entry in self.entries if self._ended_well else ():
            if entry.staged:
                path, text = entry.staged
                try:
                    extension.write(path, text)
                except OSError as error:
                    errors.append(f"cannot write {short_path(path)}: {error.strerror}")
                else:
                    entry.record = entry.record.but(written=True)
        return errors


def _skipped(reason: str) -> BaseException:
    # As a skip marker does, so that the reason points at the test and not at this file.
    return pytest.skip.Exception(reason, _use_item_location=True)


def gone(bug: KnownBug) -> str:
    return (
        f"The known bug is gone, or this test does not show it: {bug.description}. Remove the "
        "tvm_known_bug marker or limit it with release=, then bless with --snapshot-update."
    )
