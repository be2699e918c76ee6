"""The hooks that follow one test: its seeds, its ledger, and the writing of its snapshots."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from pytest_tvmir.session import run_end as tally

if TYPE_CHECKING:
    from pytest_tvmir.session.pending import Ledger

__tracebackhide__ = True

_LEDGER: pytest.StashKey[Ledger] = pytest.StashKey()
_SEEDED = pytest.StashKey[ExitStack]()


def open_ledger(item: pytest.Item, seeds: bool = True) -> Ledger:
    if _LEDGER not in item.stash:
        from pytest_tvmir.session.pending import Ledger

        item.stash[_LEDGER] = Ledger(item)
    if seeds and _SEEDED not in item.stash:
        from pytest_tvmir.check.quiet import tamed_warnings

        with tamed_warnings():
            from pytest_tvmir.tensors.seeding import seeded

        item.stash[_SEEDED] = ExitStack()
        item.stash[_SEEDED].enter_context(seeded(item.stash[_LEDGER].seed("setup")))
    return item.stash[_LEDGER]


# After the skip markers have had their say, and before the fixtures, which may make models.
def pytest_runtest_setup(item: pytest.Item) -> None:
    if "tvmir" in getattr(item, "fixturenames", ()) or item.get_closest_marker("tvm_known_bug"):
        open_ledger(item)


# Each fixture and the body get a seed of their own just before they run: pytest-randomly seeds
# at the start of each phase, and a wider fixture draws numbers only for its first test.
@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    _reseed(request.node, f"fixture {request.fixturename}")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    _reseed(pyfuncitem, "body")


def _reseed(node: pytest.Item, purpose: str) -> None:
    if _SEEDED in node.stash:
        from pytest_tvmir.tensors.seeding import reseed

        reseed(node.stash[_LEDGER].seed(purpose))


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
    if not report.passed:
        tally.attach_claim(report, item)
    if ledger := item.stash.get(_LEDGER, None):
        ledger.observe(report, call)
        if call.when == "teardown":
            del item.stash[_LEDGER]
            if _SEEDED in item.stash:
                item.stash[_SEEDED].close()
                del item.stash[_SEEDED]
            if errors := ledger.close():
                report.outcome, report.longrepr = "failed", "SnapshotError: " + "\n".join(errors)
            tally.attach_checks(report, ledger)
    return report
