"""The hooks and the fixture. Every pytest run imports this, so it imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_tvmir import identity, tally
from pytest_tvmir.options import OPTIONS, Options, add_options
from pytest_tvmir.store.paths import SUFFIX

if TYPE_CHECKING:
    from pytest_tvmir.checker import Checker
    from pytest_tvmir.ledger import Ledger

__tracebackhide__ = True

_LEDGER: pytest.StashKey[Ledger] = pytest.StashKey()
_SEEDED = pytest.StashKey[ExitStack]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tvm_known_bug(reason, raises=NumericsError, release=None, target=None): TVM gets this "
        "test wrong. It xfails and stores the wrong IR while that lasts, and fails afterwards.",
    )
    config.stash[OPTIONS] = Options(config)
    config.pluginmanager.register(tally.Tally(), "tvmir-tally")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.stash[OPTIONS].check_early()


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
    from pytest_tvmir.checker import Checker

    return Checker(_open_ledger(request.node))


def _open_ledger(item: pytest.Item) -> Ledger:
    if _LEDGER not in item.stash:
        from pytest_tvmir.ledger import Ledger
        from pytest_tvmir.pipeline.quiet import tamed_warnings

        with tamed_warnings():
            from pytest_tvmir.seeding import seeded

        ledger = item.stash[_LEDGER] = Ledger(item)
        item.stash[_SEEDED] = ExitStack()
        item.stash[_SEEDED].enter_context(seeded(ledger.seed("setup")))
    return item.stash[_LEDGER]


# After the skip markers have had their say, and before the fixtures, which may make models.
@pytest.hookimpl
def pytest_runtest_setup(item: pytest.Item) -> None:
    if "tvmir" in getattr(item, "fixturenames", ()) or item.get_closest_marker("tvm_known_bug"):
        _open_ledger(item)


# Each fixture and the body get a seed of their own just before they run: pytest-randomly seeds
# at the start of each phase, and a wider fixture draws numbers only for its first test.
@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    _reseed(request.node, f"fixture {request.fixturename}")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    _reseed(pyfuncitem, "body")


def _reseed(node: pytest.Item, purpose: str) -> None:
    if ledger := node.stash.get(_LEDGER, None):
        from pytest_tvmir.seeding import reseed

        reseed(ledger.seed(purpose))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if _LEDGER in item.stash:
        item.stash[_LEDGER].conclude()


# Outermost, to see each phase's outcome as xfail markers and other plugins have left it.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if ledger := item.stash.get(_LEDGER, None):
        ledger.observe(report, call)
        if call.when == "teardown":
            item.stash[_SEEDED].close()
            del item.stash[_LEDGER], item.stash[_SEEDED]
            if errors := ledger.close():
                report.outcome, report.longrepr = "failed", "SnapshotError: " + "\n".join(errors)
            tally.attach(report, ledger)
    return report
