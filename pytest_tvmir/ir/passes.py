"""Apply passes one at a time, and build without them."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import tvm
from tvm.ir.transform import Pass, PassContext, Sequential

from pytest_tvmir.core.errors import UsageError

# Plumbing that every pipeline has, and that computes nothing.
_NEVER_UNDER_TEST = {"sequential", "InferType"}


@dataclass(frozen=True)
class PassStep:
    name: str
    apply: Callable[[Any], Any]
    skipped: str | None = None
    """Why the Sequential around it does not run it."""
    needs_types: bool = True
    """False inside a Sequential, which infers types only for passes that ask."""
    group: str | None = None
    """The name of the Sequential around it. Some of TVM's own passes are such."""


def steps_of(passes: Any) -> list[PassStep]:
    if isinstance(passes, list | tuple):
        return [step for item in passes for step in steps_of(item)]
    if isinstance(passes, Sequential):
        return [
            replace(step, needs_types=index == 0) for index, step in enumerate(_members(passes))
        ]
    if isinstance(passes, Pass):
        return [PassStep(str(passes.info.name), passes)]
    if not callable(passes):
        raise UsageError(
            f"passes takes a pass, a list of them or a callable, not a {type(passes).__name__}"
        )
    name = getattr(passes, "__name__", type(passes).__name__)
    if inspect.isclass(passes) or _is_pass_factory(passes):
        raise UsageError(f"{name} makes a pass; call it first: {name}()")
    return [PassStep(name, passes)]


def _is_pass_factory(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("tvm.") and "transform" in module and function.__name__[0].isupper()


def _members(
    sequence: Any, skipped: str | None = None, group: str | None = None
) -> Iterator[PassStep]:
    if group is None and sequence.info.name != "sequential":
        group = str(sequence.info.name)
    for member in sequence.passes:
        reason = skipped or _why_skipped(member.info)
        if isinstance(member, Sequential):
            yield from _members(member, reason, group)
        else:
            yield PassStep(str(member.info.name), Sequential([member]), reason, group=group)


def _why_skipped(info: Any) -> str | None:
    context = PassContext.current()
    if info.name in list(context.disabled_pass):
        return "the PassContext disables it"
    if info.opt_level > context.opt_level and info.name not in list(context.required_pass):
        return f"its opt level is {info.opt_level}, and the PassContext's {context.opt_level}"
    return None


@contextmanager
def recording_passes() -> Iterator[set[str]]:
    """Gather the names of the passes that Python code calls, as a user's function may."""
    names: set[str] = set()
    call = Pass.__call__

    def recorded(self: Any, module: Any) -> Any:
        callers = (frame for frame, _ in traceback.walk_stack(None))
        if not any(_is_a_build(frame) for frame in callers):  # As constant folding makes.
            names.update(step.name for step in steps_of(self) if not step.skipped)
        return call(self, module)

    with mock.patch.object(Pass, "__call__", recorded):
        yield names
    names -= _NEVER_UNDER_TEST


def _is_a_build(frame: Any) -> bool:
    is_tvm = frame.f_globals.get("__name__", "").startswith("tvm.")
    return is_tvm and frame.f_code.co_name in ("build", "lower", "compile")


def context_without(names: Collection[str]) -> Any:
    """The ambient PassContext less these passes, even where a build calls one directly."""

    @tvm.instrument.pass_instrument
    class Veto:
        def should_run(self, module: Any, info: Any) -> bool:
            return info.name not in names

    ambient = PassContext.current()
    return PassContext(
        opt_level=ambient.opt_level,
        required_pass=[name for name in ambient.required_pass if name not in names],
        disabled_pass=list(ambient.disabled_pass),
        instruments=[*ambient.instruments, Veto()],
        config=dict(ambient.config.items()),
    )
