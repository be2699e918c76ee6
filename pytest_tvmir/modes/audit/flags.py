"""The flag of the audit. Every pytest run imports this."""

from __future__ import annotations

import pytest

from pytest_tvmir.session.options import OPTIONS, blaming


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
