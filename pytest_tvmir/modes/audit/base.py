"""What both audits do with a call that they have seen: judge it, and fail its test at the end."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator
from dataclasses import replace

import pytest

from pytest_tvmir.check import evaluate
from pytest_tvmir.core.decision import AUDIT, State, Verdict, decide
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import CheckError, Limit, Unavailable
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.reporting.verdicts import why_not_judged, with_failures, with_findings
from pytest_tvmir.session.attachments import with_saved_files
from pytest_tvmir.session.lifecycle import pending_test
from pytest_tvmir.session.pending import PendingCheck, PendingTest

__tracebackhide__ = True


class Audit:
    noun: str
    """What messages call one of the calls."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._item: pytest.Item | None = None
        self._verdicts: list[Verdict] = []
        self._broken: list[CheckError] = []
        self._calls = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._verdicts, self._broken, self._calls = item, [], [], 0
        self._begin(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
            self._end()
        finally:
            self._item = None
        if self._broken:
            raise self._broken[0]
        if failures := [f for v in self._verdicts if v.objection for f in v.failures]:
            raise failures[0].kind(message(failures))
        if bugs := [bug for verdict in self._verdicts for bug in verdict.bugs]:
            pytest.xfail(f"known bug: {bugs[0].description}")

    def _begin(self, item: pytest.Item) -> None:
        """Before a test's fixtures."""

    def _end(self) -> None:
        """After a body that raised nothing."""

    def _next_call(self) -> PendingTest | None:
        """None where the call is not a test's own."""
        if self._item is None or evaluate.is_under_way():
            return None
        self._calls += 1
        return pending_test(self._item, seeds=False)

    def _judge(
        self, test: PendingTest, find: Callable[[], Outcome], dialect: str | None = None
    ) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                outcome = find()
        except Exception as error:  # The audit must never be what breaks a test.
            reason = str(error).partition("\n")[0] or type(error).__name__
            is_limit = dialect and isinstance(error, Unavailable)  # Those are counted by reason.
            self._leave(test, Limit.NO_TARGET.value if is_limit else reason, dialect)
            return
        verdict = decide(outcome, Stored(), test.bugs, AUDIT)
        if verdict.state in (State.NOT_JUDGED, State.NO_DEVICE):
            is_limit = dialect and verdict.state is State.NO_DEVICE
            self._leave(
                test,
                Limit.NO_TARGET.value if is_limit else why_not_judged(verdict, outcome),
                dialect,
            )
            return
        stem = test.identity.path(f"{self.noun}{self._calls}").stem
        saved = with_saved_files(verdict.failures, test, stem)
        failures = tuple(replace(f, audited_call=f"{self.noun} {self._calls}") for f in saved)
        self._verdicts.append(replace(verdict, failures=failures))
        record = with_findings(_record(test, verdict.state, dialect), outcome)
        test.checks.append(PendingCheck(with_failures(record, failures) if failures else record))

    def _leave(self, test: PendingTest, reason: str, dialect: str | None = None) -> None:
        self._note(test, State.NOT_JUDGED, reason, dialect)

    def _note(self, test: PendingTest, state: State, reason: str, dialect: str | None) -> None:
        test.checks.append(PendingCheck(_record(test, state, dialect).but(reason=reason)))


def _record(test: PendingTest, state: State, dialect: str | None) -> CheckRecord:
    return CheckRecord(test.item.nodeid, "", state.value, is_audit=True, dialect=dialect)
