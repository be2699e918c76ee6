"""Convert, print, build, run and compare."""

from __future__ import annotations

from dataclasses import replace

from pytest_tvmir import frontends, numerics
from pytest_tvmir.dialects.programs import Program
from pytest_tvmir.errors import CheckError, ConversionError, SourceError
from pytest_tvmir.frontends.base import Source
from pytest_tvmir.pipeline.execution import Execution, execute
from pytest_tvmir.pipeline.guard import Guard
from pytest_tvmir.pipeline.oracle import Oracle
from pytest_tvmir.pipeline.pass_source import PassSource
from pytest_tvmir.pipeline.quiet import no_trace_log, tamed_warnings
from pytest_tvmir.records import LLVM, Case, Failure, Outcome, Settings, Target
from pytest_tvmir.seeding import seeded


def evaluate(case: Case, settings: Settings) -> Outcome:
    guard = Guard(settings)
    with tamed_warnings(), no_trace_log(), seeded(f"{case.seed} source"):
        try:
            with guard.capturing():
                source = (
                    frontends.open_source(case) if case.passes is None else PassSource(case, guard)
                )
                trial = _Trial(source, settings, guard)
                if not case.unverified and not source.is_referenced_by_tvm:
                    _ = trial.oracle.expected  # A model that cannot run is no concern of TVM's.
            return guard.importing(trial.run)
        except CheckError as error:
            return Outcome(failures=(Failure.of(error),), notes=tuple(guard.notes))


class _Trial:
    """TVM's part of a check. It may run in a child, so all that it finds is in the Outcome."""

    def __init__(self, source: Source, settings: Settings, guard: Guard) -> None:
        self.oracle = Oracle(source)
        self._source, self._settings, self._guard = source, settings, guard

    def run(self) -> Outcome:
        source, guard = self._source, self._guard
        with guard.stage(source.converting, ConversionError), seeded(f"{source.case.seed} convert"):
            converted = source.convert()
        printed = converted.print()
        outcome = Outcome(printed.text, printed.ops, converted.preamble)
        try:
            self._check(converted.program)
            if not source.case.unverified:
                outcome = self._verified(outcome, converted.program)
        except CheckError as error:
            if isinstance(error, ConversionError) and isinstance(source, PassSource):
                error = source.blame_input(error)
            outcome = replace(outcome, failures=(Failure.of(error),))
        if isinstance(source, PassSource) and outcome.failures:
            outcome = self._with_wrong_pass(outcome, source)
        return replace(outcome, notes=tuple(guard.notes))

    def _check(self, program: Program) -> None:
        with self._guard.stage("checking that the IR is well formed", ConversionError):
            program.check()

    def _execute(self, program: Program, target: Target) -> Execution:
        arguments = [self._source.arguments(sample) for sample in self._source.samples]
        return execute(program, target, arguments, self._guard)

    def _verified(self, outcome: Outcome, program: Program) -> Outcome:
        _ = self.oracle.expected
        executions = [self._execute(program, target) for target in self._settings.targets]
        failures, matched = [], []
        for execution in executions:
            if failure := self.oracle.failure_of(execution):
                failures.append(failure)
            elif not execution.not_run:
                matched.append(execution.target)
        if matched:
            right = ", ".join(target.name for target in matched)
            hint = f"{right} is right, so the IR is: look at this target's schedule and code"
            failures = [failure.with_details(hint) for failure in failures]
        weakness = self.oracle.weakness() if matched else None
        outputs = next((e.outputs[0] for e in executions if e.outputs), None)
        return replace(
            outcome,
            failures=tuple(dict.fromkeys(failures)),
            matched=tuple(matched),
            not_run=tuple(e.not_run for e in executions if e.not_run),
            warnings=(weakness,) if weakness else (),
            outputs=None if outputs is None else [numerics.as_array(leaf) for leaf in outputs],
        )

    def _with_wrong_pass(self, outcome: Outcome, source: PassSource) -> Outcome:
        first, *others = outcome.failures

        def fails_alike(program: Program) -> bool:
            try:
                self._check(program)
            except ConversionError:
                return first.error is ConversionError
            if first.error is ConversionError:
                return False
            execution = self._execute(program, first.target or LLVM)
            if execution.failure:
                return execution.failure.kind == first.kind
            return self.oracle.first_mismatch(execution) is not None

        if first.error is SourceError or outcome.matched:
            return outcome
        first = first.with_details(*source.first_wrong_pass(fails_alike))
        return replace(outcome, failures=(first, *others))
