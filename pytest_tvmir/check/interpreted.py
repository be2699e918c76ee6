"""Interpret a subject, and say how that bears on what its builds show.

The interpreter judges the IR, and a build then judges only itself. So IR that the interpreter
finds wrong is wrong whatever a run shows, and IR that it finds right need not build everywhere.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judge.oracle import Counterexample, Outputs
from pytest_tvmir.check.running.execution import Execution
from pytest_tvmir.check.running.interpretation import QUICK, THOROUGH, Interpretation
from pytest_tvmir.core.errors import BuildError, SourceError
from pytest_tvmir.core.failure import Failure, Finding, Kind, Reason, Stage, Step
from pytest_tvmir.core.outcome import Runs
from pytest_tvmir.core.samples import AGAIN, FIRST, SampleId
from pytest_tvmir.ir.targets import schedules

# A schedule adds copies and guards, so the module after gets more than its reference did.
_BUDGET = 3 * QUICK


class Interpreted(NamedTuple):
    outputs: Outputs | None = None
    """Those for the first inputs, if the subject's values are judged by the interpreter."""
    counterexamples: Iterable[Counterexample] = ()


def interpret(harness: Harness) -> Interpreted:
    """Look for a race or a bad access, and judge the values too if passes have made the IR."""
    subject, inputs = harness.subject, harness.inputs
    if not subject.is_worth_interpreting:
        return Interpreted()
    arguments = {key: each for key, each in inputs.arguments().items() if key != AGAIN}
    program = harness.oracle.observed(subject.program)
    answers = Interpretation(program, harness.supervisor, _BUDGET).answers(arguments)
    if subject.program.other_gpu and not isinstance(answers[FIRST], list | Finding):
        first = {FIRST: arguments[FIRST]}  # Nothing else may be able to judge it.
        answers |= Interpretation(program, harness.supervisor, THOROUGH).answers(first)
    target = harness.targets()[0]
    for key, answer in answers.items():
        if isinstance(answer, Finding) and _is_a_fault(harness, key, answer):
            step = Step(Stage.RUN, target=target, sample=key)
            failure = Failure.at(step, finding=answer, is_interpreted=True)
            return Interpreted(None, [harness.without_outputs(failure, inputs.expected[key])])
    if not subject.is_made_by_passes:
        return Interpreted()
    outputs = {key: answer for key, answer in answers.items() if isinstance(answer, list)}
    found = harness.counterexamples(Execution(target, outputs))
    return Interpreted(outputs.get(FIRST), (each.but(is_interpreted=True) for each in found))


def _is_a_fault(harness: Harness, key: SampleId, finding: Finding) -> bool:
    """Say whether a finding counts. A reference in Python may accept what a kernel rules out."""
    may_be_unfit = key.is_further and not harness.oracle.is_a_module
    return harness.inputs.is_valid(key) and not (may_be_unfit and finding.kind is Kind.INVALID)


def joined(interpreted: Counterexample, built: Sequence[Counterexample]) -> list[Counterexample]:
    """Join the interpreter's failure with those of the builds on the same sample.

    A failure of the built code leads, since it has a repro. The values after a race are chance.
    """
    finding, sample = interpreted.failure.finding, interpreted.failure.sample
    faults = [f for f in built if f.failure.kind is not SourceError and f.failure.sample == sample]
    if not faults or (finding and finding.kind is Kind.RACE and faults[0].failure.is_in_values):
        return [interpreted]
    return [faults[0].but(finding=finding), *faults[1:]]


def counts(harness: Harness, execution: Execution, found: Counterexample | None) -> bool:
    """Say whether a target's result counts for a module that the interpreter has found right."""
    reason = None
    if execution.not_run:
        if not harness.is_asked_for(execution.target):
            reason = execution.not_run
    elif found:
        excuse = _why_it_need_not_run(harness, found.failure)
        if excuse:
            reason = f"It did not run: {excuse.value}"
    if reason:
        harness.supervisor.note(f"the result of some passes was only interpreted. {reason}")
    return not reason


def _why_it_need_not_run(harness: Harness, failure: Failure) -> Reason | None:
    subject = harness.subject
    if failure.reason in (Reason.OTHER_DEVICE, Reason.TOO_LARGE):
        return failure.reason
    if schedules.stage_on_the_host(subject.program.module):
        return None
    if subject.is_half_lowered:
        # A GPU's lowering moves buffers into their kernels, which works only in its own order.
        is_on_a_gpu = failure.target is not None and failure.target.kind == "cuda"
        is_automatic = subject.case.is_automatic
        is_misplaced = is_on_a_gpu and (is_automatic or _runs_before(harness, failure))
        if failure.kind is BuildError or is_misplaced:
            return Reason.OUT_OF_ORDER
    if failure.kind is not BuildError or not subject.case.is_automatic:
        return None
    # The tests that an audit watches were not written to be built.
    if subject.has_a_schedule:
        return Reason.UNFINISHED
    return None if _runs_before(harness, failure) else Reason.DOES_NOT_RUN


def _runs_before(harness: Harness, failure: Failure) -> bool:
    """Say whether the module before the passes builds, and is right."""
    before = harness.subject.frontend.program
    assert before is not None
    execution = harness.execute(before, harness.target_like(failure, before))
    return not (execution.failure or any(harness.counterexamples(execution)))


def note_a_missing_device(harness: Harness, runs: Runs) -> None:
    kind = harness.subject.program.other_gpu
    if kind and not any(target.kind == kind for target in runs.matched):
        harness.supervisor.note(
            f"a schedule for {kind} was interpreted, and the device's code did not run"
        )
