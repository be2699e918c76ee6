"""Import many cases without running them. Both sides do this in the same way."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.errors import CrashError
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.modes.against.observing import observation_of
from pytest_tvmir.modes.against.tracing import Trace, Tracer

Key = TypeVar("Key")

_CRASHED = Observation(
    symptoms=[CrashError.__name__],
    is_wrong=True,
    verdict=CrashError.__name__,
    detail="it crashed, or did not end",
)
_warm: set[tuple[type, str | None]] = set()


class Screened(NamedTuple):
    observation: Observation
    trace: Trace
    call: str | None


def screen(
    cases: Mapping[Key, Case], settings: Settings, lowering: Lowering, tracer: Tracer
) -> dict[Key, Screened]:
    from pytest_tvmir.check.evaluate import evaluate
    from pytest_tvmir.check.running.batches import guarded_map

    in_the_child = replace(settings, isolate="none", lowering=lowering)

    def screened(case: Case) -> Screened:
        outcome = evaluate(case, in_the_child)
        tracer.note_operators(*outcome.ops)
        trace = tracer.take()
        observation = replace(observation_of(outcome, lowering), lines=sorted(trace.lines))
        return Screened(observation, trace, case.call)

    batch = [
        replace(case, unverified="only imported", is_expected=lambda failure: True)
        for case in cases.values()
    ]
    for case in batch:
        # What a frontend loads on its first use must outlast the child.
        if (kind := (type(case.model), case.frontend)) not in _warm:
            _warm.add(kind)
            evaluate(case, settings)
    tracer.take()
    results = guarded_map(screened, batch, settings.timeout)
    if None in results:
        # What a case ran before it crashed has gone to the next one, or is still in the log.
        whole = joined_trace(filter(None, results)) | tracer.take()
        results = [
            r or Screened(_CRASHED, whole, c.call) for r, c in zip(results, batch, strict=True)
        ]
    return dict(zip(cases, filter(None, results), strict=True))


def joined_trace(results: Iterable[Screened]) -> Trace:
    return functools.reduce(operator.or_, (each.trace for each in results), Trace())
