"""Say whose fault a failure of `check_pass` is: a pass's, the build's, or the input's."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.diagnosis.module_script import ModuleScript
from pytest_tvmir.check.diagnosis.wrong_build import failing_build_pass, wrong_build_pass
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.running.build_passes import follow_the_build
from pytest_tvmir.check.running.execution import require_well_formed
from pytest_tvmir.check.subjects.history import History
from pytest_tvmir.check.subjects.pairing import allowing_for_dropped_inputs
from pytest_tvmir.check.subjects.steps import Applied, inner_label
from pytest_tvmir.core.errors import BuildError, ConversionError, SourceError
from pytest_tvmir.core.failure import Blame, CannotJudge, Culprit, Failed, Failure, Stage
from pytest_tvmir.core.foreign_errors import Attempt, Raised
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program


def blamed(harness: Harness, found: Counterexample) -> Failure:
    """Give the failure with its culprit, or another in its place if TVM may be right."""
    failure, subject, history = found.failure, harness.subject, harness.subject.history
    assert history is not None
    called = subject.frontend.program
    if failure.kind is ConversionError and (fault := _fault_of_the_input(history)):
        return fault
    if called and _may_be_out_of_order(harness, history, called, failure):
        return CannotJudge(
            Reason.OUT_OF_ORDER,
            f"the module after fails. TVM runs {', '.join(sorted(history.under_test))} in the "
            "middle of its lowering, so that need not be a fault",
            'Apply the passes that come before, too, or pass unverified="reason".',
            because=failure,
        ).failure
    # A test of one primitive has no need to leave a schedule that builds.
    is_a_schedule = any(applied.result for applied in history.changes)
    if is_a_schedule and failure.stage in (Stage.BUILD, Stage.LOAD):
        if subject.case.is_automatic:
            return CannotJudge(Reason.UNFINISHED, because=failure).failure
        failure = replace(failure, caveat="The schedule may be unfinished, or for another device.")
    # What a run shows of an overrun is a matter of chance, so no further run can place it.
    ran_on = failure.target if failure.stage in (Stage.RUN, Stage.COMPARE) else None
    if ran_on and (overrun := subject.overrun(harness.inputs, ran_on)):
        advice = f"Whatever the run shows, {overrun.cause}."
        return replace(failure, advice=advice, culprit=overrun.culprit, right_on=())
    if failure.target and (excuse := harness.oracle.excuse(failure, found.sample)):
        return excuse
    if failure.stage is Stage.PASS:
        return replace(failure, culprit=Culprit(Blame.PASS, failure.step_name))
    if called is None or failure.is_blamed_on(Blame.DRIFT) or harness.supervisor.is_overdue:
        return failure
    if failure.target:
        failure = allowing_for_dropped_inputs(
            failure, called, subject.program, harness.inputs.are_made
        )
    if failure.kind is SourceError:
        return failure
    if not failure.right_on:
        return replace(failure, culprit=_Search(harness, history, called, failure).culprit())
    # The module after is right on another target, so only the build can be at fault.
    name = wrong_build_pass(harness, subject.program, failure)
    return replace(failure, culprit=Culprit(Blame.BUILD, name) if name else None)


def script_of_a_failed_pass(history: History, called: Program) -> ModuleScript:
    failed, path = history.latest_recorder.applications[-1:], history.latest_recorder.failed_in
    if failed and path and passes.is_wrapper(failed[0].name):
        failed = [passes.member(failed[0], path[0])]
    before = called.transformed(failed[0].before) if failed else None
    return ModuleScript(called, before=before, applications=failed)


def _fault_of_the_input(history: History) -> Failure | None:
    """Some passes exist to mend ill-formed IR, so the input is checked only after a failure."""
    with Attempt() as check:
        history.before.check()
    if check.error is None:
        return None
    return CannotJudge(
        Reason.ILL_FORMED,
        f"the module before the passes is ill formed: {Raised.of(check.error)}",
        "That is the input's fault, whatever the passes did.",
    ).failure


def _may_be_out_of_order(
    harness: Harness, history: History, before: Program, failure: Failure
) -> bool:
    """Say whether TVM's own lowering passes fail only because others have not run before them."""
    if not (history.is_lowering_tir and failure.target) or history.is_whole_pipeline:
        return False
    if failure.kind is BuildError:
        return True
    if not all("Lower" in name for name in history.under_test):
        return False
    # Such a pass is right if the build, which runs it in its proper place, gives the right result.
    used = follow_the_build(before, harness.target_like(failure, before), harness.supervisor).names
    is_part_of_the_build = history.under_test <= set(used) or harness.supervisor.is_overdue
    return is_part_of_the_build and harness.is_right(before, failure) is not False


class _Search:
    """Runs the module as each step left it, to find the first that is wrong."""

    def __init__(
        self, harness: Harness, history: History, called: Program, failure: Failure
    ) -> None:
        self._harness, self._history, self._called = harness, history, called
        self._failure, self._supervisor = failure, harness.supervisor
        self._wrong_build_passes: list[str] = []

    def culprit(self) -> Culprit:
        history, changes = self._history, self._history.changes
        if history.is_whole_pipeline and self._is_right(history.after):
            return Culprit(Blame.MISSING_STEP)
        start_is_the_oracle = self._harness.oracle.is_compiled
        is_start_exempt = start_is_the_oracle or history.under_test & passes.MEANT_TO_DIFFER
        if not is_start_exempt and self._is_wrong(history.before.module):
            return self._with_a_wrong_start()
        for applied in changes:
            # The last is known to be wrong, unless the build has left a pass out since.
            is_known = applied is changes[-1] and not self._wrong_build_passes
            if self._is_wrong(applied.after, is_known):
                stage = self._called.transformed(applied.after)
                in_the_build = failing_build_pass(self._harness, stage, self._failure)
                return in_the_build or Culprit(Blame.PASS, self._wrong_pass_within(applied))
        if start_is_the_oracle and not changes:
            self._is_wrong(history.after, is_known=True)
        if self._wrong_build_passes:
            return Culprit(Blame.BUILD, self._wrong_build_passes[0])
        return Culprit(Blame.NO_PASS)

    def _with_a_wrong_start(self) -> Culprit:
        """The module before may be wrong only because its build runs a pass under test."""
        history = self._history
        if not history.changes:
            return Culprit(Blame.NO_PASS)
        before = self._called.transformed(history.before.module)
        if self._harness.is_right(before, self._failure, history.under_test.__contains__) is False:
            return Culprit(Blame.MODULE_BEFORE)
        used = follow_the_build(before, LLVM, self._supervisor).names
        for applied in history.changes:
            if shared := [name for name in used if name in applied.recorder.names]:
                return Culprit(Blame.PASS, inner_label(applied.step, shared[:1]))
        return Culprit(Blame.MODULE_BEFORE)

    def _is_right(self, module: Any) -> bool | None:
        """Give None if the module cannot tell, as when it fails in another way."""
        program, failure = self._called.transformed(module), self._failure
        try:
            if not self._history.is_lowering_tir:
                require_well_formed(program, self._supervisor)
            if failure.kind is ConversionError:
                return True
            if not program.has_entry():
                return None
            program.calling()
        except Failed:
            return False if failure.kind is ConversionError else None
        except CannotJudge:
            return None
        left_out = self._wrong_build_passes
        return self._harness.is_right(program, failure, left_out.__contains__ if left_out else None)

    def _is_wrong(self, module: Any, is_known: bool = False) -> bool:
        """A module is not wrong if leaving one pass out of its build makes it right."""
        if not is_known and self._is_right(module) is not False:
            return False
        if self._failure.kind is ConversionError:
            return True
        program = self._called.transformed(module)
        name = wrong_build_pass(self._harness, program, self._failure, self._wrong_build_passes)
        self._wrong_build_passes += [name] if name else []
        return name is None

    def _wrong_pass_within(self, applied: Applied) -> str:
        """A step may be a pipeline, or a callable that applies several passes."""

        def search() -> list[str]:
            current = applied.before
            for application in applied.recorder.applications:
                is_next = releases.structural_equal(application.before, current)
                if not (is_next or self._is_right(application.before)):
                    break  # The callable's own work may be what is wrong.
                with Attempt(), passes.following() as inner:
                    application.apply(application.before.clone())
                for path, module in inner:
                    if self._is_right(module) is False:
                        return path
                current = application.after
            return []

        path: list[str] = []
        is_one_rule = applied.step.is_a_dlight_rule
        if applied.recorder.names - {applied.step.name} and not is_one_rule:
            with suppress(Failed, SourceError):
                path = self._supervisor.run_search(search)
        return inner_label(applied.step, path)
