"""Choose a repro script by running the candidates: it must fail as the check did."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_tvmir.check.diagnose.script import Script, can_be_short, write
from pytest_tvmir.check.diagnose.shrinking import shrink
from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.execution import doing, holding_the_gpu
from pytest_tvmir.check.running.supervisor import Supervisor, Where
from pytest_tvmir.core.errors import CrashError, Unavailable, UsageError
from pytest_tvmir.core.failure import Attachment, BadKernel, Failed, Failure, Stage, Step
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.core.tracebacks import TEST_FUNCTION, Attempt, Raised
from pytest_tvmir.frontends.graph import Graph, Part
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.tensors.comparison import Array, Tolerance

_SMALL = 64  # A script spells out this many elements of a tensor, so as to stay readable.
_LARGE = 4096  # It spells out this many if the failure does not show otherwise.
_CROPS = (3, 8)  # The axes of large inputs are first cut to these lengths.

Candidate = Callable[[], ScriptStart]
"""It may raise, as when an op does not take cropped inputs, or TVMScript cannot hold the IR."""


@dataclass(frozen=True)
class _PartWithInputs:
    part: Part
    inputs: Sequence[Array]
    most: int
    compares: bool

    def __call__(self) -> ScriptStart:
        return self.part.write(self.inputs, self.most, self.compares)


def first_repro(
    candidates: Iterable[Candidate],
    failure: Failure,
    tolerance: Tolerance,
    supervisor: Supervisor,
    is_a_test: bool,
) -> Attachment | None:
    """Return the first candidate that, as a script, fails in the same way as the check."""
    target = failure.target
    if target and target.server:
        candidates = list(candidates)
        # A script that needs no server is of use to more people.
        here = replace(failure, target=replace(LLVM, exec_mode=target.exec_mode))
        if repro := first_repro(candidates, here, tolerance, supervisor, is_a_test):
            return repro
        # A plain script that crashes or hangs would take the server down with it.
        if is_a_test or failure.kind is CrashError:
            return None

    def failing(candidate: Candidate, may_be_short: bool = True) -> Script | None:
        with Attempt() as writing:
            start = candidate()
            forms = [True, False] if may_be_short and can_be_short(start, failure) else [False]
            scripts = [write(start, failure, tolerance, is_a_test, is_short) for is_short in forms]
        if writing.error:
            return None
        for script in scripts:
            own = _failure_of(script, failure.target or LLVM, supervisor)
            if own and _signature(own) == _signature(failure):
                return script
            # Only the lines that take the outputs apart differ between the two forms.
            if own is None or own.stage not in (Stage.RUN, Stage.COMPARE):
                break
        return None

    for candidate in candidates:
        script = failing(candidate)
        if script is None:
            continue
        if not is_a_test:
            return Attachment(script.text)
        scripts = [_shrunk(candidate, failing), script, failing(candidate, may_be_short=False)]
        first, *longer = dict.fromkeys(each.as_test() for each in scripts if each)
        return Attachment(first, longer_forms=tuple(longer))
    return None


def parts_of(graph: Graph, ops: Iterable[int | None], compares: bool) -> Iterator[Candidate]:
    """Yield each op alone, or the whole graph for None. Cropped inputs come first."""
    for part in map(graph.part, dict.fromkeys(ops)):
        if all(array.size <= _SMALL for array in part.inputs):
            yield _PartWithInputs(part, part.inputs, _SMALL, compares)
            continue
        for length in _CROPS:
            cropped = [np.asarray(array[(slice(length),) * array.ndim]) for array in part.inputs]
            yield _PartWithInputs(part, cropped, _SMALL, compares)
        for most in (_SMALL, _LARGE):
            yield _PartWithInputs(part, part.inputs, most, compares)


def _shrunk(candidate: Candidate, failing: Callable[[Candidate], Script | None]) -> Script | None:
    if not isinstance(candidate, _PartWithInputs):
        return None
    found: list[Script] = []

    def still_fails(inputs: Sequence[Array]) -> bool:
        script = failing(replace(candidate, inputs=inputs))
        if script:
            found.append(script)
        return script is not None

    shrink(candidate.inputs, still_fails)
    return found[-1] if found else None


def passes(test: str, supervisor: Supervisor) -> bool:
    """Run the text of a test that `first_repro` has given, perhaps on another TVM."""

    def run() -> None:
        with supervisor.doing(Step(Stage.RUN)):
            in_worker.run_script_part(f"{test}\n{TEST_FUNCTION}()\n", True, LLVM)

    with suppress(Failed, UsageError):
        supervisor.run_search(run)
        return True
    return False


def _failure_of(script: Script, target: Target, supervisor: Supervisor) -> Failure | None:
    def run(where: Where) -> None:
        for stage, lines in script.parts.items():
            is_first = stage is Stage.SOURCE
            source = script.head + lines if is_first else lines
            part = functools.partial(in_worker.run_script_part, source, is_first, target)
            with doing(supervisor, Step(stage, target=target)):
                supervisor.run(part, where)

    def run_in_a_child() -> None:
        if supervisor.needs_worker(target):
            try:
                run(Where.WORKER)
            finally:
                in_worker.release()
        else:
            supervisor.run(lambda: run(Where.HERE), supervisor.place_to_build(target))

    try:
        with suppress(Unavailable):
            holding_the_gpu(target, run_in_a_child)
    except Failed as failed:
        return failed.failure
    return None


def _signature(failure: Failure) -> tuple[Stage, Any]:
    """Return what two failures must share to count as the same."""
    stage, cause = failure.stage, failure.cause
    if stage is Stage.COMPARE:  # The script's own assertion stands for the mismatch.
        return stage, not isinstance(cause, Raised) or cause.name == "AssertionError"
    if isinstance(cause, Raised):
        return stage, cause.site
    return stage, cause.kind if isinstance(cause, BadKernel) else type(cause)
