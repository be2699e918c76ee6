"""What both audits do with a call that they have seen: judge it, and fail its test at the end."""

from __future__ import annotations

import warnings
from collections.abc import Generator
from dataclasses import replace

import pytest

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import PluginError, UsageError
from pytest_tvmir.core.failure import Failure, Reason
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Status, Wrong
from pytest_tvmir.core.tracebacks import as_plugin_error
from pytest_tvmir.evaluate import is_under_way
from pytest_tvmir.extras.callers import is_inside_raises
from pytest_tvmir.report.records import CheckRecord, State
from pytest_tvmir.report.words import message
from pytest_tvmir.snapshot.decision import AUDIT, Objection, Verdict, decide
from pytest_tvmir.snapshot.format import Entry, Stored
from pytest_tvmir.snapshot.lifecycle import pending_test
from pytest_tvmir.snapshot.messages import why_not_judged, with_failures, with_findings
from pytest_tvmir.snapshot.pending import Evaluate, PendingCheck, PendingTest, with_saved_files

__tracebackhide__ = True


class Audit:
    """A pytest plugin that watches one kind of call during the setup and the body of each test."""

    noun: str
    """What messages call one of the calls."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._item: pytest.Item | None = None
        self._calls = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item
        self._calls = 0
        self._before_fixtures(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
            self._after_the_body()
        finally:
            self._item = None

    def _before_fixtures(self, item: pytest.Item) -> None:
        pass

    def _after_the_body(self) -> None:
        pass

    def _next_call(self) -> PendingTest | None:
        """Give the test that is making a call, or None if the plugin itself is."""
        if self._item is None or is_under_way():
            return None
        self._calls += 1
        return pending_test(self._item, seeds=False)

    def _judge(
        self,
        test: PendingTest,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
        dialect: str | None = None,
    ) -> None:
        """Check a call. Raise nothing, which the test could catch, but fail it at its end."""

        def evaluate_quietly(case: Case, settings: Settings) -> Outcome:
            try:
                with as_plugin_error(), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    return evaluate(case, settings)
            except UsageError as error:  # The test was not written to be checked.
                return Outcome(Inconclusive(Reason.NO_RESULT, detail=str(error).partition("\n")[0]))

        record = self._record(test, dialect)
        try:
            if comparison := test.comparison:
                named = record.but(name=f"{self.noun}{self._calls}")
                comparison.of_a_call(test, named, case, settings, evaluate_quietly)
            else:
                self._conclude(test, record, evaluate_quietly(case, settings))
        except PluginError as bug:
            failed = record.but(
                verdict=State.FAILED.value, error=PluginError.__name__, message=str(bug)
            )
            verdict = Verdict(State.FAILED, Entry(), Objection.PLUGIN_BUG)
            test.checks.append(PendingCheck(failed, verdict, bug))

    def _conclude(self, test: PendingTest, record: CheckRecord, outcome: Outcome) -> None:
        verdict = decide(outcome, Stored(), test.bugs, AUDIT)
        check = PendingCheck(record.but(verdict=verdict.state.value), verdict)
        test.checks.append(check)
        if verdict.state is State.NOT_JUDGED:
            check.update(reason=_reason(outcome.status, record))
            return
        check.record = with_findings(check.record, outcome)
        if not (outcome.status.matched or verdict.failures):
            check.update(reason="it changed nothing")
        if verdict.failures:
            stem = test.identity.path(f"{self.noun}{self._calls}").stem
            saved = with_saved_files(verdict.failures, test, stem)
            failures = [replace(f, audited_call=f"{self.noun} {self._calls}") for f in saved]
            check.record = with_failures(check.record, failures)
            check.error = failures[0].kind(message(failures)) if verdict.objection else None

    def _note_an_error(
        self,
        test: PendingTest,
        case: Case,
        failure: Failure,
        detail: str,
        dialect: str | None = None,
    ) -> None:
        """Record a call that raised. Only a base can show whether a patch has caused that."""
        if test.comparison and not is_inside_raises():
            outcome = Outcome(Wrong((failure,)))
            self._judge(test, case, test.options.settings, lambda *_: outcome, dialect)
        else:
            self._leave(test, Reason.NO_RESULT, detail, dialect)

    def _leave(
        self,
        test: PendingTest,
        reason: Reason,
        detail: str | None = None,
        dialect: str | None = None,
    ) -> None:
        """Record a call as not judged."""
        outcome = Outcome(Inconclusive(reason, detail=detail))
        self._conclude(test, self._record(test, dialect), outcome)

    @staticmethod
    def _record(test: PendingTest, dialect: str | None) -> CheckRecord:
        return CheckRecord(test.item.nodeid, "", "", is_audit=True, dialect=dialect)


def _reason(status: Status, record: CheckRecord) -> str:
    """Say why a call was not judged. The summary counts all that no target can run as one."""
    has_no_target = status.reason in (Reason.NO_DEVICE, Reason.UNAVAILABLE)
    return Reason.NO_DEVICE.value if record.dialect and has_no_target else why_not_judged(status)
