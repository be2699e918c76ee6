"""Choose a repro script by running the candidates: it must fail as the check did."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.check.diagnosis.script import Script, write
from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.emulation import doing
from pytest_tvmir.check.running.supervisor import Supervisor, Where
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.failure import Attachment, BadKernel, Failed, Failure, Stage, Step
from pytest_tvmir.core.foreign_errors import Attempt, Raised
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.graph import Graph
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.tensors.comparison import Tolerance

_SMALL, _LARGE = 64, 4096  # A script spells out this many elements of a tensor.
_CROPS = (3, 8)

Candidate = Callable[[], ScriptStart]
"""It may raise, as when an op does not take cropped inputs, or TVMScript cannot hold the IR."""


def first_repro(
    candidates: Iterable[Candidate], failure: Failure, tolerance: Tolerance, supervisor: Supervisor
) -> Attachment | None:
    for candidate in candidates:
        with Attempt() as writing:
            script = write(candidate(), failure, tolerance)
        if not writing.error and _fails_alike(script, failure, supervisor):
            return Attachment("".join(script.values()))
    return None


def parts_of(graph: Graph, op: int | None, failure: Failure) -> Iterator[Candidate]:
    """Yield the smallest first: the wrong op alone before the whole, and cropped inputs first."""
    compares = failure.stage is Stage.COMPARE
    for part in map(graph.part, dict.fromkeys([op, None])):
        is_large = any(array.size > _SMALL for array in part.inputs)
        for length in _CROPS if is_large else ():
            cropped = [np.asarray(array[(slice(length),) * array.ndim]) for array in part.inputs]
            yield functools.partial(part.write, cropped, _SMALL, compares)
        for most in (_SMALL, _LARGE) if is_large else (_SMALL,):
            yield functools.partial(part.write, part.inputs, most, compares)


def _fails_alike(script: Script, failure: Failure, supervisor: Supervisor) -> bool:
    target = failure.target or LLVM

    def run(where: Where) -> None:
        for stage, source in script.items():
            part = functools.partial(
                in_worker.run_script_part, source, stage is Stage.SOURCE, target
            )
            with doing(supervisor, Step(stage, target=target)):
                supervisor.run(part, where)

    try:
        with suppress(Unavailable):
            if supervisor.needs_worker(target):
                run(Where.WORKER)
            else:
                supervisor.run(lambda: run(Where.HERE), supervisor.place_to_build(target))
    except Failed as failed:
        return _signature(failed.failure) == _signature(failure)
    return False


def _signature(failure: Failure) -> tuple[Stage, Any]:
    stage, cause = failure.stage, failure.cause
    if stage is Stage.COMPARE:  # The script's own assertion stands for the mismatch.
        return stage, not isinstance(cause, Raised) or cause.name == "AssertionError"
    if isinstance(cause, Raised):
        return stage, cause.site
    return stage, cause.kind if isinstance(cause, BadKernel) else type(cause)
