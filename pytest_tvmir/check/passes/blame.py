"""Say whose fault a failure of `check_pass` is: a pass's, the build's, or the input's."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.diagnosis.build_passes import follow_the_build
from pytest_tvmir.check.diagnosis.tvmscript import Subject, with_script
from pytest_tvmir.check.diagnosis.wrong_build import failing_build_pass, wrong_build_pass
from pytest_tvmir.check.execution import require_well_formed
from pytest_tvmir.check.passes.frontend import Passes
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.passes.pairing import doubt_of_the_inputs
from pytest_tvmir.check.passes.stages import Applied, inner_label
from pytest_tvmir.check.runs import Runs
from pytest_tvmir.core.errors import (
    BuildError,
    CheckError,
    ConversionError,
    Limit,
    OutOfReach,
    SourceError,
)
from pytest_tvmir.core.failure import Blame, Culprit, Death, Failed, Failure, Stage, failure_of
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.reporting.failure import lines_of

_MEANT_TO_DIFFER = {"FirstOrderGradient", "LazySetOutput", "TransformLayout", "UnsafeSetDType"}


def with_blame(outcome: Outcome, frontend: Passes, runs: Runs) -> Outcome:
    if not outcome.failures:
        return outcome
    first, *others = outcome.failures
    called = runs.reference.frontend.program
    if first.kind is ConversionError and (fault := _fault_of_the_input(frontend)):
        first = fault
    elif limit := _limit(first, frontend, runs):
        first = failure_of(limit)
    elif first.is_blamed_on(Blame.DRIFT):
        return outcome
    elif first.stage is Stage.PASS:
        first = replace(first, culprit=Culprit(Blame.PASS, first.subject))
    elif called and first.kind is not SourceError and not frontend.supervisor.is_overdue:
        if first.kind is not ConversionError:
            first = doubt_of_the_inputs(first, called, frontend.called_like(called), runs.reference)
        if first.kind is not SourceError:
            search = _Search(frontend, runs, called, first)
            first = replace(
                first, culprit=search.in_the_build() if outcome.matched else search.culprit()
            )
    if first.kind is not SourceError and not frontend.case.is_expected(first):
        first = with_script(_subject(first, frontend, runs), frontend.supervisor)
    return replace(outcome, failures=(first, *others))


def _limit(failure: Failure, frontend: Passes, runs: Runs) -> OutOfReach | None:
    reference = runs.reference
    if _may_be_out_of_order(failure, frontend, runs):
        return OutOfReach(
            Limit.OUT_OF_ORDER,
            f"the module after fails. TVM runs {', '.join(sorted(frontend.under_test))} "
            "in the middle of its lowering, so that need not be a fault\n"
            + "\n".join(lines_of(failure))
            + '\nApply the passes that come before, too, or pass unverified="reason".',
        )
    if not isinstance(reference, ModuleBefore) or failure.target is None:
        return None
    if names := _MEANT_TO_DIFFER & frontend.under_test:
        text = f"{min(names)} may be meant to change the result\nPass reference= for the new one."
        return OutOfReach(Limit.SIGNATURE, text)
    cause = failure.cause
    is_overdue = isinstance(cause, Death) and cause.exit_code is None
    if is_overdue and reference.seconds > (frontend.supervisor.settings.timeout or 0) / 10:
        text = "with the module before, which is slow too, it ran past the limit (--tvm-timeout)"
        return OutOfReach(Limit.TOO_LARGE, text)
    return reference.undefined(reference.samples[failure.sample])


def _may_be_out_of_order(failure: Failure, frontend: Passes, runs: Runs) -> bool:
    before = runs.reference.frontend.program
    if not (frontend.is_lowering_tir and before and failure.target) or frontend.is_whole_pipeline:
        return False
    if failure.kind is BuildError:
        return True
    # A lowering pass is right if it is so where the build has it.
    if not all("Lower" in name for name in frontend.under_test):
        return False
    used = follow_the_build(before, runs.target_like(failure, before), runs.supervisor)[0]
    is_a_step = frontend.under_test <= set(used) or runs.supervisor.is_overdue
    return is_a_step and runs.is_right(before, failure) is not False


def _subject(failure: Failure, frontend: Passes, runs: Runs) -> Subject:
    reference = runs.reference
    called = reference.frontend.program or frontend.given
    applications = [a for applied in frontend.changes for a in applied.recorder.applications]
    if failure.stage is Stage.PASS:
        failed, path = frontend.recorder.applications[-1:], frontend.recorder.failed_in
        if failed and path and passes.is_wrapper(failed[0].name):
            failed = [passes.member(failed[0], path[0])]  # It stops before the one that fails.
        before = called.transformed(failed[0].before) if failed else None
        return Subject(failure, called, before=before, applications=failed)
    subject = runs.subject(failure, frontend.called_like(called))
    left_out = frontend.under_test if isinstance(reference, ModuleBefore) else None
    before = reference.observed(called.transformed(frontend.given.module))
    return replace(subject, before=before, applications=applications, left_out=left_out)


def _fault_of_the_input(frontend: Passes) -> Failure | None:
    """Some passes exist to mend ill-formed IR, so the input is checked only after a failure."""
    try:
        with failing_as(SourceError, "the module before the passes is ill formed"):
            frontend.given.check()
    except SourceError as fault:
        text = f"{fault}\nThat is the input's fault, whatever the passes did."
        return failure_of(OutOfReach(Limit.ILL_FORMED, text))
    return None


class _Search:
    def __init__(self, frontend: Passes, runs: Runs, called: Program, failure: Failure) -> None:
        self._frontend, self._runs, self._called, self._failure = frontend, runs, called, failure
        self._supervisor = frontend.supervisor
        self._spared: list[str] = []
        """The passes of the build that have turned out to be wrong."""

    def in_the_build(self) -> Culprit | None:
        after = self._frontend.called_like(self._called)
        name = wrong_build_pass(self._runs, after, self._failure)
        return Culprit(Blame.BUILD, name) if name else None

    def culprit(self) -> Culprit:
        frontend, changes = self._frontend, self._frontend.changes
        if frontend.called_like(self._called).is_lowered and self._is_right(frontend.after):
            return Culprit(Blame.MISSING_STEP)
        has_own_reference = not isinstance(self._runs.reference, ModuleBefore)
        if has_own_reference and self._is_wrong(frontend.given.module):
            return self._with_a_wrong_start()
        for applied in changes:
            # The last is known to be wrong, unless the build has been mended since.
            if self._is_wrong(applied.after, is_known=applied is changes[-1] and not self._spared):
                stage = self._called.transformed(applied.after)
                in_the_build = failing_build_pass(self._runs, stage, self._failure)
                return in_the_build or Culprit(Blame.PASS, self._within(applied))
        if not changes and not has_own_reference:
            self._is_wrong(frontend.after, is_known=True)
        return Culprit(Blame.BUILD, self._spared[0]) if self._spared else Culprit(Blame.NO_PASS)

    def _with_a_wrong_start(self) -> Culprit:
        """The build of the module before runs some of the passes under test too."""
        frontend = self._frontend
        if not frontend.changes:
            return Culprit(Blame.NO_PASS)
        before = self._called.transformed(frontend.given.module)
        if self._runs.is_right(before, self._failure, frontend.under_test.__contains__) is False:
            return Culprit(Blame.MODULE_BEFORE)
        used = follow_the_build(before, LLVM, self._supervisor)[0]
        for applied in frontend.changes:
            if shared := [name for name in used if name in applied.recorder.names]:
                return Culprit(Blame.PASS, inner_label(applied.step, shared[:1]))
        return Culprit(Blame.MODULE_BEFORE)

    def _is_right(self, module: Any) -> bool | None:
        program, failure = self._called.transformed(module), self._failure
        try:
            if not self._frontend.is_lowering_tir:
                require_well_formed(program, self._supervisor)
            if failure.kind is ConversionError:
                return True
            if not program.has_entry():
                return None
            program.calling()
        except Failed:
            return False if failure.kind is ConversionError else None
        except OutOfReach:
            return None
        return self._runs.is_right(
            program, failure, self._spared.__contains__ if self._spared else None
        )

    def _is_wrong(self, module: Any, is_known: bool = False) -> bool:
        """Even once the build leaves out a pass of its own that is wrong."""
        if not is_known and self._is_right(module) is not False:
            return False
        if self._failure.kind is ConversionError:
            return True
        name = wrong_build_pass(
            self._runs, self._called.transformed(module), self._failure, self._spared
        )
        self._spared += [name] if name else []
        return name is None

    def _within(self, applied: Applied) -> str:
        """A step may be a pipeline, or a callable that applies several passes."""

        def search() -> None:
            current = applied.before
            for application in applied.recorder.applications:
                is_next = releases.structural_equal(application.before, current)
                if not (is_next or self._is_right(application.before)):
                    return  # The callable's own work may be what is wrong.
                with passes.following() as inner:
                    application.apply(application.before.clone())
                for path, module in inner:
                    if self._is_right(module) is False:
                        self._supervisor.keep(path)
                        return
                current = application.after

        self._supervisor.keep(None)
        names = applied.recorder.names
        if names - {applied.step.name}:
            with suppress(Failed, CheckError, RuntimeError):
                self._supervisor.aside(search)
        return inner_label(applied.step, self._supervisor.kept or ())
