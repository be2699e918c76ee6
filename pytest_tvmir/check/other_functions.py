"""Verify a whole module: the function that the inputs are for, and the other public ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_tvmir.check.diagnosis.search import Diagnosis
from pytest_tvmir.check.diagnosis.wrong_pass import PassDiagnosis
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.subjects.passes import PassResult
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.subjects.base import Companion, Subject
from pytest_tvmir.check.verify import status_of, verify
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.status import Inconclusive, Runs, Status
from pytest_tvmir.core.targets import Target


def verify_module(subject: Subject, inputs: Inputs, targets: Sequence[Target]) -> Outcome:
    def verified(companion: Companion) -> Status:
        return _verify_function(companion.subject, companion.inputs, targets)

    status = _verify_function(subject, inputs, targets)
    has_run = status.matched or status.not_run or any(f.target for f in status.failures)
    if subject.text.ir is None or not has_run:
        return Outcome(status, *subject.text)

    is_right = not status.failures and status.outputs
    if is_right and (opinion := subject.second_opinion(inputs, status.outputs or [])):
        failures = list(filter(None, map(opinion.subject.counts, verified(opinion).failures)))
        status = _joined(subject, status, failures, {})

    ran, reasons = _functions_that_ran(subject), {}
    for name in subject.other_functions():
        other = subject.other_function(name)
        if isinstance(other, Reason):
            reasons[name] = other
            continue
        found = verified(other)
        if any(failure.kind is SourceError for failure in found.failures):
            own = (reason for reason in other.own_reasons if reason is found.reason)
            reasons[name] = next(own, Reason.NO_VERDICT)
        else:
            failures = [_in_function(failure, name) for failure in found.failures]
            status = _joined(subject, status, failures, found.not_run)
            ran |= subject.printed.reached_from(name) | {f"{name}_transform_params"}
    return Outcome(
        status,
        *subject.text,
        entry_function=" and ".join(subject.program.called_functions()),
        functions_not_run={name: why for name, why in reasons.items() if name not in ran},
    )


def _verify_function(subject: Subject, inputs: Inputs, targets: Sequence[Target]) -> Status:
    harness = Harness(subject, inputs.oracle, inputs, targets)
    if isinstance(subject, PassResult):
        return verify(harness, PassDiagnosis(harness, subject.history))
    return verify(harness, Diagnosis(harness))


def _functions_that_ran(subject: Subject) -> set[str]:
    program, printed = subject.program, subject.printed
    calling = program.calling()
    lifted = printed.reached_from(calling.lifted.name) if calling and calling.lifted else set()
    return lifted.union(*map(printed.reached_from, program.called_functions()))


def _in_function(failure: Failure, name: str) -> Failure:
    inputs = (*failure.inputs, f"function={name!r}") if failure.inputs else ()
    return replace(failure, function=name, inputs=inputs)


def _joined(
    subject: Subject, status: Status, failures: Sequence[Failure], not_run: Mapping[str, str]
) -> Status:
    """A target has matched only if every function did."""
    wrong = {failure.target for failure in failures}
    runs = Runs(
        matched=tuple(t for t in status.matched if t not in wrong and t.name not in not_run),
        not_run={**not_run, **status.not_run},
        outputs=status.outputs,
    )
    if all_failures := (*status.failures, *failures):
        return status_of(subject.case, all_failures, runs)
    if not runs.matched:
        return Inconclusive(Reason.NO_DEVICE, **runs.as_keywords())
    return replace(status, **runs.as_keywords())
