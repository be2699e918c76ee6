"""Say whose fault a failure of `check_pass` is: a step's, the build's or the input's."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.diagnose.module_script import ModuleScript
from pytest_tvmir.check.diagnose.search import Diagnosis
from pytest_tvmir.check.diagnose.stepping import BuildSearch, Referee, first_wrong
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judge.oracle import Counterexample
from pytest_tvmir.check.running.execution import require_well_formed
from pytest_tvmir.core.errors import BuildError, ConversionError, SourceError
from pytest_tvmir.core.failure import (
    BadKernel,
    Blame,
    CannotJudge,
    Culprit,
    Failed,
    Failure,
    Reason,
    Stage,
)
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.passes.pairing import allowing_for_dropped_inputs
from pytest_tvmir.passes.steps import Applied, History, inner_label

IsRight = Callable[[Any], bool | None]
"""Judges a module. It gives None if it cannot tell."""

_LARGE = 2**24  # In multiplications. With 16-bit floats, a run of that many can take seconds.
_UNSOUND = "The schedule itself may be at fault: TVM does not refuse every unsound one."
_UNFINISHED = "The schedule may be unfinished, or for another device."
_UNTRACED = "The schedule's trace does not give its result on this module. Was it made of another?"
_NO_CHANGE = "The passes changed nothing, so the fault lies in the build or the reference."
_FAILS_BEFORE = "The module before the passes fails in the same way."
_MISSING_STEP = (
    "The passes are a whole pipeline, so their result was not lowered again. If it is, it is "
    "right: a step is missing, or comes too early."
)
_NOT_INTERPRETED = "The module after could not be interpreted, so its build may be at fault."


class PassDiagnosis(Diagnosis):
    """A diagnosis that looks among the test's passes too, and writes a repro that applies them."""

    def __init__(self, harness: Harness, history: History) -> None:
        super().__init__(harness)
        self._history = history

    def _blamed_before_any_run(self, found: Counterexample) -> Counterexample:
        return self._blamed_after_the_runs(found)

    def _blamed_after_the_runs(self, found: Counterexample) -> Counterexample:
        return replace(found, failure=_with_culprit(self._harness, self._history, found))

    def _module_script(self, found: Counterexample) -> ModuleScript | None:
        history, called = self._history, self._subject.frontend.program
        if found.failure.stage is Stage.PASS:
            return _script_of_a_failed_pass(history, called or history.before)
        script = super()._module_script(found)
        if script is None:
            return None
        before = history.before
        if called:
            before = self._harness.oracle.observed(called.transformed(before.module))
        applications = []
        for step in history.changes:
            applications += step.applications
        return replace(script, before=before, applications=applications)


def _with_culprit(harness: Harness, history: History, found: Counterexample) -> Failure:
    """Return the failure with its culprit, or another in its place if TVM may be right."""
    failure, subject = found.failure, harness.subject
    called = subject.frontend.program
    fault = _fault_of_the_input(history) if failure.kind is ConversionError else None
    if fault:
        return fault
    if failure.stage is Stage.PASS:
        return replace(failure, culprit=Culprit(Blame.PASS, failure.step_name))
    if called and _is_only_slow(harness, found):
        return CannotJudge(Reason.TOO_LARGE, because=failure).failure
    if called is None or failure.is_blamed_on(Blame.DRIFT) or harness.supervisor.is_overdue:
        return failure
    if history.has_a_schedule and failure.stage in (Stage.BUILD, Stage.LOAD):
        failure = replace(failure, caveat=_UNFINISHED)
    if failure.kind is ConversionError:
        return _StepSearch(harness, history, called, failure).of_ill_formed_ir()
    if not failure.finding:
        if excuse := _excuse(harness, history, found):
            return excuse
        are_made = harness.inputs.are_made
        failure = allowing_for_dropped_inputs(failure, called, subject.program, are_made)
    if failure.kind is SourceError:
        return failure
    return _StepSearch(harness, history, called, failure).of_a_wrong_result(found)


def _script_of_a_failed_pass(history: History, called: Program) -> ModuleScript:
    recorder = history.latest_recorder
    if not recorder.applications:
        return ModuleScript(called)
    failed = recorder.applications[-1]
    if recorder.failed_in and passes.is_wrapper(failed.name):
        failed = passes.member(failed, recorder.failed_in[0])
    return ModuleScript(called, before=called.transformed(failed.before), applications=[failed])


def _is_only_slow(harness: Harness, found: Counterexample) -> bool:
    """Say whether a module has run out of time because it is large. A small one hangs."""
    if not (found.failure.is_a_timeout and found.failure.target):
        return False
    arguments = harness.subject.frontend.arguments(found.sample)
    return harness.dictionary.work(arguments) > _LARGE


def _fault_of_the_input(history: History) -> Failure | None:
    """Check the module before. Some passes mend ill-formed IR, so this waits for a failure."""
    with Attempt() as check:
        history.before.check()
    if check.error is None:
        return None
    return CannotJudge(
        Reason.ILL_FORMED,
        f"the module before the passes is ill formed: {Raised.of(check.error)}",
        "That is the input's fault, whatever the passes did.",
    ).failure


def _excuse(harness: Harness, history: History, found: Counterexample) -> Failure | None:
    """Excuse a module that need not build or run, or that was meant to change."""
    failure = found.failure
    # A test that an audit watches may also leave a module that builds, and cannot run here.
    cannot_run = failure.stage is Stage.LOAD or isinstance(failure.cause, BadKernel)
    is_unusable = failure.kind is BuildError or (cannot_run and harness.subject.case.is_automatic)
    if is_unusable and history.stops_in_the_middle_of_lowering:
        return CannotJudge(
            Reason.OUT_OF_ORDER,
            f"the module after fails. TVM runs {', '.join(sorted(history.under_test))} in the "
            "middle of its lowering, so that need not be a fault",
            'Apply the passes that come before, too, or pass unverified="reason".',
            because=failure,
        ).failure
    # A test of one primitive has no need to leave a schedule that builds.
    is_in_the_build = failure.stage in (Stage.BUILD, Stage.LOAD)
    if is_in_the_build and history.has_a_schedule and harness.subject.case.is_automatic:
        return CannotJudge(Reason.UNFINISHED, because=failure).failure
    return harness.oracle.excuse(failure, found.sample) if failure.target else None


class _StepSearch:
    """The search, among the modules that the steps have left, for the first that is wrong."""

    def __init__(
        self, harness: Harness, history: History, called: Program, failure: Failure
    ) -> None:
        self._harness = harness
        self._supervisor = harness.supervisor
        self._history = history
        self._called = called
        self._failure = failure

    def of_ill_formed_ir(self) -> Failure:
        def is_well_formed(module: Any) -> bool:
            try:
                require_well_formed(self._called.transformed(module), self._supervisor)
            except Failed:
                return False
            return True

        return self._among_the_steps(is_well_formed)

    def of_a_wrong_result(self, found: Counterexample) -> Failure:
        """Blame a step if the interpreter finds the module after wrong, and else try its build."""
        harness, history, failure = self._harness, self._history, self._failure
        referee = Referee(harness, found)

        def interpreted(program: Program) -> bool | None:
            return referee.interpreted(program, without=history.under_test)

        def built(program: Program) -> bool | None:
            # The build of an earlier state must not apply a pass that is under test.
            is_earlier = failure.stage is not Stage.BUILD and program.module is not history.after
            with passes.context_without(history.under_test if is_earlier else ()):
                return referee.built(program)

        def either(program: Program) -> bool | None:
            verdict = interpreted(program)
            if verdict is None and not failure.is_interpreted:
                return built(program)
            return verdict

        is_right = False if failure.finding else referee.interpreted(harness.subject.program)
        if is_right is False:
            if not failure.finding and self._has_a_wrong_legalizer(found, referee):
                return self._in_the_build(Culprit(Blame.BUILD, "LegalizeOps"), referee)
            return self._among_the_steps(self._of_modules(either))
        if history.is_whole_pipeline and self._of_modules(built)(history.after):
            return replace(failure, culprit=Culprit(Blame.NO_STEP, remark=_MISSING_STEP))
        culprit = BuildSearch(harness, found, referee).culprit(harness.subject.program, is_right)
        if culprit and culprit.blame is Blame.FALSE_HINT:
            self._failure = replace(failure, advice=f"The module {culprit.detail}.")
            hints = self._of_modules(lambda program: referee.keeps_to_its_hints(program, None))
            return self._among_the_steps(hints)
        if culprit:
            return self._in_the_build(culprit, referee)
        if failure.right_on or (is_right and failure.mismatch):
            return failure
        if is_right is None and failure.stage is not Stage.BUILD:
            self._failure = replace(failure, caveat=failure.caveat or _NOT_INTERPRETED)
        return self._among_the_steps(self._of_modules(built))

    def _has_a_wrong_legalizer(self, found: Counterexample, referee: Referee) -> bool:
        program = self._harness.subject.program
        if program.function_kind != "Function":
            return False
        return bool(BuildSearch(self._harness, found, referee).is_right_before_it(program))

    def _in_the_build(self, culprit: Culprit, referee: Referee) -> Failure:
        was_right = self._of_modules(referee.built)
        is_wrong_anyway = (
            not self._history.changes or was_right(self._history.before.module) is False
        )
        return replace(
            self._failure, culprit=replace(culprit, is_without_the_passes=is_wrong_anyway)
        )

    def _of_modules(self, is_right: Callable[[Program], bool | None]) -> IsRight:
        """Turn a test of the called function into a test of a whole module."""

        def judge(module: Any) -> bool | None:
            program = self._called.transformed(module)
            if not program.has_entry():
                return None
            try:
                program.calling()
            except CannotJudge:
                return None
            return is_right(program)

        return judge

    def _among_the_steps(self, is_right: IsRight) -> Failure:
        """Bisect the steps, and then look inside the wrong one."""
        history, failure = self._history, self._failure
        if not history.changes:
            return replace(failure, culprit=Culprit(Blame.NO_STEP, remark=_NO_CHANGE))
        is_meant_to_differ = history.under_test & passes.MEANT_TO_DIFFER and not failure.finding
        if not is_meant_to_differ and is_right(history.before.module) is False:
            if failure.is_interpreted and not failure.finding and self._harness.oracle.is_a_module:
                # The reference was built without the passes, and that has made it wrong.
                return CannotJudge(Reason.NEEDS_THE_PASSES, because=failure).failure
            return replace(failure, culprit=Culprit(Blame.NO_STEP, remark=_FAILS_BEFORE))
        modules = [history.before.module, *(applied.after for applied in history.changes)]
        *others, applied = (history.changes[place - 1] for place in first_wrong(modules, is_right))
        culprit = Culprit(Blame.PASS, applied.label, or_one_of=tuple(a.label for a in others))
        failure = replace(failure, culprit=culprit)
        if applied.recorder.schedules and applied.is_the_tests_own:
            failure = replace(failure, caveat=failure.caveat or _UNSOUND)
        if self._harness.subject.case.is_expected(failure):
            return failure
        with suppress(Failed, SourceError):
            return self._supervisor.run_search(lambda: _within(applied, failure, is_right))
        return failure


def _within(applied: Applied, failure: Failure, is_right: IsRight) -> Failure:
    """Name the pass or the primitive inside a step that is a pipeline, a schedule or a callable."""
    assert failure.culprit is not None
    name = applied.label
    if applied.recorder.names - {applied.step.name} and not applied.step.is_a_dlight_rule:
        name = inner_label(applied.step, _wrong_inner_pass(applied, is_right))
    if applied.result and not applied.result.is_from_its_start():
        return replace(failure, caveat=_UNTRACED)
    if primitive := _wrong_primitive(applied, is_right):
        title = name.removesuffix(applied.step.place)
        name = primitive if title in passes.UNNAMED_STEPS else f"{title}, at {primitive}"
        name += applied.step.place
    return replace(failure, culprit=replace(failure.culprit, name=name))


def _wrong_inner_pass(applied: Applied, is_right: IsRight) -> list[str]:
    """Return the path of a pass inside a step. It is empty for the work of a callable itself."""
    states: list[tuple[list[str], Any]] = [([], applied.before)]
    for application in applied.recorder.applications:
        with Attempt(), passes.following() as inner:
            application.apply(application.before.clone())
        states += [([], application.before), *inner]
    if len(states) == 1:
        return []
    states.append(([], applied.after))
    suspects = first_wrong(states, lambda state: is_right(state[1]))
    return states[suspects[0]][0] if len(suspects) == 1 else []


def _wrong_primitive(applied: Applied, is_right: IsRight) -> str | None:
    """Describe the primitive of a schedule after which the module is first wrong."""
    inputs = [applied.before, *(each.before for each in applied.recorder.applications)]
    for scheduling in applied.recorder.schedules:
        primitives = scheduling.primitives()
        whole = next(filter(scheduling.is_of_a_function_in, inputs), applied.before)
        states = [scheduling.start, *(primitive.after for primitive in primitives)]
        modules = [scheduling.put_into(whole, state) for state in states]
        if not primitives or is_right(modules[-1]) is not False or not is_right(modules[0]):
            continue
        suspects = first_wrong(modules, is_right)
        text = primitives[suspects[-1] - 1].text
        if len(suspects) > 1:
            return f"{text} or one of the {len(suspects) - 1} before it, whose results cannot run"
        return text
    return None
