"""Apply one step of a test's passes, and keep what it made of the module."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import tvm

from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import ConversionError
from pytest_tvmir.core.failure import Failed, Failure, Stage, Step
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import PassStep, Recorder
from pytest_tvmir.isolation.forking import CAN_FORK


@dataclass(frozen=True)
class Applied:
    """One item of the user's list, or one member of a Sequential in it."""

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
    """In this process, so that a test sees what its own callables and instruments record."""
    label, crashes = step.title + step.place, list[Failed]()

    def beforehand(the_pass: Any, module: Any) -> None:
        try:
            if supervisor.settings.isolate == "run":
                rehearse(the_pass, module, supervisor)
        except Failed as failed:
            crashes.append(failed)
            raise

    recorder.beforehand = beforehand
    supervisor.keep(None)
    try:
        with (
            supervisor.doing(Step(Stage.PASS, label), ConversionError),
            passes.intercepting(recorder),
        ):
            result = _as_main(step, module) if is_bare else step.apply(module.clone())
        if crashes:  # The callable has swallowed it.
            raise crashes[0]
    except Failed as failed:
        if supervisor.settings.isolate == "all" and recorder.applications:
            with suppress(Failed):
                last = recorder.applications[-1]
                rehearse(last.apply, last.before, supervisor)
        recorder.failed_in = supervisor.kept or []
        name = inner_label(step, recorder.failed_in)
        raise Failed(replace(failed.failure, subject=name)) from None
    if not isinstance(result, tvm.IRModule):
        cause = f"{label} returned a {type(result).__name__}, not an IRModule"
        raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
    return Applied(step, module, result, recorder)


def rehearse(the_pass: Any, module: Any, supervisor: Supervisor) -> None:
    """See in a child whether a pass crashes. No module can be sent back from there.

    Where it fails in any way, `supervisor.kept` has the passes that were under way.
    """

    def work() -> None:
        with suppress(Exception), passes.following(supervisor.keep):
            the_pass(module.clone())

    if supervisor.settings.isolate != "none" and CAN_FORK:
        supervisor.aside(work)


def inner_label(step: PassStep, path: Sequence[str]) -> str:
    """`path` has the passes under way, the outermost first."""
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
    try:
        result = step.apply(tvm.IRModule({"main": function}))
    except Failed:
        raise
    except Exception:  # It may have looked the function up by its own name.
        return step.apply(module.clone())
    if isinstance(result, tvm.IRModule) and [str(v.name_hint) for v in result.functions] == [
        "main"
    ]:
        return tvm.IRModule(
            {name: result["main"]}, attrs=result.attrs, global_infos=result.global_infos
        )
    return result
