"""A test for each public pass of TIR, for the whole build, and for each schedule primitive."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tvm

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep.generated import loop_programs, schedules
from pytest_tvmir.extras.sweep.generated.firing import (
    ProgramGenerator,
    passes_in,
    shuffled,
    where_it_fires,
)
from pytest_tvmir.ir import releases, scripts
from pytest_tvmir.ir.passes import SCHEDULE

_ARGUMENTS = {"NarrowDataType": "16"}
_ONLY_IN_THE_BUILD = ("StorageRewrite",)  # It says that it must come after VectorizeLoop.
# So many programs are judged in a test, for each of --tvm-sweep-samples.
_FOR_A_PASS = 4
_FOR_THE_BUILD = 30
_FOR_A_PRIMITIVE = 4
# So many are tried to find those, likewise. More find rarer rewrites, and take longer.
_PROGRAMS = 60
_SCHEDULES = 100


def operators(suite: str) -> dict[str, ProgramGenerator]:
    if releases.IS_LEGACY:
        raise UsageError("the sweep tir needs TVM 0.25 or later")
    found = {"build": ProgramGenerator(_for_the_build, functools.partial(_loop_case, _no_pass))}
    for package in (releases.tir, releases.s_tir):
        for name, source in passes_in(package.transform, _ARGUMENTS).items():
            if name not in _ONLY_IN_THE_BUILD:
                found[f"{package.__name__.removeprefix('tvm.')}.{name}"] = _for_a_pass(name, source)
    for primitive in schedules.PRIMITIVES:
        found[primitive] = _for_a_primitive(primitive)
    return found


def _no_pass(module: Any) -> Any:
    return module


def _for_the_build(samples: int) -> list[str]:
    return [f"loops {number}" for number in range(samples * _FOR_THE_BUILD)]


def _for_a_pass(name: str, source: str) -> ProgramGenerator:
    the_pass = scripts.pass_from(source)

    def fires(module: Any) -> bool:
        return not releases.structural_equal(module, the_pass(module.clone()))

    def labels(samples: int) -> list[str]:
        candidates = shuffled((f"loops {n}" for n in range(samples * _PROGRAMS)), name)
        return where_it_fires(candidates, _labelled, fires, samples * _FOR_A_PASS)

    return ProgramGenerator(labels, functools.partial(_loop_case, the_pass), typical=["loops 0"])


@functools.lru_cache(maxsize=2**12)
def _labelled(label: str) -> Any:
    return _parsed(loop_programs.source_of(label))


def _parsed(source: str) -> Any:
    with Attempt():
        return tvm.IRModule({"main": scripts.parsed(source, [])})
    return None


def _loop_case(passes: Any, label: str, source: str | None = None) -> Case | None:
    """Make the case of a label, or of the `source` to which its program has been reduced."""
    module = _labelled(label) if source is None else _parsed(source)
    if module is None:
        return None

    def simpler() -> Iterator[Case | None]:
        for smaller in loop_programs.simpler(source or loop_programs.source_of(label)):
            yield _loop_case(passes, label, smaller)

    return Case(module, passes=passes, call=label, simpler=simpler)


def _for_a_primitive(primitive: str) -> ProgramGenerator:
    def is_accepted(label: str) -> bool:
        seed = f"{primitive} {label}"
        steps = schedules.steps_ending_in(primitive, seed)
        _, has_changed = schedules.scheduled(schedules.pipeline(seed), steps)
        return has_changed

    def labels(samples: int) -> list[str]:
        candidates = [f"schedule {number}" for number in range(samples * _SCHEDULES)]
        return where_it_fires(candidates, str, is_accepted, samples * _FOR_A_PRIMITIVE)

    def case(label: str) -> Case:
        seed = f"{primitive} {label}"
        return _schedule_case(seed, schedules.steps_ending_in(primitive, seed))

    return ProgramGenerator(labels, case)


def _schedule_case(seed: str, steps: Sequence[schedules.ScheduleStep]) -> Case:
    def simpler() -> Iterator[Case]:
        for place in range(len(steps)):
            yield _schedule_case(seed, [*steps[:place], *steps[place + 1 :]])

    def schedule(module: Any) -> Any:
        return schedules.scheduled(module, steps)[0]

    schedule.__name__ = SCHEDULE
    return Case(schedules.pipeline(seed), passes=schedule, call=seed, simpler=simpler)
