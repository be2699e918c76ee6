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
    audits_imports = config.getoption("tvm_audit")
    audits_passes = config.getoption("tvm_audit_passes")
    if not (audits_imports or audits_passes):
        return
    with blaming("--tvm-audit" if audits_imports else "--tvm-audit-passes"):
        _ = config.stash[OPTIONS].settings  # A bad setting stops the run here, before any test.
    from pytest_tvmir.extras.audit.importers import ImportAudit
    from pytest_tvmir.extras.audit.passes import PassAudit

    if audits_imports:
        config.pluginmanager.register(ImportAudit(config), "tvmir--tvm-audit")
    if audits_passes:
        config.pluginmanager.register(PassAudit(config), "tvmir--tvm-audit-passes")
    call = "called an importer" if audits_imports else "applied a pass"
    config.stash.setdefault(OBJECTIONS, []).append(functools.partial(_judged_nothing, call))


def _judged_nothing(call: str, run: RunRecord) -> Iterator[str]:
    if run.against:
        return
    verdicts = {check.verdict for check in run.checks if check.is_audit}
    if not verdicts:
        yield f"FAILED: the audit judged nothing: no test {call}"
    elif verdicts == {State.NOT_JUDGED.value}:
        yield "FAILED: the audit judged nothing"
