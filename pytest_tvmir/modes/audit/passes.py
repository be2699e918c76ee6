"""Watch the passes and schedules that tests apply, and fail a test where one changes the result."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import pytest
import tvm

from pytest_tvmir.check.evaluate import evaluate, is_under_way
from pytest_tvmir.check.passes.stages import Applied, rehearse
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.decision import State
from pytest_tvmir.core.errors import ConversionError, CrashError
from pytest_tvmir.core.failure import Failed, Stage, Step
from pytest_tvmir.core.locations import is_ours
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.passes import PassStep, Recorder
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.modes.audit.base import Audit
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.session.pending import PendingTest

__tracebackhide__ = True

_DEFAULT_TIMEOUT = 30.0  # These tests were not written to be run, and some are huge.
_DIALECTS = {"Function": "Relax", "relay.Function": "Relay", "PrimFunc": "TIR"}


class PassAudit(Audit):
    noun = "call"

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._recorder: Recorder | None = None
        """While a pass is running."""
        self._schedules: list[tuple[Any, Any, bool]] = []
        create = releases.s_tir.Schedule.__init__

        @functools.wraps(create)
        def created(schedule: Any, *args: Any, **kwargs: Any) -> None:
            create(schedule, *args, **kwargs)
            if self._item and not self._recorder and _is_called_by_a_test() and not is_under_way():
                self._schedules.append((schedule, schedule.mod.clone(), self._expects_an_error))

        self._expects_an_error = False
        raises = type(pytest.raises(LookupError))

        def noting(method: Any, is_inside: bool) -> Any:
            def noted(*arguments: Any) -> Any:
                self._expects_an_error = is_inside
                return method(*arguments)

            return noted

        patches = ExitStack()
        for name, is_inside in (("__enter__", True), ("__exit__", False)):
            patches.enter_context(
                mock.patch.object(raises, name, noting(getattr(raises, name), is_inside))
            )
        patches.enter_context(passes.intercepting(self._on_pass))
        patches.enter_context(mock.patch.object(releases.s_tir.Schedule, "__init__", created))
        config.add_cleanup(patches.close)

    def _begin(self, item: pytest.Item) -> None:
        self._schedules = []

    def _end(self) -> None:
        for schedule, before, is_meant_to_fail in self._schedules:
            if not releases.structural_equal(before, schedule.mod) and (test := self._next_call()):
                step = PassStep("the schedule", None)
                recorder = Recorder()
                recorder.names = {
                    str(i.kind.name) for i in (schedule.trace.insts if schedule.trace else ())
                }
                self._audit(test, Applied(step, before, schedule.mod, recorder), is_meant_to_fail)

    def _on_pass(self, the_pass: Any, module: Any, go_on: Callable[[], Any]) -> Any:
        if self._recorder:
            return self._recorder(the_pass, module, go_on)
        is_own = isinstance(module, tvm.IRModule) and _is_called_by_a_test()
        if not is_own or (test := self._next_call()) is None:
            return go_on()
        self._recorder = recorder = Recorder()
        recorder.beforehand = functools.partial(_rehearse, test)
        try:
            result = recorder(the_pass, module, go_on)
        except Exception as error:
            self._leave(
                test,
                "the pass " + ("crashed" if isinstance(error, CrashError) else "raised"),
                _dialect(module),
            )
            raise
        finally:
            self._recorder = None
        (application,) = recorder.applications
        step = PassStep(application.name, the_pass)
        applied = Applied(step, application.before, application.after, recorder)
        self._audit(test, applied, self._expects_an_error)
        return result

    def _audit(self, test: PendingTest, applied: Applied, is_meant_to_fail: bool) -> None:
        marks = {mark.name for mark in test.item.iter_markers()}
        dialect = _dialect(applied.before)
        if is_meant_to_fail or "xfail" in marks:
            self._leave(test, "the test expects an error", dialect)
        elif any(mark.startswith("skip_well_formed_check") for mark in marks):
            self._leave(test, "the test uses ill-formed IR on purpose", dialect)
        elif releases.structural_equal(applied.before, applied.after) and _prints_alike(applied):
            self._note(test, State.PASSED, "it changed nothing", dialect)
        else:
            self._judge(test, lambda: _outcome(test, applied), dialect)


def _rehearse(test: PendingTest, the_pass: Any, module: Any) -> None:
    """The test would have ended the run."""
    supervisor = Supervisor(test.options.settings)
    try:
        with supervisor.doing(Step(Stage.PASS, str(the_pass.info.name)), ConversionError):
            rehearse(the_pass, module, supervisor)
    except Failed as failed:
        raise CrashError(message([failed.failure])) from None


def _prints_alike(applied: Applied) -> bool:
    """Structural equality lets floats differ a little."""
    try:
        return normal_form(applied.before).text == normal_form(applied.after).text
    except Exception:
        return False


def _outcome(test: PendingTest, applied: Applied) -> Outcome:
    case = Case(applied.before, passes=applied, seed=test.item.name, seeks_doubts=True)
    settings = test.options.for_generated_cases(_DEFAULT_TIMEOUT)
    with tvm.transform.PassContext():  # The test's own is for its passes, and not for our builds.
        return evaluate(case, settings)


def _dialect(module: Any) -> str:
    kinds = set(map(releases.kind_of, module.functions.values()))
    return next((name for kind, name in _DIALECTS.items() if kind in kinds), "Relax")


def _is_called_by_a_test() -> bool:
    """And not by TVM on the way to something else, as an importer or the parser does."""
    caller = next(f for f, _ in traceback.walk_stack(None) if not is_ours(f.f_code.co_filename))
    return str(caller.f_globals.get("__name__")).partition(".")[0] not in ("tvm", "tvm_ffi")
