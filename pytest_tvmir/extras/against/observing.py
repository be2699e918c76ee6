"""Reduce a case to an Observation, by evaluating it or only importing it. Both sides do this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pytest_tvmir.core.case import Case, Extent, Lowering, Settings
from pytest_tvmir.core.errors import CrashError
from pytest_tvmir.core.failure import Failure, Reason, symptom
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.extras.against.effects import WRONG_AT_RUN_TIME, Observation, Pair, digest
from pytest_tvmir.extras.against.protocol import Answer
from pytest_tvmir.extras.against.tracing import Trace, Tracer
from pytest_tvmir.extras.callers import is_inside_raises
from pytest_tvmir.report.words import message
from pytest_tvmir.snapshot.decision import SWEEP
from pytest_tvmir.snapshot.known_bugs import AT_RUN_TIME
from pytest_tvmir.snapshot.messages import numeric_verdict, one_line_result, why_not_judged
from pytest_tvmir.snapshot.pending import Evaluate, PendingTest

__tracebackhide__ = True
Key = TypeVar("Key")
_CRASHED = Observation(
    symptoms=[CrashError.__name__],
    is_wrong=True,
    verdict=CrashError.__name__,
    detail="it crashed, or did not end",
)
# The kinds of model, each with its frontend, that this process has imported itself.
_warm: set[tuple[type, str | None]] = set()


def observation_of(outcome: Outcome, lowering: Lowering) -> Observation:
    status = outcome.status
    partly = [f.target for f in status.failures if f.target and f.sample.is_further]
    return Observation(
        outcome.text,
        matched=[target.name for target in status.matched],
        right_on_own_inputs=[target.name for target in (*status.matched, *partly)],
        # A read outside a buffer is a crash in one run and a wrong value in the next.
        symptoms=[
            WRONG_AT_RUN_TIME if failure.kind in AT_RUN_TIME.values() else symptom(failure)
            for failure in status.failures
        ],
        is_wrong=bool(status.failures) and status.reason not in SWEEP.excused,
        wrong_outputs={
            ascii((f.target, f.function, f.sample, f.inputs)): [n for n, _ in f.mismatch.wrong]
            for f in status.failures
            if f.mismatch
        },
        lowered={target: digest(texts) for target, texts in outcome.lowered.items()},
        passes=outcome.lowered if lowering in (Lowering.EACH_PASS, Lowering.LEGALIZED) else {},
        is_lowered=any(texts and not texts[-1].has_failed for texts in outcome.lowered.values()),
        verdict=numeric_verdict([outcome]),
        detail=one_line_result(status),
    )


def with_lowering(settings: Settings, lowering: Lowering, on_a_gpu: bool = False) -> Settings:
    """Set the lowering. With `on_a_gpu`, add a CUDA device or else the emulator as a target."""
    from pytest_tvmir.check.running.targets import gpu_target

    targets = settings.targets
    if on_a_gpu:
        targets = (*targets, gpu_target(targets))
    return replace(settings, targets=tuple(dict.fromkeys(targets)), lowering=lowering)


def is_new(failure: Failure, matched: Sequence[str]) -> bool:
    """Say whether a failure is what sets its side apart from one that is right on some targets."""
    return failure.target is None or failure.target.name in matched


def written_tests(
    case: Case, settings: Settings, evaluate: Evaluate, extent: Extent, right_on: Sequence[str]
) -> Sequence[str]:
    """Write tests that fail on this side, the shortest first."""
    case = replace(case, witness=extent, is_expected=lambda failure: not is_new(failure, right_on))
    for failure in evaluate(case, settings).status.failures:
        if failure.repro:
            return [failure.repro.text, *failure.repro.longer_forms]
    return []


def as_the_test_expects(test: PendingTest, outcome: Outcome) -> Outcome:
    """Raise for a wrong check only inside `pytest.raises`, so that later checks are compared."""
    status = outcome.status
    if status.reason is Reason.UNAVAILABLE:
        test.skip_check(why_not_judged(status))
    if status.failures and is_inside_raises():
        raise status.failures[0].kind(message(status.failures))
    return outcome


class Screened(NamedTuple):
    """What came of importing a case on one side."""

    observation: Observation
    trace: Trace
    call: str | None

    def paired_with(self, base: Observation | None, label: str) -> Pair:
        return Pair(label, base, self.observation, call=self.call)


def screen(
    cases: Mapping[Key, Case], settings: Settings, lowering: Lowering, tracer: Tracer
) -> dict[Key, Screened]:
    """Import the cases in one child process, trace each, and run none."""
    from pytest_tvmir.check.running.supervisor import guarded_map
    from pytest_tvmir.evaluate import evaluate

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
        kind = type(case.model), case.frontend
        if kind not in _warm:
            _warm.add(kind)
            evaluate(case, settings)
    tracer.take()
    results = guarded_map(screened, batch, settings.timeout)
    finished = [result for result in results if result]
    if len(finished) == len(results):
        return dict(zip(cases, finished, strict=True))
    # What a case ran before it crashed has gone to the next one, or is still in the log.
    whole = joined_trace(finished) | tracer.take()
    return {
        key: result or Screened(_CRASHED, whole, cases[key].call)
        for key, result in zip(cases, results, strict=True)
    }


def joined_trace(results: Iterable[Screened | Answer]) -> Trace:
    whole = Trace()
    for result in results:
        whole |= result.trace
    return whole
