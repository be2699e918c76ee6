"""See which passes a build runs."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program


class BuildPasses(NamedTuple):
    names: list[str]
    """These are the passes that change the module, and the one that fails."""
    failing: str | None


def follow_the_build(program: Program, target: Target, supervisor: Supervisor) -> BuildPasses:
    progress = supervisor.checkpoint(BuildPasses([], None))

    def build() -> None:
        def note(under_way: list[str]) -> None:
            names = [name for path, _ in changes for name in path] + under_way[-1:]
            current = under_way[-1] if under_way else None
            progress.set(BuildPasses(list(dict.fromkeys(names)), current))

        with (
            Attempt(),
            passes.following(note, into_builds=True) as changes,
            releases.make_target(target.spec) as tvm_target,
        ):
            program.in_mode(target.exec_mode).build(tvm_target)

    with suppress(Failed):
        supervisor.run_search(build)
    return progress.value
