"""The hooks that follow one test: its seeds, its checks, and the writing of its snapshots."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvmir.core.errors import UnfitBuild
from pytest_tvmir.snapshot import run_end
from pytest_tvmir.snapshot.identity import GeneratedItem
from pytest_tvmir.snapshot.options import OPTIONS

if TYPE_CHECKING:
    from pytest_tvmir.snapshot.pending import PendingTest


__tracebackhide__ = True

_PENDING: pytest.StashKey[PendingTest] = pytest.StashKey()
_SEEDED = pytest.StashKey[ExitStack]()
_IS_SEEDING = pytest.StashKey[bool]()  # This is set while a test that makes checks is running.
_FIXTURES = pytest.StashKey[set[str]]()  # These are the names of the fixtures that such tests use.


def pending_test(item: pytest.Item, seeds: bool = True) -> PendingTest:
    if _PENDING not in item.stash:
        from pytest_tvmir.snapshot.pending import PendingTest

        item.stash[_PENDING] = PendingTest(item)
    if seeds and _SEEDED not in item.stash:
        item.stash[_SEEDED] = ExitStack()
        item.stash[_SEEDED].enter_context(_seeded(item.stash[_PENDING].seed("setup")))
        item.session.stash[_IS_SEEDING] = True
    return item.stash[_PENDING]


def existing_test(item: pytest.Item) -> PendingTest | None:
    return item.stash.get(_PENDING, None)


# This runs after the skip markers, and before the fixtures, which may make models.
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _makes_checks(item):
        pending_test(item)


def _makes_checks(item: pytest.Item) -> bool:
    return "tvmir" in getattr(item, "fixturenames", ()) or bool(
        item.get_closest_marker("tvm_known_bug")
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    if not (_makes_checks(item) or isinstance(item, GeneratedItem)):
        return
    item.add_marker("tvmir")
    if item.config.stash[OPTIONS].asks_for_a_gpu:  # TVM's GPU jobs select `-m gpu`.
        item.add_marker("gpu")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    """Stop before any test if TVM's build can run no check."""
    yield
    if config.getoption("collectonly") or not any(map(_makes_checks, items)):
        return
    if isinstance(error := config.stash[OPTIONS].loaded_tvm, UnfitBuild):
        if not hasattr(config, "workerinput"):
            raise pytest.UsageError(str(error))
        # xdist shows a worker's collection errors, and would take an exception for a crash.
        config.hook.pytest_collectreport(report=pytest.CollectReport("", "failed", str(error), []))
        items.clear()


def pytest_collection_finish(session: pytest.Session) -> None:
    items = filter(_makes_checks, session.items)
    session.stash[_FIXTURES] = {
        name for item in items for name in getattr(item, "fixturenames", ())
    }


# Each fixture and the body get a seed of their own just before they run: pytest-randomly seeds
# at the start of each phase.
@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
    if request.scope == "function":
        _reseed(request.node, f"fixture {request.fixturename}")
        return (yield)
    session = request.session
    if (
        request.fixturename not in session.stash.get(_FIXTURES, ())
        and _IS_SEEDING not in session.stash
    ):
        return (yield)
    # A wider fixture is made for whichever test asks first, so no test may be part of its seed.
    index = getattr(request, "param_index", 0)
    with _seeded(f"{request.node.nodeid} fixture {request.fixturename} {index}"):
        return (yield)


def _seeded(identity: str) -> AbstractContextManager[None]:
    from pytest_tvmir.process.quiet import tamed_warnings

    with tamed_warnings():
        from pytest_tvmir.tensors.portable import seeded

    return seeded(identity)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    _reseed(pyfuncitem, "body")


def _reseed(node: pytest.Item, purpose: str) -> None:
    if _SEEDED in node.stash:
        from pytest_tvmir.tensors.portable import reseed

        reseed(node.stash[_PENDING].seed(purpose))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        with _for_the_extension(item):
            yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        # Some checks fail their test only at its end, and a skip must not hide them.
        if (test := existing_test(item)) and any(check.error for check in test.checks):
            test.conclude()
        raise
    if test := existing_test(item):
        test.conclude()


def _for_the_extension(item: pytest.Item) -> AbstractContextManager[None]:
    if "snapshot" not in getattr(item, "fixturenames", ()):
        return nullcontext()
    from pytest_tvmir.snapshot.extension import EQUALITY_PATCH

    return EQUALITY_PATCH.during_body(item.nodeid)


# The outermost wrapper sees each phase's outcome as xfail markers and other plugins left it.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if pending := item.stash.get(_PENDING, None):
        pending.observe(report, call)
        if call.when == "teardown":
            del item.stash[_PENDING]
            if _SEEDED in item.stash:
                item.stash[_SEEDED].close()
                del item.stash[_SEEDED], item.session.stash[_IS_SEEDING]
            if errors := pending.close():
                report.outcome, report.longrepr = "failed", "SnapshotError: " + "\n".join(errors)
            run_end.attach_checks(report, pending)
    return report
