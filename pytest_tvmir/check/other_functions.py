"""Run the functions of a module that the test's inputs are not for, or say why not."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.module_before import ModuleBefore
from pytest_tvmir.check.passes import Passes, changed_functions
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.trial import Trial
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, Unavailable
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import Parameter
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.comparison import compare


class _NotRun(Exception):
    """Its text goes into the snapshot, so it is the same on every machine."""


def with_other_functions(
    outcome: Outcome, reference: Reference, program: Program, printed: NormalForm
) -> Outcome:
    frontend = reference.frontend
    entry = program.entry_name()
    names = [name for name in program.public_functions() if name != entry]
    ran, reasons = printed.reached_from(entry), {}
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
                found = _against_before(frontend, name, program.module, printed)
            except _NotRun as reason:
                reasons[name] = str(reason)
            else:
                failures = tuple(_in_function(failure, name) for failure in found.failures)
                outcome = _merged(outcome, replace(found, failures=failures))
                ran |= printed.reached_from(name)
    return replace(
        outcome, functions_not_run={n: why for n, why in reasons.items() if n not in ran}
    )


def _against_before(passes: Passes, name: str, module: Any, printed: NormalForm) -> Outcome:
    if name not in passes.printed_before.functions:
        raise _NotRun("it is new, so there is nothing to compare it with")
    case = passes.case
    made = replace(case, inputs=(), kwargs={}, more_inputs=(), reference=None, function=name)
    reference = _module_before(passes, made, passes.under_test)
    before = reference.frontend.program
    assert before is not None
    after = before.transformed(module)
    if not after.has_entry() or _signature(after.parameters()) != _signature(before.parameters()):
        raise _NotRun("the passes changed its parameters")
    try:
        reference.frontend.made_inputs()
    except SourceError:
        raise _NotRun("its inputs cannot be made") from None
    try:
        _ = reference.expected
    except (SourceError, Unavailable):
        if reference.needs_the_passes:
            raise _NotRun("it cannot be built without the passes, so it has no reference") from None
        raise _NotRun("it does not run before the passes") from None
    trial = Trial(reference, passes.supervisor)
    outcome = passes.with_blame(trial.run(after, printed), trial)
    if any(failure.kind is SourceError for failure in outcome.failures):
        raise _NotRun("its result cannot be judged")
    return outcome


def _with_junk_and_all_buffers(
    outcome: Outcome, passes: Passes, first: Sample, after: Program, printed: NormalForm
) -> Outcome:
    """`reference=` says nothing of what a PrimFunc reads from its outputs, or writes elsewhere."""
    case, before = passes.case, passes.program
    is_open = case.reference is not None and before is passes.given and after.buffer_names()
    if outcome.failures or not outcome.outputs or not is_open:
        return outcome
    # The reference has vouched for the passes that the build needs.
    case = replace(case, reference=None, inputs=first.args, kwargs=first.kwargs)
    reference = _module_before(passes, case, under_test=())
    with suppress(SourceError, Unavailable):
        if not compare(
            outcome.outputs, reference.expected[FIRST][: len(outcome.outputs)], reference.tolerance
        ):
            trial = Trial(reference, passes.supervisor)
            found = passes.with_blame(trial.run(after, printed), trial)
            failures = tuple(f for f in found.failures if f.kind is not SourceError)
            return _merged(outcome, Outcome(failures=failures))
    return outcome


def _module_before(passes: Passes, case: Case, under_test: Collection[str]) -> ModuleBefore:
    frontend = HandBuilt(case)
    frontend.capture()
    frontend.program = frontend.given
    return ModuleBefore(frontend, under_test, passes.supervisor)


def _in_function(failure: Failure, name: str) -> Failure:
    inputs = (*failure.inputs, f"function={name!r}") if failure.inputs else ()
    return replace(failure, function=name, inputs=inputs)


def _merged(outcome: Outcome, found: Outcome) -> Outcome:
    wrong = {failure.target for failure in found.failures}
    matched = tuple(t for t in outcome.matched if t not in wrong and t.name not in found.not_run)
    failures, not_run = (*outcome.failures, *found.failures), {**found.not_run, **outcome.not_run}
    return replace(outcome, failures=failures, matched=matched, not_run=not_run)


def _signature(parameters: Iterable[Parameter]) -> list[Any]:
    """What a caller sees. Passes make new symbols for the same sizes."""
    return [
        (
            p.kind,
            p.dtype,
            [s if isinstance(s, int) else None for s in p.sizes or ()],
            _signature(p.fields),
        )
        for p in parameters
    ]
