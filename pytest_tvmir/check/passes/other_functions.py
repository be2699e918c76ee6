"""Run the functions of a module that the test's inputs are not for, or say why not."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.passes.blame import with_blame
from pytest_tvmir.check.passes.frontend import ADJOINT, Passes, changed_functions
from pytest_tvmir.check.passes.gradients import NotRun, check_adjoint
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.passes.narrowing import narrowest
from pytest_tvmir.check.passes.stages import Applied
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.trial import Trial
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import (
    BuildError,
    ExecutionError,
    Limit,
    OutOfReach,
    SourceError,
    Unavailable,
)
from pytest_tvmir.core.failure import Blame, Culprit, Failure, Stage
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.ir.passes import context_without
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.programs.tir import TirProgram
from pytest_tvmir.ir.releases import kind_of
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.comparison import compare

_REASONS = {
    Limit.SIGNATURE: "the passes changed its parameters",
    Limit.NO_INPUTS: "its inputs cannot be made",
    Limit.NEEDS_THE_PASSES: "it cannot be built without the passes, so it has no reference",
    Limit.DOES_NOT_RUN: "it does not run before the passes",
}


def with_other_functions(
    outcome: Outcome, reference: Reference, program: Program, printed: NormalForm
) -> Outcome:
    frontend = reference.frontend
    entry = program.entry_name()
    names = [name for name in program.public_functions() if name != entry]
    ran, reasons = _reached(program, printed), {}
    if not isinstance(frontend, Passes):
        reasons = dict.fromkeys(names, f"the inputs are for {entry}")
    else:
        were_public = set(frontend.given.public_functions()) & printed.functions.keys()
        names = sorted({*names, *were_public} - {entry})
        outcome = _with_junk_and_all_buffers(
            outcome, frontend, reference.samples[FIRST], program, printed
        )
        for name in changed_functions(names, frontend.printed_before, printed):
            try:
                found = _against_before(frontend, name, reference, printed)
            except NotRun as reason:
                reasons[name] = str(reason)
            else:
                failures = tuple(_in_function(failure, name) for failure in found.failures)
                outcome = _merged(outcome, replace(found, failures=failures))
                ran |= printed.reached_from(name) | {f"{name}_transform_params"}
    return replace(
        outcome, functions_not_run={n: why for n, why in reasons.items() if n not in ran}
    )


def run_trial(passes: Passes, trial: Trial, after: Program) -> Outcome:
    trial.runs.narrowed_to = narrowest(passes.given.module, passes.after, passes.under_test)
    calling = after.calling()
    trial.runs.casts_outputs = (
        any(old.dtype != new.dtype for old, new in calling.pairs()) if calling else False
    )
    outcome = trial.run(after, passes.printed_after)
    if passes.is_lowering_tir and any(failure.kind is BuildError for failure in outcome.failures):
        with context_without(passes.under_test.__contains__):  # Some cannot be applied twice.
            again = trial.run(after, passes.printed_after)
        outcome = outcome if any(f.kind is BuildError for f in again.failures) else again
    if not outcome.failures and (overrun := _new_overrun(passes, trial.reference, outcome)):
        return replace(outcome, failures=(overrun,), matched=())
    return with_blame(outcome, passes, trial.runs)


def _new_overrun(passes: Passes, reference: Reference, outcome: Outcome) -> Failure | None:
    """On the CPU, an access outside an argument may leave every value right."""
    before = reference.frontend.program
    if not (isinstance(before, TirProgram) and LLVM in outcome.matched and passes.changes):
        return None

    def overrun(applied: Applied, arguments: Sequence[Any]) -> str | None:
        stage = before.transformed(applied.after)
        assert isinstance(stage, TirProgram)
        return stage.overrun_argument(arguments) if stage.has_entry() else None

    for key, arguments in reference.arguments().items():
        if (name := overrun(passes.changes[-1], arguments)) and not before.why_undefined(arguments):
            label = next(applied.label for applied in passes.changes if overrun(applied, arguments))
            cause = f"the module after the passes goes outside the buffer {name}"
            return Failure(
                ExecutionError, Stage.RUN, "", LLVM, key, cause, culprit=Culprit(Blame.PASS, label)
            )
    return None


def _reached(program: Program, printed: NormalForm) -> set[str]:
    calling = program.calling()
    lifted = printed.reached_from(calling.lifted.name) if calling and calling.lifted else set()
    return printed.reached_from(program.entry_name()) | lifted


def _against_before(passes: Passes, name: str, main: Reference, printed: NormalForm) -> Outcome:
    old = passes.printed_before.functions
    primal = name if name in old else name.removesuffix(ADJOINT)
    if primal not in old or (primal != name and kind_of(passes.after[name]) != "Function"):
        raise NotRun("it is new, so there is nothing to compare it with")
    case = replace(passes.case, more_inputs=(), reference=None, function=primal)
    if not (main.frontend.program and main.frontend.program.entry_name() == primal):
        case = replace(case, inputs=(), kwargs={})
    try:
        reference = _module_before(passes, case, passes.under_test)
        before = reference.frontend.program
        assert before is not None
        if not passes.called_like(before).has_entry():
            raise NotRun(_REASONS[Limit.SIGNATURE])
        _ = reference.expected
    except (SourceError, Unavailable) as error:
        limit = error.limit if isinstance(error, OutOfReach) else Limit.DOES_NOT_RUN
        raise NotRun(_REASONS.get(limit, _REASONS[Limit.DOES_NOT_RUN])) from None
    if primal != name:
        return _adjoint(passes, name, reference)
    outcome = run_trial(passes, Trial(reference, passes.supervisor), passes.called_like(before))
    if any(failure.kind is SourceError for failure in outcome.failures):
        raise NotRun("its result cannot be judged")
    return outcome


def _adjoint(passes: Passes, name: str, before: ModuleBefore) -> Outcome:
    """Each step after the one that made it may be what is wrong with it."""
    having = [a for a in passes.changes if name in (str(v.name_hint) for v in a.after.functions)]

    def check(applied: Applied) -> Outcome:
        adjoint = RelaxProgram(applied.after)
        adjoint.entry = name
        return check_adjoint(before, adjoint, having[0].after[name], passes.supervisor)

    outcome = check(having[-1])
    if not outcome.failures:
        return outcome
    wrong = next((applied for applied in having[:-1] if check(applied).failures), having[-1])
    first, *others = outcome.failures
    return replace(
        outcome, failures=(replace(first, culprit=Culprit(Blame.PASS, wrong.label)), *others)
    )


def _with_junk_and_all_buffers(
    outcome: Outcome, passes: Passes, first: Sample, after: Program, printed: NormalForm
) -> Outcome:
    """`reference=` says nothing of what a PrimFunc reads from its outputs, or writes elsewhere."""
    case, before = passes.case, passes.program
    is_open = (
        case.reference is not None
        and before
        and before.module is not passes.after
        and after.buffer_names()
    )
    if outcome.failures or not outcome.outputs or not is_open:
        return outcome
    # The reference has vouched for the passes that the build needs.
    case = replace(case, reference=None, inputs=first.args, kwargs=first.kwargs)
    reference = _module_before(passes, case, under_test=())
    with suppress(SourceError, Unavailable):
        if not compare(
            outcome.outputs, reference.expected[FIRST][: len(outcome.outputs)], reference.tolerance
        ):
            found = run_trial(passes, Trial(reference, passes.supervisor), after)
            failures = tuple(f for f in found.failures if f.kind is not SourceError)
            return _merged(outcome, Outcome(failures=failures))
    return outcome


def _module_before(passes: Passes, case: Case, under_test: Collection[str]) -> ModuleBefore:
    frontend = HandBuilt(case)
    frontend.capture()
    passes.pair(frontend, frontend.given)
    return ModuleBefore(frontend, under_test, passes.supervisor)


def _in_function(failure: Failure, name: str) -> Failure:
    inputs = (*failure.inputs, f"function={name!r}") if failure.inputs else ()
    return replace(failure, function=name, inputs=inputs)


def _merged(outcome: Outcome, found: Outcome) -> Outcome:
    wrong = {failure.target for failure in found.failures}
    matched = tuple(t for t in outcome.matched if t not in wrong and t.name not in found.not_run)
    failures, not_run = (*outcome.failures, *found.failures), {**found.not_run, **outcome.not_run}
    return replace(outcome, failures=failures, matched=matched, not_run=not_run)
