"""Convert, print, build, run and compare."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pytest_tvmir import explain, frontends, numerics
from pytest_tvmir.dialects.text import NormalForm
from pytest_tvmir.errors import CheckError, ConversionError, NumericsError, SourceError
from pytest_tvmir.frontends.base import Source
from pytest_tvmir.pipeline.alarm import Overdue, alarm
from pytest_tvmir.pipeline.execution import Execution, execute, sample_suffix
from pytest_tvmir.pipeline.guard import Guard
from pytest_tvmir.pipeline.quiet import no_trace_log, tamed_warnings
from pytest_tvmir.records import Case, Failure, Outcome, Settings
from pytest_tvmir.seeding import seeded

# The first capture of a run also loads most of torch's compiler.
_WARM_UP_SECONDS = 20.0
# Dropout on a few elements can repeat itself by chance.
_REFERENCE_RERUNS = 3


@dataclass(frozen=True)
class _Trial:
    """What TVM made of a source. It may have to come back from a child process."""

    printed: NormalForm | None = None
    failure: Failure | None = None
    executions: tuple[Execution, ...] = ()
    notes: tuple[str, ...] = ()


def evaluate(case: Case, settings: Settings) -> Outcome:
    with tamed_warnings(), no_trace_log(), seeded(f"{case.seed} source"):
        try:
            with _source_time_limit(settings):
                source = frontends.open_source(case)
                expected = [] if case.unverified else [source.expected(s) for s in source.samples]
        except CheckError as error:
            return Outcome(failures=(Failure.of(error),))
        guard = Guard(settings)
        try:
            trial = guard.importing(lambda: _try(source, settings, guard))
        except CheckError as error:
            trial = _Trial(failure=Failure.of(error), notes=tuple(guard.notes))
        return _judge(source, trial, expected)


@contextmanager
def _source_time_limit(settings: Settings) -> Iterator[None]:
    limit = settings.timeout
    try:
        with alarm(None if limit is None else time.monotonic() + limit + _WARM_UP_SECONDS):
            yield
    except Overdue as overdue:
        headline = "capturing or running the model ran past the time limit (--tvm-timeout)"
        raise SourceError("\n".join([headline, *explain.where(overdue)])) from None


def _try(source: Source, settings: Settings, guard: Guard) -> _Trial:
    with guard.stage(source.converting, ConversionError), seeded(f"{source.case.seed} convert"):
        converted = source.convert()
    printed = converted.print()
    try:
        with guard.stage("checking that the IR is well formed", ConversionError):
            converted.program.check()
    except ConversionError as error:
        return _Trial(printed, Failure.of(error), notes=tuple(guard.notes))
    executions = []
    if not source.case.unverified:
        arguments = [source.arguments(sample) for sample in source.samples]
        executions = [execute(converted.program, t, arguments, guard) for t in settings.targets]
    return _Trial(printed, None, tuple(executions), tuple(guard.notes))


def _judge(source: Source, trial: _Trial, expected: list[list[Any]]) -> Outcome:
    tolerance = numerics.Tolerance(source.case.rtol, source.case.atol)
    failures, matched = [trial.failure] if trial.failure else [], []
    for execution in trial.executions:
        if failure := execution.failure or _mismatch(source, execution, expected, tolerance):
            failures.append(failure)
        elif not execution.not_run:
            matched.append(execution.target)
    if matched:
        right = ", ".join(target.name for target in matched)
        hint = f"{right} is right, so the IR is: look at this target's schedule and code generation"
        failures = [replace(f, details=(*f.details, hint)) for f in failures]
    weaknesses = [numerics.weakness(outputs, tolerance) for outputs in expected] if matched else []
    outputs = next((e.outputs[0] for e in trial.executions if e.outputs), None)
    return Outcome(
        ir=trial.printed.text if trial.printed else None,
        ops=trial.printed.ops if trial.printed else (),
        failures=tuple(dict.fromkeys(failures)),
        matched=tuple(matched),
        not_run=tuple(e.not_run for e in trial.executions if e.not_run),
        warnings=(str(weaknesses[0]),) if weaknesses and all(weaknesses) else (),
        notes=trial.notes,
        outputs=None if outputs is None else [numerics.as_array(leaf) for leaf in outputs],
    )


def _mismatch(
    source: Source, execution: Execution, expected: list[list[Any]], tolerance: numerics.Tolerance
) -> Failure | None:
    for index, (actual, wanted) in enumerate(zip(execution.outputs, expected, strict=False)):
        if mismatch := numerics.compare(actual, wanted, tolerance):
            place = f"on {execution.target.name}{sample_suffix(index)}"
            return _unsteady_reference(source, index, wanted, tolerance) or Failure(
                NumericsError.__name__,
                f"{mismatch.subject} {place} differs from {source.reference_name}",
                mismatch.details,
                execution.target,
            )
    return None


def _unsteady_reference(
    source: Source, index: int, first: list[Any], tolerance: numerics.Tolerance
) -> Failure | None:
    for _ in range(_REFERENCE_RERUNS):
        try:
            again = source.expected(source.samples[index])
        except CheckError as error:
            return Failure.of(error)
        if mismatch := numerics.compare(again, first, tolerance):
            return Failure(
                SourceError.__name__,
                f"the reference differs from itself: {mismatch.subject} changes from run to run",
                (
                    mismatch.details[0],
                    "Call .eval() on a model with dropout, pass random values in as inputs, "
                    "or snapshot without running through unverified=.",
                ),
            )
    return None
