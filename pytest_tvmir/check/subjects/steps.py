"""Apply one step of a test's passes, and keep what it made of the module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import tvm

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import ConversionError
from pytest_tvmir.core.failure import Failed, Failure, Stage, Step
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import PassStep, Recorder
from pytest_tvmir.isolation.forking import CAN_FORK


@dataclass(frozen=True)
class Applied:
    """One item of the user's list, or one member of a Sequential in it, with its result."""

    step: PassStep
    before: Any
    after: Any
    recorder: Recorder = field(default_factory=Recorder)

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

    recorder.beforehand = beforehand
    try:
        with supervisor.doing(Step(Stage.PASS, label)), passes.intercepting(recorder):
            result = _as_main(step, module) if is_bare else step.apply(module.clone())
        if crashes:  # The test's callable has swallowed the error.
            raise crashes[0]
    except Failed as failed:
        if supervisor.settings.isolate == "all" and recorder.applications:
            with suppress(Failed):
                last = recorder.applications[-1]
                rehearse(last.apply, last.before, supervisor, under_way.set)
        recorder.failed_in = under_way.value
        name = inner_label(step, recorder.failed_in)
        raise Failed(replace(failed.failure, step_name=name)) from None
    if not isinstance(result, tvm.IRModule):
        cause = f"{label} returned a {type(result).__name__}, not an IRModule"
        raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
    return Applied(step, module, result, recorder)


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


def _as_main(step: PassStep, module: Any) -> Any:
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
        return step.apply(module.clone())
    if isinstance(result, tvm.IRModule) and [str(v.name_hint) for v in result.functions] == [
        "main"
    ]:
        return tvm.IRModule(
            {name: result["main"]}, attrs=result.attrs, global_infos=result.global_infos
        )
    return result
