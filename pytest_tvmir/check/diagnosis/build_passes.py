"""See which passes a build runs."""

from __future__ import annotations

from contextlib import suppress

from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program


def follow_the_build(
    program: Program, target: Target, supervisor: Supervisor
) -> tuple[list[str], str | None]:
    """The passes that change the module or fail, and the one that fails."""

    def build() -> None:
        def keep(path: list[str]) -> None:
            supervisor.keep(([name for names, _ in changes for name in names], path[-1:]))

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
