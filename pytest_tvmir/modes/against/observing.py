"""Evaluate a case and reduce its Outcome to an Observation. Both sides do this in the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pytest_tvmir.core.case import Case, Extent, Lowering, Settings
from pytest_tvmir.core.decision import SWEEP
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.known_bugs import AT_RUN_TIME, symptom
from pytest_tvmir.core.observation import WRONG_AT_RUN_TIME, Observation, digest
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.reporting.verdicts import numeric_verdict, one_line_result, why_not_judged
from pytest_tvmir.session.callers import is_inside_raises
from pytest_tvmir.session.comparison import Evaluate
from pytest_tvmir.session.pending import PendingTest

__tracebackhide__ = True


def with_lowering(settings: Settings, lowering: Lowering, on_a_gpu: bool = False) -> Settings:
    """With `on_a_gpu`, the case also runs on a CUDA device, or else on the emulator."""
    from pytest_tvmir.check.running.targets import gpu_target

    targets = (*settings.targets, gpu_target(settings.targets)) if on_a_gpu else settings.targets
    return replace(settings, targets=tuple(dict.fromkeys(targets)), lowering=lowering)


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
    """A wrong check raises only inside `pytest.raises`, so that later checks are compared too."""
    status = outcome.status
    if status.reason is Reason.UNAVAILABLE:
        test.skip_check(why_not_judged(status))
    if status.failures and is_inside_raises():
        raise status.failures[0].kind(message(status.failures))
    return outcome
