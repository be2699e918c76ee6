"""Find a pass of the build that is at fault, by building again without each one."""

from __future__ import annotations

import re
from collections.abc import Collection

from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.running.build_passes import BuildPasses, follow_the_build
from pytest_tvmir.core.failure import Blame, Culprit, Failure, Stage
from pytest_tvmir.core.foreign_errors import Raised
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import LeftOut
from pytest_tvmir.ir.programs.base import Program

# A build may need the passes with these names. If a build without all the others is still wrong,
# no search is made.
_MAY_BE_NEEDED = re.compile(
    "Lower|Legalize|Dispatch|Annotate|Attach|Bind|Filter|Split[HK]|Thread|Schedule|Opaque|Infer"
    "|ToNonDataflow|RemovePurity|CallTIR|ComputePrim|PlanAndUpdate|Flatten|MakePacked|SharedMemory"
)

_REJECTS = re.compile("Verify|MakePackedAPI")


def wrong_build_pass(
    harness: Harness, program: Program, failure: Failure, known_wrong: Collection[str] = ()
) -> str | None:
    """Name a pass without which the result is right. `known_wrong` are left out of every build."""

    def is_right(without: LeftOut) -> bool | None:
        return harness.is_right(program, failure, lambda name: name in known_wrong or without(name))

    if (
        failure.is_from_probe
        or harness.subject.case.is_expected(failure)
        or harness.supervisor.is_overdue
    ):
        return None
    if isinstance(failure.cause, Raised) and failure.cause.site is None:  # The plugin raised it.
        return None
    if is_right(lambda name: not (passes.is_wrapper(name) or _MAY_BE_NEEDED.search(name))) is False:
        return None
    # Start at the end: an earlier pass may only have made the pattern that a later one mishandles.
    for name in reversed(_followed(harness, program, failure).names):
        if harness.supervisor.is_overdue:
            break
        if is_right(name.__eq__):
            return name
    return None


def failing_build_pass(harness: Harness, program: Program, failure: Failure) -> Culprit | None:
    """Name the pass that raises or crashes, unless its job is to reject a module."""
    if failure.stage is not Stage.BUILD or harness.subject.case.is_expected(failure):
        return None
    name = _followed(harness, program, failure).failing
    return Culprit(Blame.LOWERING, name) if name and not _REJECTS.search(name) else None


def _followed(harness: Harness, program: Program, failure: Failure) -> BuildPasses:
    built = program.for_inputs(list(harness.inputs.arguments().values()))
    return follow_the_build(built, harness.target_like(failure, program), harness.supervisor)
