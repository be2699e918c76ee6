"""Gather the records that tests' reports carry, in the process that has the terminal."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvmir.records import CheckRecord, Versions

if TYPE_CHECKING:
    from pytest_tvmir.ledger import Ledger

_ATTRIBUTE = "tvmir"  # xdist carries a report's own attributes over, if they are plain data.


def attach(report: pytest.TestReport, ledger: Ledger) -> None:
    if ledger.entries:
        records = [asdict(entry.record) for entry in ledger.entries]
        setattr(
            report, _ATTRIBUTE, {"checks": records, "versions": asdict(ledger.options.versions)}
        )


class Tally:
    def __init__(self) -> None:
        self.records: list[CheckRecord] = []
        self.versions: Versions | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if carried := getattr(report, _ATTRIBUTE, None):
            self.records += (CheckRecord(**record) for record in carried["checks"])
            self.versions = Versions(**carried["versions"])

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self.versions is not None:
            from pytest_tvmir.reporting.summary import summary_lines

            terminalreporter.section("tvmir", sep="-")
            for line in summary_lines(self.records, self.versions, config.get_verbosity() > 0):
                terminalreporter.line(line)
