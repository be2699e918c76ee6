"""From a Case to its Outcome: choose the subject, the oracle and the inputs, and verify them.

The function that the inputs are for comes first, and then the other public ones of its module.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from pytest_tvmir.check.diagnose.other_ops import with_other_wrong_ops
from pytest_tvmir.check.diagnose.search import Diagnosis
from pytest_tvmir.check.diagnose.shrinking import with_a_shrunk_repro
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.execution import too_slow_to_emulate
from pytest_tvmir.check.running.lowering import lowered
from pytest_tvmir.check.running.supervisor import Supervisor, Where
from pytest_tvmir.check.subjects import ExtraCheck, HandBuiltIR, Model, Subject, imported
from pytest_tvmir.check.verify import status_of, verify
from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.errors import CheckError, SourceError, Unavailable
from pytest_tvmir.core.failure import CannotJudge, Failed, Failure, Reason, failure_of
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Runs, Status
from pytest_tvmir.core.targets import Target
from pytest_tvmir.core.tracebacks import as_plugin_error, failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.choosing import HandBuilt, open_frontend
from pytest_tvmir.frontends.torch.internals import quick_decompositions
from pytest_tvmir.ir.programs.modules import is_ir
from pytest_tvmir.passes.blame import PassDiagnosis
from pytest_tvmir.passes.subject import PassResult
from pytest_tvmir.process.fork import ChildDied, NoChild
from pytest_tvmir.process.quiet import no_trace_log, one_collection, tamed_warnings
from pytest_tvmir.process.worker import WORKER
from pytest_tvmir.tensors.portable import seeded

# A check patches torch, seeds the global generators and filters warnings, all for the process.
_one_at_a_time = threading.RLock()
_under_way: list[Case] = []


def evaluate(case: Case, settings: Settings) -> Outcome:
    """Raise UsageError for a mistake in the test, and PluginError for a bug of ours."""
    outcome = _evaluate_once(case, settings)
    return with_a_shrunk_repro(outcome, case, lambda smaller: _evaluate_once(smaller, settings))


def _evaluate_once(case: Case, settings: Settings) -> Outcome:
    with _checking(case, settings), as_plugin_error():
        return _catching_failures(case, settings)


def _catching_failures(case: Case, settings: Settings) -> Outcome:
    supervisor = Supervisor(settings)
    try:
        outcome = _if_in_time(_capture_and_verify(case, supervisor), case, supervisor)
    except (Failed, CheckError) as error:
        # The time limit can end the check before the run has explained its own failure.
        failure = failure_of(error)
        outcome = Outcome(status_of(case, [too_slow_to_emulate(failure, supervisor) or failure]))
    except Unavailable as lack:
        outcome = Outcome(Inconclusive(Reason.UNAVAILABLE, detail=str(lack)))
    return replace(outcome, unverified=case.unverified, notes=supervisor.notes)


def _if_in_time(outcome: Outcome, case: Case, supervisor: Supervisor) -> Outcome:
    """Some steps are allowed to fail. One that the time limit has cut short must not go unseen."""
    if not supervisor.is_overdue:
        return outcome
    if not outcome.status.failures:
        late = CannotJudge(Reason.TOO_LARGE, "the check ran past the time limit (--tvm-timeout)")
        return replace(outcome, status=status_of(case, [late.failure]))
    supervisor.note("the time limit (--tvm-timeout) has cut short the diagnosis of some failures")
    return outcome


def is_under_way() -> bool:
    """Tell the plugin's own calls of TVM from those of a test."""
    return bool(_under_way)


@contextmanager
def _checking(case: Case, settings: Settings) -> Iterator[None]:
    with _one_at_a_time, ExitStack() as stack:
        _under_way.append(case)
        stack.callback(_under_way.pop)
        for scope in (tamed_warnings(), no_trace_log(), seeded(f"{case.seed} source")):
            stack.enter_context(scope)
        if settings.speedups:
            stack.enter_context(one_collection())
            stack.enter_context(quick_decompositions())
        yield


def _capture_and_verify(case: Case, supervisor: Supervisor) -> Outcome:
    """Let the source framework capture the model, and then verify it."""
    for inputs in (case.inputs, case.kwargs, *case.more_inputs):
        values.require_shallow("the inputs", inputs)
    with supervisor.capturing():
        with failing_as(SourceError, "the frontend cannot take the model"):
            subject = _subject_of(case, supervisor)
            unspecified = subject.frontend.why_unspecified() if case.is_automatic else None
            if not unspecified:
                subject.capture()
        if supervisor.settings.isolate == "all" and not unspecified:
            subject.frontend.warm_up()
    outcome = Outcome(Inconclusive(unspecified)) if unspecified else _verify_captured(subject)
    return replace(outcome, framework_version=subject.frontend.framework_version)


def _subject_of(case: Case, supervisor: Supervisor) -> Subject:
    """Choose the kind of subject. The rest of a check is the same for all kinds."""
    if case.passes is not None:
        return PassResult(case if is_ir(case.model) else imported(case, supervisor), supervisor)
    frontend = open_frontend(case)
    if isinstance(frontend, HandBuilt):
        return HandBuiltIR(frontend, supervisor)
    return Model(frontend, supervisor)


def _verify_captured(subject: Subject) -> Outcome:
    """Run the reference where that can come first, and then all that calls TVM."""
    case, supervisor, settings = subject.case, subject.supervisor, subject.supervisor.settings
    if any(map(supervisor.needs_worker, settings.targets)):
        with suppress(NoChild, ChildDied):  # Starting it must not count against the time limit.
            WORKER.call(in_worker.start, (), None)
    with supervisor.capturing():
        inputs = Inputs(subject.oracle())
        is_sure_to_run = not (case.unverified or case.verified_text)
        if is_sure_to_run and subject.oracle_can_run_first and inputs.are_known:
            _ = inputs.expected  # A model that cannot run is no concern of TVM's.

    def work() -> Outcome:
        outcome = _verify_module(subject, inputs, settings.targets)
        outcome = with_other_wrong_ops(outcome, subject, inputs, _catching_failures)
        is_buildable = outcome.ir is not None and subject.program.has_entry()
        if settings.lowering is Lowering.NONE or not is_buildable:
            return outcome
        samples = list(inputs.arguments().values()) if outcome.status.outputs else []
        return replace(outcome, lowered=lowered(subject.program, samples, supervisor))

    outcome = supervisor.run_importers(work)
    framework_failed = outcome.ir is None and outcome.status.reason is Reason.NO_REFERENCE
    if settings.isolate == "all" and framework_failed:
        # Being in a fork may be the cause, and that would be our doing. TVM has not been reached.
        return supervisor.run(work, Where.HERE)
    return outcome


def _verify_module(subject: Subject, inputs: Inputs, targets: Sequence[Target]) -> Outcome:
    def verify_extra(extra: ExtraCheck) -> Status:
        return _verify_function(extra.subject, extra.inputs, targets)

    status = _verify_function(subject, inputs, targets)
    has_run = status.matched or status.not_run or any(f.target for f in status.failures)
    if subject.text.ir is None or not has_run:
        return Outcome(status, *subject.text)

    is_right = not status.failures and status.outputs
    opinion = subject.second_opinion(inputs, status.outputs or []) if is_right else None
    if opinion:
        failures = list(filter(None, map(opinion.subject.counts, verify_extra(opinion).failures)))
        status = _joined(subject, status, failures, {})

    ran, reasons = _functions_that_ran(subject), {}
    for name in subject.other_functions():
        other = subject.other_function(name)
        if isinstance(other, Reason):
            reasons[name] = other
            continue
        found = verify_extra(other)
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
