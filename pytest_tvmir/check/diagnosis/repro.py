"""Choose the smallest script that still shows a failure, by running the candidates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.check import in_worker
from pytest_tvmir.check.comparer import Suspect
from pytest_tvmir.check.emulation import doing
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.failure import BadKernel, Failed, Failure, Stage, Step
from pytest_tvmir.core.locations import REPRO_FILE
from pytest_tvmir.core.raising import Raised
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.graph import Graph, Part, Script
from pytest_tvmir.ir.targets import cuda_toolkit
from pytest_tvmir.isolation.forking import NoChild

_SMALL, _LARGE = 64, 4096  # Elements of one tensor that a script spells out.
_CROPS = (3, 8)


def smallest_script(
    graph: Graph, op: int | None, suspect: Suspect, supervisor: Supervisor
) -> str | None:
    how = suspect.failure, suspect.tolerance
    for part in map(graph.part, dict.fromkeys([op, None])):
        for inputs, most in _variants(part):
            try:
                script = part.write(inputs, most, *how)
            except Exception:  # Cropped inputs that the op does not take.
                continue
            if fails_alike(script, suspect.failure, supervisor):
                return "".join(script.values())
    return None


def _variants(part: Part) -> Iterator[tuple[Any, int]]:
    largest = max((array.size for array in part.inputs), default=0)
    for length in _CROPS if largest > _SMALL else ():
        yield [np.asarray(array[(slice(length),) * array.ndim]) for array in part.inputs], _SMALL
    yield part.inputs, _SMALL
    if largest > _SMALL:
        yield part.inputs, _LARGE


def fails_alike(script: Script, failure: Failure, supervisor: Supervisor) -> bool:
    """In the same stage, and of the same error."""
    target = failure.target or LLVM

    def run() -> None:
        scope = {"__name__": "repro"}
        for stage, source in script.items():
            with doing(supervisor, Step(stage, target=target), failure.kind):
                exec(compile(source, REPRO_FILE, "exec", dont_inherit=True), scope)

    try:
        if supervisor.needs_worker(target):
            for stage, source in script.items():
                step, part = Step(stage, target=target), (source, stage is Stage.SOURCE, target)
                supervisor.in_worker(step, failure.kind, in_worker.run_script_part, *part)
        else:
            with cuda_toolkit.headers_for(target):
                supervisor.running(run, target)
    except Failed as failed:
        return failed.failure.stage is failure.stage and _signature(failed.failure) == _signature(
            failure
        )
    except (Unavailable, NoChild):
        pass
    return False


def _signature(failure: Failure) -> Any:
    cause = failure.cause
    if failure.stage is Stage.COMPARE:  # The script's own assertion stands for the mismatch.
        return not isinstance(cause, Raised) or cause.name == "AssertionError"
    if isinstance(cause, Raised):
        return cause.site
    return cause.kind if isinstance(cause, BadKernel) else type(cause)
