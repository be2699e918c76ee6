"""The flags of the audits. Every pytest run imports this."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import pytest

from pytest_tvmir.report.records import RunRecord, State
from pytest_tvmir.snapshot.options import OPTIONS, blaming
from pytest_tvmir.snapshot.run_end import OBJECTIONS


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmir")
    group.addoption(
        "--tvm-audit",
        action="store_true",
        help="Check numerically every module that a test gets from the importer of a frontend.",
    )
    group.addoption(
        "--tvm-audit-passes",
        action="store_true",
        help="Check numerically every pass and schedule that a test applies.",
    )


def register(config: pytest.Config) -> None:
    for flag, is_of_passes in (("--tvm-audit", False), ("--tvm-audit-passes", True)):
        if config.getoption(flag):
            with blaming(flag):
                _ = config.stash[OPTIONS].settings
            from pytest_tvmir.extras.audit.importers import ImportAudit
            from pytest_tvmir.extras.audit.passes import PassAudit

            audit = (PassAudit if is_of_passes else ImportAudit)(config)
            config.pluginmanager.register(audit, f"tvmir{flag}")
    if config.getoption("tvm_audit") or config.getoption("tvm_audit_passes"):
        call = "called an importer" if config.getoption("tvm_audit") else "applied a pass"
        config.stash.setdefault(OBJECTIONS, []).append(functools.partial(_judged_nothing, call))


def _judged_nothing(call: str, run: RunRecord) -> Iterator[str]:
    verdicts = {check.verdict for check in run.checks if check.is_audit}
    if not run.against and verdicts <= {State.NOT_JUDGED.value}:
        yield "FAILED: the audit judged nothing" + ("" if verdicts else f": no test {call}")
