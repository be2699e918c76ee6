"""Convert, print, build, run and compare."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from pytest_tvmir import frontends
from pytest_tvmir.check.diagnosis.search import diagnosed
from pytest_tvmir.check.diagnosis.wrong_op import Suspect
from pytest_tvmir.check.execution import Execution, execute, sample_suffix
from pytest_tvmir.check.passes import PassSource
from pytest_tvmir.check.probes.search import Finding, Prober
from pytest_tvmir.check.quiet import no_trace_log, tamed_warnings
from pytest_tvmir.check.reference import Oracle
from pytest_tvmir.check.speedups import speedups
from pytest_tvmir.check.supervisor import Guard
from pytest_tvmir.core.errors import CheckError, ConversionError, SourceError
from pytest_tvmir.core.records import LLVM, Case, Failure, Outcome, Settings, Target
from pytest_tvmir.frontends.interface import Converted, Source
from pytest_tvmir.ir.programs.base import Program, Run
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.seeding import seeded

_under_way: list[Case] = []


def evaluate(case: Case, settings: Settings) -> Outcome:
    quickly = speedups() if settings.speedups else nullcontext()
    _under_way.append(case)
    try:
        with tamed_warnings(), no_trace_log(), seeded(f"{case.seed} source"), quickly:
            return _evaluate(case, settings)
    finally:
        _under_way.pop()


def is_under_way() -> bool:
    """Tells our own calls to TVM's importers from a test's."""
    return bool(_under_way)


def _evaluate(case: Case, settings: Settings) -> Outcome:
    guard = Guard(settings)
    try:
        with guard.capturing():
            source = frontends.open_source(case) if case.passes is None else PassSource(case, guard)
            trial = _Trial(source, settings, guard)
            if not (case.unverified or case.verified_text or source.is_referenced_by_tvm):
                _ = trial.oracle.expected  # A model that cannot run is no concern of TVM's.
            if settings.isolate == "all":
                source.warm_up()
        return guard.importing(trial.run)
    except CheckError as error:
        return Outcome(failures=(Failure.of(error),), notes=tuple(guard.notes))


class _Trial:
    """TVM's part of a check. It may run in a child, so all that it finds is in the Outcome."""

    def __init__(self, source: Source, settings: Settings, guard: Guard) -> None:
        self.oracle = Oracle(source)
        self._source, self._settings, self._guard = source, settings, guard
        self._has_diagnosed = False

    def run(self) -> Outcome:
        source, guard, outcome = self._source, self._guard, Outcome()
        try:
            with (
                guard.stage(source.converting, ConversionError),
                seeded(f"{source.case.seed} convert"),
            ):
                imported = source.case.imported
                converted = (
                    source.convert() if imported is None else Converted(RelaxProgram(imported))
                )
            printed = converted.print()
            outcome = Outcome(printed.text, printed.ops, converted.preamble)
            self._check(converted.program)
            if outcome.text == source.case.verified_text:
                outcome = replace(outcome, is_unchanged=True)
            elif not source.case.unverified:
                outcome = self._verified(outcome, converted.program)
        except CheckError as error:
            if isinstance(error, ConversionError) and isinstance(source, PassSource):
                error = source.blame_input(error)
            outcome = replace(outcome, failures=(self._diagnosed(Failure.of(error)),))
        if isinstance(source, PassSource) and outcome.failures and outcome.ir:
            outcome = self._with_wrong_pass(outcome, source)
        return replace(outcome, notes=tuple(guard.notes))

    def _check(self, program: Program) -> None:
        with self._guard.stage("checking that the IR is well formed", ConversionError):
            program.check()

    def _execute(self, program: Program, target: Target, prober: Prober | None = None) -> Execution:
        def probe(run: Run, execution: Execution) -> Finding | None:
            if prober is None or self.oracle.first_mismatch(execution):
                return None
            return prober.search(run, target.name)

        self._guard.keep(None)
        arguments = [self._source.arguments(sample) for sample in self._source.samples]
        return execute(program, target, arguments, self._guard, probe)

    def _prober(self, program: Program, ir: str) -> Prober | None:
        source, mode = self._source, self._settings.probe
        is_fixed = source.case.reference is not None and not callable(source.case.reference)
        # A module before its passes rejects no input, so an index out of range would get through.
        if mode is None or is_fixed or source.is_referenced_by_tvm:
            return None
        return Prober(source, program, ir, mode, self.oracle.tolerance, self._guard)

    def _verified(self, outcome: Outcome, program: Program) -> Outcome:
        _ = self.oracle.expected
        prober = self._prober(program, outcome.ir or "")
        executions, failures, matched = [], [], []
        for target in self._settings.targets:
            executions.append(execution := self._execute(program, target, prober))
            finding = execution.found or self._guard.kept
            if prober and finding:
                failure = self._probe_failure(execution, prober, finding)
            else:
                failure = self._failure(execution)
            if failure:
                failures.append(failure)
            elif not execution.not_run:
                matched.append(target)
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
            not_run={e.target.name: e.not_run for e in executions if e.not_run},
            warnings=(weakness,) if weakness else (),
            outputs=None if outputs is None else [comparison.as_array(leaf) for leaf in outputs],
        )

    def _failure(self, execution: Execution) -> Failure | None:
        if execution.failure:
            return self._diagnosed(execution.failure, execution.failed_sample)
        if not (found := self.oracle.first_mismatch(execution)):
            return None
        index, mismatch = found
        failure = self.oracle.unsteady(index) or self.oracle.failure(
            mismatch, execution.target, sample_suffix(index)
        )
        return self._diagnosed(failure, index, execution.outputs[index])

    def _diagnosed(self, failure: Failure, index: int = 0, actual: Sequence[Any] = ()) -> Failure:
        source = self._source
        if self._has_diagnosed or failure.error is SourceError or source.case.is_expected(failure):
            return failure
        self._has_diagnosed = True  # Once is enough, however many targets fail.
        expected = (
            [] if source.case.unverified or not source.has_graph else self.oracle.expected[index]
        )
        suspect = Suspect(failure, actual, expected, self.oracle.tolerance)
        return diagnosed(source, source.samples[index], suspect, self._guard)

    def _probe_failure(
        self, execution: Execution, prober: Prober, finding: Finding
    ) -> Failure | None:
        failure = execution.failure
        if finding.mismatch:
            failure = self.oracle.failure(finding.mismatch, execution.target, " for a probe")
        if failure is None:
            return None
        failure = failure.with_details(*prober.pasteable(finding.inputs))
        suspect = Suspect(failure, finding.actual, finding.expected, self.oracle.tolerance)
        failure = diagnosed(self._source, prober.sample(finding.inputs), suspect, self._guard)
        return None if failure.is_drift else replace(failure, is_probes=True)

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

        if first.error is SourceError or outcome.matched or self._guard.is_overdue:
            return outcome
        first = first.with_details(*source.first_wrong_pass(fails_alike))
        return replace(outcome, failures=(first, *others))
