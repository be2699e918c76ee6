"""Find a pass of the build that is at fault, by building again without each one."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress

from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program

# By TVM's names, the passes that a build may need. One build without all others clears them.
_MAY_BE_NEEDED = re.compile(
    "Lower|Legalize|Dispatch|Annotate|Attach|Bind|Filter|Split[HK]|Thread|Schedule|Opaque|Infer"
    "|ToNonDataflow|RemovePurity|CallTIR|ComputePrim|PlanAndUpdate|Flatten|MakePacked|SharedMemory"
)
_MOST_SECONDS = 30

LeftOut = Callable[[str], bool]
IsRight = Callable[[LeftOut], bool | None]
"""Whether the result is right without some passes. None if the build cannot spare them."""


def wrong_build_pass(
    program: Program, target: Target, is_right: IsRight, supervisor: Supervisor
) -> str | None:
    if is_right(lambda name: not (passes.is_wrapper(name) or _MAY_BE_NEEDED.search(name))) is False:
        return None
    deadline = time.monotonic() + _MOST_SECONDS
    # From the last: an earlier pass may only have made the pattern that a later one gets wrong.
    for name in reversed(follow_the_build(program, target, supervisor)[0]):
        if supervisor.is_overdue or time.monotonic() > deadline:
            break
        if is_right(name.__eq__):
            return name
    return None


def follow_the_build(
    program: Program, target: Target, supervisor: Supervisor
) -> tuple[list[str], str | None]:
    """The passes that change the module or fail, and the one that fails."""

    def build() -> None:
        def keep(path: list[str]) -> None:
            supervisor.keep(([names[-1] for names, _ in changes], path[-1:]))

        with (
            suppress(Exception),
            passes.following(keep, into_builds=True) as changes,
            releases.make_target(target.spec) as tvm_target,
        ):
            program.build(tvm_target)

    with suppress(Failed, CheckError):
        supervisor.aside(build)
    changing, failing = supervisor.kept or ([], [])
    return list(dict.fromkeys(changing + failing)), next(iter(failing), None)
