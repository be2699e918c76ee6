"""Find a pass of the build that is at fault, by building again without each one."""

from __future__ import annotations

import re
import time
from collections.abc import Collection

from pytest_tvmir.check.diagnosis.build_passes import follow_the_build
from pytest_tvmir.check.runs import Runs
from pytest_tvmir.core.failure import Blame, Culprit, Failure, Stage
from pytest_tvmir.core.raising import Raised
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import LeftOut
from pytest_tvmir.ir.programs.base import Program

# By TVM's names, the passes that a build may need. One build without all others clears them.
_MAY_BE_NEEDED = re.compile(
    "Lower|Legalize|Dispatch|Annotate|Attach|Bind|Filter|Split[HK]|Thread|Schedule|Opaque|Infer"
    "|ToNonDataflow|RemovePurity|CallTIR|ComputePrim|PlanAndUpdate|Flatten|MakePacked|SharedMemory"
)
_MOST_SECONDS = 30

_REJECTS = re.compile("Verify|MakePackedAPI")


def wrong_build_pass(
    runs: Runs, program: Program, failure: Failure, spared: Collection[str] = ()
) -> str | None:
    """`spared` are left out of every build, as they are known to be wrong."""

    def is_right(without: LeftOut) -> bool | None:
        return runs.is_right(program, failure, lambda name: name in spared or without(name))

    if (
        failure.is_from_probe
        or runs.reference.case.is_expected(failure)
        or runs.supervisor.is_overdue
    ):
        return None
    if isinstance(failure.cause, Raised) and failure.cause.site is None:  # Our own objection.
        return None
    if is_right(lambda name: not (passes.is_wrapper(name) or _MAY_BE_NEEDED.search(name))) is False:
        return None
    deadline = time.monotonic() + _MOST_SECONDS
    # From the last: an earlier pass may only have made the pattern that a later one gets wrong.
    for name in reversed(_followed(runs, program, failure)[0]):
        if runs.supervisor.is_overdue or time.monotonic() > deadline:
            break
        if is_right(name.__eq__):
            return name
    return None


def failing_build_pass(runs: Runs, program: Program, failure: Failure) -> Culprit | None:
    """The one that raises or crashes, unless that is its way to reject the module."""
    if failure.stage is not Stage.BUILD or runs.reference.case.is_expected(failure):
        return None
    name = _followed(runs, program, failure)[1]
    return Culprit(Blame.LOWERING, name) if name and not _REJECTS.search(name) else None


def _followed(runs: Runs, program: Program, failure: Failure) -> tuple[list[str], str | None]:
    built = program.for_inputs(list(runs.reference.arguments().values()))
    return follow_the_build(built, runs.target_like(failure, program), runs.supervisor)
