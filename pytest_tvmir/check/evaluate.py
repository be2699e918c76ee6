"""Convert, print, build, run and compare."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np

from pytest_tvmir.check import in_worker
from pytest_tvmir.check.doubts import find_doubt
from pytest_tvmir.check.execution import require_well_formed
from pytest_tvmir.check.garbage import one_collection
from pytest_tvmir.check.kernels import scheduled_text
from pytest_tvmir.check.passes.blame import with_blame
from pytest_tvmir.check.passes.frontend import Passes
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.passes.other_functions import run_trial, with_other_functions
from pytest_tvmir.check.quiet import no_trace_log, tamed_warnings
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.trial import Trial
from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import CheckError, ConversionError, SourceError, UsageError
from pytest_tvmir.core.failure import Failed, Stage, Step, failure_of
from pytest_tvmir.core.outcome import Doubt, Outcome
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.choosing import open_frontend
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.frontends.torch.internals import quick_decompositions
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.text import NormalForm, normal_form
from pytest_tvmir.isolation.child import ChildDied
from pytest_tvmir.isolation.forking import NoChild
from pytest_tvmir.isolation.worker import WORKER
from pytest_tvmir.tensors.seeding import seeded

# A check patches torch, seeds the global generators and filters warnings, all for the process.
_one_at_a_time = threading.RLock()
_under_way: list[Case] = []


def evaluate(case: Case, settings: Settings) -> Outcome:
    with checking(case, settings):
        supervisor = Supervisor(settings)
        return concluded(case, supervisor, lambda: through(*captured(case, supervisor), supervisor))


@contextmanager
def checking(case: Case, settings: Settings) -> Iterator[None]:
    with _one_at_a_time, ExitStack() as stack:
        _under_way.append(case)
        stack.callback(_under_way.pop)
        for scope in (tamed_warnings(), no_trace_log(), seeded(f"{case.seed} source")):
            stack.enter_context(scope)
        for scope in (one_collection(), quick_decompositions()) if settings.speedups else ():
            stack.enter_context(scope)
        yield


def concluded(case: Case, supervisor: Supervisor, find: Callable[[], Outcome]) -> Outcome:
    try:
        outcome = find()
    except (Failed, CheckError) as error:
        outcome = Outcome(failures=(failure_of(error),))
    doubt = outcome.doubt or find_doubt(case, outcome)
    return replace(outcome, doubt=doubt, unverified=case.unverified, notes=supervisor.notes)


def is_under_way() -> bool:
    """Tells our own calls to TVM's importers from a test's."""
    return bool(_under_way)


def captured(case: Case, supervisor: Supervisor) -> tuple[Frontend, Doubt | None]:
    """The framework's part, up to the model that the importer gets."""
    for inputs in (case.inputs, case.kwargs, *case.more_inputs):
        values.require_shallow("the inputs", inputs)
    with supervisor.capturing():
        with failing_as(SourceError, "the frontend cannot take the model"):
            frontend = open_frontend(case) if case.passes is None else Passes(case, supervisor)
            if case.seeks_doubts and (doubt := frontend.why_unspecified()):
                return frontend, doubt
            frontend.capture()
        if supervisor.settings.isolate == "all":
            frontend.warm_up()
    return frontend, None


def through(frontend: Frontend, doubt: Doubt | None, supervisor: Supervisor) -> Outcome:
    """Run the reference, and then TVM."""
    case = frontend.case
    if doubt:
        return Outcome(doubt=doubt, framework_version=frontend.framework_version)
    if any(map(supervisor.needs_worker, supervisor.settings.targets)):
        with suppress(NoChild, ChildDied):  # Its start is no part of the check's time.
            WORKER.call(in_worker.start, (), None)
    with supervisor.capturing():
        reference = Reference(frontend)
        if isinstance(frontend, Passes) and case.reference is None:
            reference = ModuleBefore(frontend, frontend.under_test, supervisor)
        if not (case.unverified or case.verified_text) and reference.is_ready:
            _ = reference.expected  # A model that cannot run is no concern of TVM's.
    outcome = supervisor.importing(lambda: _convert_and_run(frontend, reference, supervisor))
    if (
        supervisor.settings.isolate == "all"
        and case.passes is None
        and _blames_the_framework(outcome)
    ):
        # Being in a fork may be the cause, which would be our doing. TVM has not been reached.
        outcome = supervisor.in_this_process(
            lambda: _convert_and_run(frontend, reference, supervisor)
        )
    return replace(outcome, framework_version=frontend.framework_version)


def _blames_the_framework(outcome: Outcome) -> bool:
    return outcome.ir is None and any(failure.kind is SourceError for failure in outcome.failures)


def _convert_and_run(frontend: Frontend, reference: Reference, supervisor: Supervisor) -> Outcome:
    """TVM's part of a check. It may run in a child, so all that it finds is in the Outcome."""
    case, trial, outcome = frontend.case, Trial(reference, supervisor), Outcome()

    try:
        program, printed = converted(frontend, supervisor)
        preamble = frontend.preamble if isinstance(frontend, Passes) else ""
        outcome = Outcome(printed.text, printed.ops, preamble)
        if not (isinstance(frontend, Passes) and frontend.is_lowering_tir):
            require_well_formed(program, supervisor)
        if case.function is not None:
            program.entry_name()  # Raises if there is no such function.
        if case.kernels:
            outcome = Outcome()  # If the schedule fails, there is no text.
            outcome = Outcome(scheduled_text(program, supervisor))
        if outcome.text == case.verified_text:
            return replace(outcome, is_unchanged=True)
        if case.unverified:
            return outcome
        program.size_bounds()  # Malformed ones are the test's fault, and would fail the build.
        if isinstance(frontend, Passes):
            program = frontend.pair(frontend, frontend.program or frontend.given)
            found = run_trial(frontend, trial, program)
        else:
            found = trial.run(program, printed)
        found = with_other_functions(found, reference, program, printed)
        return replace(found, ir=outcome.ir, ops=outcome.ops, preamble=preamble)
    except (Failed, CheckError) as error:
        outcome = replace(outcome, failures=(trial.diagnosed(failure_of(error)),))
        return (
            with_blame(outcome, frontend, trial.runs) if isinstance(frontend, Passes) else outcome
        )


def converted(frontend: Frontend, supervisor: Supervisor) -> tuple[Program, NormalForm]:
    case = frontend.case
    try:
        with supervisor.doing(Step(Stage.IMPORT, frontend.name), ConversionError):
            with seeded(f"{case.seed} convert"):
                convert = case.call_importer or frontend.convert
                ir = convert() if case.imported is None else case.imported
            if not (isinstance(ir, Program) or is_ir(ir)):
                raise UsageError(f"the {frontend.name} frontend gave a {type(ir).__name__}, not IR")
            function = None if isinstance(frontend, Passes) else case.function
            program = program_for(ir, len(case.inputs) + len(case.kwargs), function)
    except Failed as failed:
        if not isinstance(failed.__cause__, Exception):
            raise
        missing = tuple(sorted(frontend.missing_ops(failed.__cause__)))
        caveat = frontend.caveat_on(failed.failure)
        raise Failed(replace(failed.failure, missing_ops=missing, caveat=caveat)) from None
    frontend.program = frontend.program or program
    with failing_as(SourceError, f"the {frontend.name} frontend gave no weights by name"):
        weights = {name: np.asarray(array) for name, array in frontend.weights().items()}
    return program, normal_form(program.module, weights, frontend.shares_storage)
