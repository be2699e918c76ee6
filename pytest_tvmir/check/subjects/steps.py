"""Apply one step of a test's passes, and keep what it made of the module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import tvm

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.failure import Failed, Stage, Step
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.ir import passes, traces
from pytest_tvmir.ir.passes import Application, PassStep, Recorder
from pytest_tvmir.ir.targets import schedules
from pytest_tvmir.ir.traces import Scheduling
from pytest_tvmir.isolation.forking import CAN_FORK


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
        """Give what a script must apply: the passes that ran, or else the schedules."""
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


def apply(
    step: PassStep, module: Any, recorder: Recorder, supervisor: Supervisor, is_bare: bool
) -> Applied:
    """Run a step in this process, so that a test sees what its own callables record."""
    label, crashes = step.title + step.place, list[Failed]()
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
    recorder.schedules, recorder.names = [scheduling], recorder.names | scheduling.kinds()
    step = replace(step, name=passes.SCHEDULE) if step.name == "<lambda>" else step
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
    return (
        " in ".join([name for name in names if not passes.is_wrapper(name)] or names) + step.place
    )


def _as_main(step: PassStep, module: Any, recorder: Recorder) -> Any:
    """A Schedule calls a bare PrimFunc main. The snapshot keeps the function's own name."""
    (var, function), *others = module.functions.items()
    name = str(var.name_hint)
    if others or name == "main" or isinstance(step.apply, tvm.transform.Pass):
        return step.apply(module.clone())
    with Attempt() as attempt:
        result = step.apply(tvm.IRModule({"main": function}))
    if isinstance(attempt.error, Failed):
        raise attempt.error
    if attempt.error:  # The callable may have looked the function up by its own name.
        first, recorder.schedules[:] = _primitives_applied(recorder), []
        with Attempt() as again:
            return step.apply(module.clone())
        assert again.error is not None
        raise attempt.error if first > _primitives_applied(recorder) else again.error
    if isinstance(result, tvm.IRModule) and [str(v.name_hint) for v in result.functions] == [
        "main"
    ]:
        return tvm.IRModule(
            {name: result["main"]}, attrs=result.attrs, global_infos=result.global_infos
        )
    return result


def _primitives_applied(recorder: Recorder) -> int:
    return sum(len(each.schedule.trace.insts) for each in recorder.schedules)
