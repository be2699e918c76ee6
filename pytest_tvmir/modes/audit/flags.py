"""The flag of the audit. Every pytest run imports this."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from pytest_tvmir.core.decision import State
from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.session.options import OPTIONS, blaming
from pytest_tvmir.session.run_end import OBJECTIONS


def add_options(parser: pytest.Parser) -> None:
    parser.getgroup("tvmir").addoption(
        "--tvm-audit",
        action="store_true",
        help="Check numerically every module that a test gets from the importer of a frontend.",
    )


def register(config: pytest.Config) -> None:
    if config.getoption("tvm_audit"):
        with blaming("--tvm-audit"):
            _ = config.stash[OPTIONS].settings
        from pytest_tvmir.modes.audit.plugin import Audit

        config.pluginmanager.register(Audit(config), "tvmir-audit")
        config.stash.setdefault(OBJECTIONS, []).append(_judged_nothing)


def _judged_nothing(run: RunRecord) -> Iterator[str]:
    verdicts = {check.verdict for check in run.checks if check.is_audit}
    if verdicts <= {State.NOT_JUDGED.value}:
        yield "FAILED: the audit judged nothing" + (
            "" if verdicts else ": no test called an importer"
        )
