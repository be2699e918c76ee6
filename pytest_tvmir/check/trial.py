"""Run one function on every target, and hold it against its reference."""

from __future__ import annotations

from dataclasses import replace

from pytest_tvmir.check.diagnosis.search import diagnose
from pytest_tvmir.check.diagnosis.wrong_op import Suspect
from pytest_tvmir.check.execution import Execution, Run, execute
from pytest_tvmir.check.module_before import ModuleBefore
from pytest_tvmir.check.probes.search import Finding, Prober
from pytest_tvmir.check.reference import Outputs, Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Blame, Failure
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.samples import FIRST, PROBE
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import Diagnosable
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.comparison import as_array


class Trial:
    def __init__(self, reference: Reference, supervisor: Supervisor) -> None:
        self._reference, self._supervisor = reference, supervisor
        self._has_diagnosed = False

    def run(self, program: Program, printed: NormalForm) -> Outcome:
        _ = self._reference.expected
        prober = self._prober(program, printed)
        executions, failures, matched = [], [], []
        for target in self._supervisor.settings.targets:
            executions.append(execution := self._execute(program, target, prober))
            if prober and (finding := execution.found or self._supervisor.kept):
                failure = self._probe_failure(execution, prober, finding)
            else:
                failure = self._failure(execution)
            if failure:
                failures.append(failure)
            elif not execution.not_run:
                matched.append(target)
        outputs = next((e.outputs[FIRST] for e in executions if e.outputs), None)
        return Outcome(
            failures=tuple(replace(f, right_on=tuple(matched)) for f in dict.fromkeys(failures)),
            matched=tuple(matched),
            not_run={e.target.name: e.not_run for e in executions if e.not_run},
            weakness=self._reference.weakness() if matched else None,
            outputs=None if outputs is None else [as_array(leaf) for leaf in outputs],
        )

    def fails_alike(self, failure: Failure, program: Program) -> bool:
        execution = self._execute(program, failure.target or LLVM)
        if execution.failure:
            return execution.failure.kind is failure.kind
        return self._reference.first_mismatch(execution) is not None

    def diagnosed(self, failure: Failure, actual: Outputs | None = None) -> Failure:
        reference, case = self._reference, self._reference.case
        is_expected = case.is_expected(failure)
        is_wanted = not is_expected or (case.seeks_doubts and failure.is_in_values)
        if self._has_diagnosed or failure.kind is SourceError or not is_wanted:
            return failure
        self._has_diagnosed = True  # Once is enough, however many targets fail.
        if not isinstance(reference.frontend, Diagnosable):
            return failure
        expected = [] if case.unverified else reference.expected[failure.sample]
        sample = reference.samples[failure.sample]
        suspect = Suspect(failure, sample, actual or [], expected, reference.tolerance)
        return diagnose(reference.frontend, suspect, self._supervisor, with_repro=not is_expected)

    def _execute(self, program: Program, target: Target, prober: Prober | None = None) -> Execution:
        def probe(run: Run, execution: Execution) -> Finding | None:
            if prober is None or self._reference.first_mismatch(execution):
                return None
            return prober.search(run)

        self._supervisor.keep(None)
        return execute(program, target, self._reference.arguments(), self._supervisor, probe)

    def _prober(self, program: Program, printed: NormalForm) -> Prober | None:
        reference = self._reference
        # A module before its passes rejects no input, so an index out of range would get through.
        is_possible = not (
            reference.case.has_fixed_reference or isinstance(reference, ModuleBefore)
        )
        if is_possible and self._supervisor.settings.probe:
            return Prober(reference, program, printed, self._supervisor)
        return None

    def _failure(self, execution: Execution) -> Failure | None:
        if execution.failure:
            return self.diagnosed(execution.failure)
        if not (failure := self._reference.first_mismatch(execution)):
            return None
        own_fault = self._reference.own_fault(failure.sample)
        return own_fault or self.diagnosed(failure, execution.outputs[failure.sample])

    def _probe_failure(
        self, execution: Execution, prober: Prober, finding: Finding
    ) -> Failure | None:
        reference, failure = self._reference, execution.failure
        if finding.mismatch:
            failure = reference.failure(finding.mismatch, execution.target, PROBE)
        if failure is None:
            return None
        sample = prober.sample(finding.inputs)
        failure = replace(failure, sample=PROBE, inputs=values.as_arguments(sample))
        if isinstance(reference.frontend, Diagnosable):
            suspect = Suspect(
                failure, sample, finding.actual, finding.expected, reference.tolerance
            )
            failure = diagnose(reference.frontend, suspect, self._supervisor)
        return None if failure.is_blamed_on(Blame.DRIFT) else failure
