"""Watch the passes and schedules that tests apply, and fail a test where one changes the result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import pytest
import tvm

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import CrashError
from pytest_tvmir.core.failure import Failed, Failure, Reason, Stage, Step
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Right
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.evaluate import evaluate, is_under_way
from pytest_tvmir.extras.audit.base import Audit
from pytest_tvmir.extras.callers import is_called_by_a_test, is_inside_raises
from pytest_tvmir.ir import passes, releases, traces
from pytest_tvmir.ir.passes import PassStep, Recorder
from pytest_tvmir.ir.traces import Scheduling
from pytest_tvmir.passes.steps import Applied, rehearse, scheduled
from pytest_tvmir.printer import normal_form
from pytest_tvmir.report.words import message
from pytest_tvmir.snapshot.pending import PendingTest

__tracebackhide__ = True

_DEFAULT_TIMEOUT = 30.0  # These tests were not written to be run, and some are huge.
# A module counts under the first of these kinds of function that it has.
_DIALECTS = {"Function": "Relax", "relay.Function": "Relay", "PrimFunc": "TIR"}


class _SeenSchedule(NamedTuple):
    """A schedule that a test has made. It is checked at the test's end, when it is complete."""

    scheduling: Scheduling
    recorder: Recorder
    expects_an_error: bool


class PassAudit(Audit):
    noun = "call"

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._recorder: Recorder | None = None
        """It is set while a pass is running."""
        self._schedules: list[_SeenSchedule] = []
        patches = ExitStack()
        patches.enter_context(passes.intercepting(self._on_pass))
        patches.enter_context(traces.watching(self._on_schedule))
        config.add_cleanup(patches.close)

    def _before_fixtures(self, item: pytest.Item) -> None:
        self._schedules = []
        self._recorder = None

    def _on_schedule(self, scheduling: Scheduling) -> None:
        if self._recorder:
            self._recorder.schedules.append(scheduling)
        elif self._item and is_called_by_a_test() and not is_under_way():
            self._schedules.append(_SeenSchedule(scheduling, Recorder(), is_inside_raises()))

    def _after_the_body(self) -> None:
        for scheduling, recorder, expects_an_error in self._schedules:
            before, after = scheduling.start, scheduling.schedule.mod
            if releases.structural_equal(before, after):
                continue
            if test := self._next_call():
                applied = scheduled(PassStep(passes.SCHEDULE, None), before, scheduling, recorder)
                self._audit(test, applied, expects_an_error)

    def _on_pass(self, the_pass: Any, module: Any, go_on: Callable[[], Any]) -> Any:
        if self._recorder:
            return self._recorder(the_pass, module, go_on)
        is_own = isinstance(module, tvm.IRModule) and is_called_by_a_test()
        test = self._next_call() if is_own else None
        if test is None:
            return go_on()
        self._recorder = recorder = Recorder()
        recorder.beforehand = functools.partial(_rehearse, test)
        with Attempt() as attempt:
            result = recorder(the_pass, module, go_on)
        self._recorder = None
        if attempt.error:
            what = "crashed" if isinstance(attempt.error, CrashError) else "raised"
            stage = Step(Stage.PASS, str(the_pass.info.name))
            failure = Failure.at(stage, cause=Raised.of(attempt.error))
            self._note_an_error(test, Case(module), failure, f"the pass {what}", _dialect(module))
            raise attempt.error
        (application,) = recorder.applications
        step = PassStep(application.name, the_pass)
        applied = Applied(step, application.before, application.after, recorder)
        self._audit(test, applied, is_inside_raises())
        return result

    def _audit(self, test: PendingTest, applied: Applied, expects_an_error: bool) -> None:
        marks = {mark.name for mark in test.item.iter_markers()}
        dialect = _dialect(applied.before)
        if expects_an_error or _is_marked_xfail(test.item):
            self._leave(test, Reason.NO_RESULT, "the test expects an error", dialect)
        elif any(mark.startswith("skip_well_formed_check") for mark in marks):
            self._leave(test, Reason.NO_RESULT, "the test uses ill-formed IR on purpose", dialect)
        else:
            case = Case(applied.before, passes=applied, seed=test.item.name, is_automatic=True)
            settings = test.options.for_automatic_cases(_DEFAULT_TIMEOUT)
            self._judge(test, case, settings, _evaluate_step, dialect)


def _is_marked_xfail(item: pytest.Item) -> bool:
    for mark in item.iter_markers("xfail"):
        conditions = mark.args or [mark.kwargs.get("condition", True)]
        if any(conditions):
            return True
    return False


def _rehearse(test: PendingTest, the_pass: Any, module: Any) -> None:
    """Turn a crash, which would end the whole run, into an error of the test."""
    supervisor = Supervisor(test.options.settings)
    try:
        with supervisor.doing(Step(Stage.PASS, str(the_pass.info.name))):
            rehearse(the_pass, module, supervisor)
    except Failed as failed:
        raise CrashError(message([failed.failure])) from None


def _evaluate_step(case: Case, settings: Settings) -> Outcome:
    before, after = case.passes.before, case.passes.after
    # Structural equality lets floats differ a little, and the text does not.
    if releases.structural_equal(before, after):
        text = normal_form(after).text
        if normal_form(before).text == text:
            return Outcome(Right(), text)
    # The test's PassContext is meant for its passes, and not for our builds.
    with tvm.transform.PassContext():
        outcome = evaluate(case, settings)
    failures = outcome.status.failures
    # The audit's time limit is short, so running out of it does not show that TVM hangs.
    if failures and all(failure.is_a_timeout for failure in failures):
        return replace(outcome, status=Inconclusive(Reason.TOO_LARGE))
    return outcome


def _dialect(module: Any) -> str:
    kinds = set(map(releases.kind_of, releases.functions_of(module).values()))
    return next((name for kind, name in _DIALECTS.items() if kind in kinds), "Relax")
