"""The entry point. Every pytest run imports this, so it imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_tvmir.session import identity, lifecycle
from pytest_tvmir.session import run_end as tally
from pytest_tvmir.session.flags import add_options
from pytest_tvmir.session.options import OPTIONS, Options, install_overlay
from pytest_tvmir.snapshots.paths import SUFFIX

if TYPE_CHECKING:
    from pytest_tvmir.session.checker import Checker


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)  # A conftest may import TVM's frontends.
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    install_overlay(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tvm_known_bug(reason, raises=NumericsError, release=None, target=None): TVM gets this "
        "test wrong. It xfails and stores the wrong IR while that lasts, and fails afterwards.",
    )
    install_overlay(config)  # An xdist worker may have come here another way.
    config.stash[OPTIONS] = Options(config)
    config.pluginmanager.register(lifecycle, "tvmir-lifecycle")
    config.pluginmanager.register(tally.Tally(config), "tvmir-tally")
    if not config.getoption("help", False):
        config.stash[OPTIONS].check_early()
    if suites := config.getoption("tvm_sweep"):
        from pytest_tvmir.modes.sweep.plugin import Sweeps

        config.pluginmanager.register(Sweeps(suites), "tvmir-sweeps")
    if config.getoption("tvm_audit"):
        from pytest_tvmir.modes.audit.plugin import Audit

        config.pluginmanager.register(Audit(config), "tvmir-audit")


def pytest_report_header(config: pytest.Config) -> list[str]:
    versions = config.stash[OPTIONS].versions if config.getoption("tvm_overlay") else None
    return [f"tvmir: overlay of {versions.overlay} over TVM {versions.tvm}"] if versions else []


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """pytest takes any test*.txt for a doctest, and stops at a folder that it cannot read."""
    if collection_path.is_relative_to(config.stash[OPTIONS].snapshot_folder) and (
        collection_path.suffix == SUFFIX or not os.access(collection_path, os.R_OK)
    ):
        return True
    return None


# Innermost, because --lf drops tests from the report in a wrapper of its own.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    identity.note_children(collector, report.result)
    return report


@pytest.fixture
def tvmir(request: pytest.FixtureRequest) -> Checker:
    """Check a model's TVM IR against its snapshot, and its results against the source framework."""
    from pytest_tvmir.session.checker import Checker

    return Checker(lifecycle.open_ledger(request.node))
