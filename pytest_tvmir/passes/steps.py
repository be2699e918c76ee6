"""Apply a test's passes step by step, and keep the module that each step has made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import tvm

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.failure import Failed, Failure, Stage, Step
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import passes, releases, traces
from pytest_tvmir.ir.passes import Application, PassStep, Recorder
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import schedules
from pytest_tvmir.ir.traces import Scheduling
from pytest_tvmir.printer import NormalForm, normal_form
from pytest_tvmir.process.fork import CAN_FORK


@dataclass(frozen=True)
class Applied:
    """One item of the user's list, or one member of a Sequential in it, with its result."""

    step: PassStep
    before: Any
    after: Any
    recorder: Recorder = field(default_factory=Recorder)
    result: Scheduling | None = None
    """It is set if the step gave a Schedule, and not a module."""

    @property
    def applications(self) -> list[Application]:
        """Return what a script must apply: the passes that ran, or else the schedules."""
        return self.recorder.applications or [
            Application(self.step.name, scheduling, self.before, self.after)
            for scheduling in self.recorder.schedules
        ]

    @property
    def is_the_tests_own(self) -> bool:
        return not isinstance(self.step.apply, tvm.transform.Pass)

    @property
    def label(self) -> str:
        return self.step.title + self.step.place


class History:
    """The steps of one check, and what each has made of the module."""

    def __init__(self, case: Case, supervisor: Supervisor) -> None:
        self._case = case
        self._supervisor = supervisor
        # An audit has watched the test apply one step itself.
        self._watched = case.passes if isinstance(case.passes, Applied) else None
        self._steps = [self._watched.step] if self._watched else passes.numbered_steps(case.passes)
        if not self._steps:
            raise UsageError("check_pass needs at least one pass")
        self.changes: list[Applied] = []
        """The steps that changed the module."""
        self.under_test: set[str] = set()
        """The names of the passes that ran in those steps."""
        self.latest_recorder = Recorder()
        self.is_whole_pipeline = False
        self.before: Program
        self.after: Any
        self.printed_before: NormalForm
        self.printed_after: NormalForm

    def apply_to(self, before: Program) -> str:
        """Apply all steps, and give the lines that a snapshot shows above the module after."""
        self.before = before
        self.printed_before = normal_form(before.module)
        program, module, printed = before, before.module, self.printed_before
        notes = []
        ran: set[str] = set()
        has_changed: dict[str, bool] = {}
        for step in self._steps:
            if step.skipped:
                notes.append(f"skipped: {step.title} ({step.skipped})")
                continue
            applied = self._apply(step, program.module if step.needs_types else module)
            module = applied.after
            program = before.transformed(module)
            earlier_text = printed.text
            printed = normal_form(program.module)
            is_a_change = printed.text != earlier_text
            ran |= applied.recorder.names
            if not self._watched and (self.changes or not is_a_change):
                _require_its_own_input(applied)
            if is_a_change:
                self._require_no_damage(applied.label, program)
                self.changes.append(applied)
                self.under_test |= applied.recorder.names
            name = applied.step.group or applied.step.name
            has_changed[name] = has_changed.get(name, False) or is_a_change
        self.after = program.module
        self.printed_after = printed
        self.is_whole_pipeline = passes.is_a_whole_pipeline(ran)

        notes += [f"{name} changed nothing" for name, changed in has_changed.items() if not changed]
        head = "".join(map(_comment, notes))
        names = ", ".join(has_changed) or "no pass"
        if printed.text == self.printed_before.text:
            return head + _comment(f"before and after {names}")
        return f"{head}# before\n{self.printed_before.text}\n{_comment(f'after {names}')}"

    @property
    def is_lowering_tir(self) -> bool:
        """Say whether only TVM's TIR passes changed it, whose results its verifier may reject."""
        names = map(releases.tir_name, self.under_test)
        return bool(self.under_test) and all(name.startswith("tir.") for name in names)

    @property
    def stops_in_the_middle_of_lowering(self) -> bool:
        """Say whether a build, which lowers from the start, need not accept the module."""
        return self.is_lowering_tir and not self.is_whole_pipeline

    @property
    def has_a_schedule(self) -> bool:
        return any(applied.result for applied in self.changes)

    def function_after(self, before: Program) -> Program:
        """Return the same function after the passes, to be called with the same inputs."""
        after = before.transformed(self.after)
        after.is_lowered = self.is_whole_pipeline
        gpus = (schedules.other_gpu(applied.recorder.target) for applied in self.changes)
        after.other_gpu = next((kind for kind in gpus if kind), None)
        return after

    def has_changed(self, name: str) -> bool:
        """Say whether a function is new, or differs in its own text or in one that it calls."""
        before, after = self.printed_before.functions, self.printed_after
        return any(before.get(n) != after.functions[n] for n in after.reached_from(name))

    def _apply(self, step: passes.PassStep, module: Any) -> Applied:
        if self._watched:
            return self._watched
        self.latest_recorder = Recorder()
        is_bare = releases.kind_of(self._case.model) == "PrimFunc"
        return _apply_step(step, module, self.latest_recorder, self._supervisor, is_bare)

    def _require_no_damage(self, label: str, program: Program) -> None:
        function = self._case.function
        if function in self.printed_before.functions and not program.has_entry():
            cause = f"{label} removed the function {function}"
        # Relay's passes write types into their input, which does no harm.
        elif (
            program.function_kind != "relay.Function"
            and normal_form(self.before.module).text != self.printed_before.text
        ):
            cause = f"{label} wrote to a constant of the module that it was given"
        else:
            return
        raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))


def _require_its_own_input(applied: Applied) -> None:
    """Refuse a Schedule that would be compared with itself, or would undo the steps before it."""
    if applied.result and not applied.result.is_from_its_start():
        raise UsageError(
            f"{applied.label} was not made of the module that it is applied to. Give check_pass "
            "the module from before the schedule. In a list, use a Trace or a function"
        )


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}\n"


def _apply_step(
    step: PassStep, module: Any, recorder: Recorder, supervisor: Supervisor, is_bare: bool
) -> Applied:
    """Run a step in this process, so that a test sees what its own callables record."""
    label = step.title + step.place
    crashes: list[Failed] = []
    under_way = supervisor.checkpoint(list[str]())

    def beforehand(the_pass: Any, module: Any) -> None:
        try:
            if supervisor.settings.isolate == "run":
                rehearse(the_pass, module, supervisor, under_way.set)
        except Failed as failed:
            crashes.append(failed)
            raise

    if step.is_a_dlight_rule and not (recorder.target or schedules.names_its_targets(module)):
        raise UsageError(
            f"the dlight rule {step.name} needs a target. Call check_pass inside a block such as "
            '`with tvm.target.Target("nvidia/nvidia-a100"):`'
        )
    recorder.beforehand = beforehand
    try:
        with (
            supervisor.doing(Step(Stage.PASS, label)),
            passes.intercepting(recorder),
            traces.watching(recorder.schedules.append),
        ):
            result = _as_main(step, module, recorder) if is_bare else step.apply(module.clone())
        if crashes:  # The test's callable has swallowed the error.
            raise crashes[0]
    except Failed as failed:
        if supervisor.settings.isolate == "all" and recorder.applications:
            with suppress(Failed):
                last = recorder.applications[-1]
                rehearse(last.apply, last.before, supervisor, under_way.set)
        recorder.failed_in = under_way.value
        name = inner_label(step, recorder.failed_in)
        is_in_a_pass = recorder.applications and recorder.applications[-1].after is None
        caveat = None if is_in_a_pass else "No pass was running, so the test may be at fault."
        raise Failed(replace(failed.failure, step_name=name, caveat=caveat)) from None
    if isinstance(result, traces.Schedule):
        watched = (each for each in recorder.schedules if each.schedule.same_as(result))
        scheduling = next(watched, None) or traces.scheduling_of(result, module)
        return scheduled(step, module, scheduling, recorder)
    if not isinstance(result, tvm.IRModule):
        raise UsageError(
            f"{label} returned a {type(result).__name__}, not an IRModule or a Schedule"
        )
    return Applied(step, module, result, recorder)


def scheduled(step: PassStep, module: Any, scheduling: Scheduling, recorder: Recorder) -> Applied:
    """Record a step that has given a Schedule."""
    recorder.schedules = [scheduling]
    recorder.names = recorder.names | scheduling.kinds()
    if step.name == "<lambda>":
        step = replace(step, name=passes.SCHEDULE)
    after = scheduling.put_into(module, scheduling.schedule.mod)
    return Applied(step, module, after, recorder, scheduling)


def rehearse(
    the_pass: Any,
    module: Any,
    supervisor: Supervisor,
    on_move: Callable[[list[str]], None] = lambda under_way: None,
) -> None:
    """Run a pass in a fork first, to see whether it crashes. Its result cannot be sent back."""

    def work() -> None:
        with Attempt(), passes.following(on_move):
            the_pass(module.clone())

    if supervisor.settings.isolate != "none" and CAN_FORK:
        supervisor.run_search(work)


def inner_label(step: PassStep, path: Sequence[str]) -> str:
    """Name a pass inside a step. `path` has the passes under way, the outermost first."""
    names = [name for name in dict.fromkeys([*reversed(path), step.name, step.group]) if name]
    without_wrappers = [name for name in names if not passes.is_wrapper(name)]
    return " in ".join(without_wrappers or names) + step.place


def _as_main(step: PassStep, module: Any, recorder: Recorder) -> Any:
    """Apply a step to a bare PrimFunc under the name main, as a Schedule expects it."""
    (name, function), *others = releases.functions_of(module).items()
    if others or name == "main" or isinstance(step.apply, tvm.transform.Pass):
        return step.apply(module.clone())
    with Attempt() as attempt:
        result = step.apply(tvm.IRModule({"main": function}))
    if isinstance(attempt.error, Failed):
        raise attempt.error
    if attempt.error:  # The callable may have looked the function up by its own name.
        applied_at_first = _primitives_applied(recorder)
        recorder.schedules.clear()
        with Attempt() as again:
            return step.apply(module.clone())
        assert again.error is not None
        # The attempt that got further has the more telling error.
        raise attempt.error if applied_at_first > _primitives_applied(recorder) else again.error
    # The snapshot keeps the function's own name.
    if isinstance(result, tvm.IRModule) and list(releases.functions_of(result)) == ["main"]:
        return tvm.IRModule(
            {name: result["main"]}, attrs=result.attrs, global_infos=result.global_infos
        )
    return result


def _primitives_applied(recorder: Recorder) -> int:
    return sum(len(each.schedule.trace.insts) for each in recorder.schedules)
