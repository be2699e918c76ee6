"""Gather what tests' reports carry, and end the run with a summary, reports and pruning."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvmir.core.outcome import Versions
from pytest_tvmir.report.records import CheckRecord, RunRecord
from pytest_tvmir.snapshot.identity import Inventory, note_children
from pytest_tvmir.snapshot.options import OPTIONS, SNAPSHOT_ADDRESS

if TYPE_CHECKING:
    from pytest_tvmir.snapshot.pending import PendingTest


# xdist carries a report's own attributes over, if they are plain data.
_CHECKS = "tvmir_checks"
_INVENTORY = "tvmir_inventory"


def attach_checks(report: pytest.TestReport, pending: PendingTest) -> None:
    if pending.checks:
        records = [asdict(check.record) for check in pending.checks]
        setattr(report, _CHECKS, {"checks": records, "versions": asdict(pending.options.versions)})


def checks_in(report: pytest.TestReport) -> list[CheckRecord]:
    return [CheckRecord(**record) for record in getattr(report, _CHECKS, {}).get("checks", ())]


OBJECTIONS = pytest.StashKey[list[Callable[[RunRecord], Iterable[str]]]]()
"""A mode adds a function that says why a run whose tests all passed is not green."""
AMENDMENTS = pytest.StashKey[list[Callable[[RunRecord], RunRecord]]]()
"""A mode adds a function that tells the reports what it knows of the whole run."""


class RunEnd:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options = config, config.stash[OPTIONS]
        self._records: list[CheckRecord] = []
        self._versions: Versions | None = None
        self._inventory = Inventory()
        self._was_interrupted = False
        self._closing: list[str] = []
        self._run = RunRecord((), None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._inventory.observe(report)
        carried = getattr(report, _CHECKS, None)
        if carried and not hasattr(self._config, "workerinput"):
            self._records += checks_in(report)
            self._versions = Versions(**carried["versions"])

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True  # pytest.exit and errors in collection come here too.

    # This wrapper is innermost, so it sees every test before a plugin or a conftest drops some.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        note_children(collector, report.result)
        if report.passed:
            self._inventory.add(collector, report.result, self._options.snapshot_folder)
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # Another machine may have the same name and the same path, and still another disk.
        if node.gateway.spec.popen:
            node.workerinput[SNAPSHOT_ADDRESS] = self._options.snapshot_address

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._inventory.merge(getattr(node, "workeroutput", {}).get(_INVENTORY, {}))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_INVENTORY] = self._inventory.as_plain_data()
            return
        is_cut_short = self._was_interrupted or bool(session.shouldfail or session.shouldstop)
        records = sorted(self._records, key=lambda record: record.test)
        run = RunRecord(records, self._versions, is_cut_short)
        for amend in self._config.stash.get(AMENDMENTS, []):
            run = amend(run)
        self._run = run
        is_green = exitstatus == pytest.ExitCode.OK and self._inventory.has_passes
        # Under --tvm-against the patch may need no test, or may have files that no test can reach.
        if run.against and not self._config.getoption("collectonly"):
            is_green = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if is_green:
            objections = self._config.stash.get(OBJECTIONS, [])
            self._closing += (line for objection in objections for line in objection(run))
            exitstatus = pytest.ExitCode.TESTS_FAILED if self._closing else pytest.ExitCode.OK
            session.exitstatus = exitstatus
        if (self._versions and not run.against) or self._config.getoption("tvm_prune"):
            from pytest_tvmir.snapshot.pruning import Pruner

            self._closing += Pruner(self._config, run, self._inventory).finish(exitstatus)
        if self._options.reports:
            self._write_reports(session)

    def _write_reports(self, session: pytest.Session) -> None:
        from pytest_tvmir.report.files import write_report

        for path in self._options.reports:
            try:
                write_report(path, self._run)
            except OSError as error:
                self._closing.append(f"cannot write the report {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
            else:
                self._closing.append(f"report: {path}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = self._closing
        if versions := self._run.versions:
            from pytest_tvmir.report.summary import summary_lines

            verbose = self._config.get_verbosity() > 0
            lines = [*summary_lines(self._run, versions, verbose), *lines]
        if lines:
            terminalreporter.section("tvmir", sep="-")
        for line in lines:
            terminalreporter.line(line)
