"""Run one function on every target, and hold it against its reference."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pytest_tvmir.check.comparer import Suspect
from pytest_tvmir.check.diagnosis.search import diagnose
from pytest_tvmir.check.diagnosis.tvmscript import with_script
from pytest_tvmir.check.diagnosis.wrong_build import failing_build_pass, wrong_build_pass
from pytest_tvmir.check.execution import Execution, Run
from pytest_tvmir.check.limits import limit_behind
from pytest_tvmir.check.more_samples import add_samples
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.probes.search import Finding, Prober
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.runs import Runs
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import gpu_target, targets_for
from pytest_tvmir.check.ties import outputs_with_ties
from pytest_tvmir.core.errors import NumericsError, SourceError
from pytest_tvmir.core.failure import Blame, Culprit, Failure, Stage, Step, Ties, failure_of
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.samples import FIRST, PROBE, Origin
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import Diagnosable
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.ir.orderings import may_order_ties, orderings
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets.schedules import is_for_a_gpu
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.comparison import as_array, compare

_QUICK_SECONDS = 1.0  # An audit runs a slower module on its first inputs only.


class Trial:
    def __init__(self, reference: Reference, supervisor: Supervisor) -> None:
        self.reference, self._supervisor = reference, supervisor
        self.runs = Runs(reference, supervisor)
        self._may_order_ties = False
        self._has_diagnosed = self._has_run = False

    def run(self, program: Program, printed: NormalForm) -> Outcome:
        reference = self.reference
        _ = reference.expected
        is_slow = (
            isinstance(reference, ModuleBefore)
            and reference.case.seeks_doubts
            and reference.seconds > _QUICK_SECONDS
        )
        # Large inputs would only show what a narrowing costs.
        if self.runs.narrowed_to is None and not (is_slow or self._has_run):
            add_samples(
                reference, printed, bool(reference.case.kernels) or is_for_a_gpu(program.module)
            )
        self._has_run = True
        reference.adapt_to(printed)
        reached = printed.reached_from(program.entry_name())
        self._may_order_ties = may_order_ties(printed.ops) and any(
            orderings(program.module[name]) for name in reached
        )
        prober = self._prober(program, printed)
        executions, failures, matched = [], list[Failure](), []
        for target in self._targets(program):
            executions.append(execution := self._execute(program, target, prober))
            if prober and (finding := execution.found or self._supervisor.kept):
                failure = self._probe_failure(program, execution, prober, finding)
            else:
                failure = self._failure(program, execution)
            if failure:
                is_first = not failures and self.reference.case.passes is None
                failure = self._with_the_build(failure, program) if is_first else failure
                failures.append(self._described(failure, program))
            elif not execution.not_run:
                matched.append(target)
        outputs = next((e.outputs[FIRST] for e in executions if e.outputs), None)
        return Outcome(
            failures=tuple(replace(f, right_on=tuple(matched)) for f in dict.fromkeys(failures)),
            matched=tuple(matched),
            not_run={e.target.name: e.not_run for e in executions if e.not_run},
            weakness=self.runs.comparer.weakness() if matched else None,
            outputs=None
            if outputs is None
            else [as_array(leaf) for leaf in reference.own(outputs)],
        )

    def diagnosed(self, failure: Failure) -> Failure:
        """For one that came with no outputs."""
        reference = self.reference
        if failure.kind is SourceError or not isinstance(reference.frontend, Diagnosable):
            return failure
        try:
            expected = [] if reference.case.unverified else reference.expected[failure.sample]
        except SourceError as error:  # It had not run yet. Its fault comes first.
            return failure_of(error)
        sample = reference.samples[failure.sample]
        return self._diagnosed(Suspect(failure, sample, [], expected, reference.tolerance))

    def _targets(self, program: Program) -> list[Target]:
        asked = self._supervisor.settings.targets
        return [gpu_target(asked)] if self.reference.case.kernels else targets_for(program, asked)

    def _diagnosed(self, suspect: Suspect) -> Failure:
        frontend, failure = self.reference.frontend, suspect.failure
        is_expected = frontend.case.is_expected(failure)
        may_be_drift = frontend.case.seeks_doubts or failure.sample.origin is not Origin.GIVEN
        is_wanted = not (is_expected or self._has_diagnosed)  # Once is enough for all targets.
        if not isinstance(frontend, Diagnosable):
            return failure
        if not (is_wanted or (may_be_drift and failure.is_in_values)):
            return failure
        failure = diagnose(frontend, suspect, self._supervisor, with_repro=is_wanted)
        self._has_diagnosed |= not _is_inconclusive(failure)
        return failure

    def _execute(self, program: Program, target: Target, prober: Prober | None = None) -> Execution:
        def probe(run: Run, execution: Execution) -> Finding | None:
            if prober is None or any(self.runs.suspects(execution)):
                return None
            return prober.search(run)

        return self.runs.execute(program, target, probe)

    def _prober(self, program: Program, printed: NormalForm) -> Prober | None:
        reference = self.reference
        # A module before its passes rejects no input, so an index out of range would get through.
        is_possible = not (
            reference.case.has_fixed_reference or isinstance(reference, ModuleBefore)
        )
        has_bound = any(p.value is not None for p in reference.frontend.parameters() or ())
        if (
            is_possible
            and not (has_bound or self.runs.narrowed_to)
            and self._supervisor.settings.probe
        ):
            return Prober(reference, program, printed, self._supervisor)
        return None

    def _failure(self, program: Program, execution: Execution) -> Failure | None:
        if failure := execution.failure:
            # An importer that calls a function which TVM lacks is at fault.
            is_given = isinstance(self.reference.frontend, HandBuilt)
            limit = limit_behind(failure, program) if is_given else None
            return failure_of(limit) if limit else self.diagnosed(failure)
        found = (self._beyond_ties(program, s) for s in self.runs.suspects(execution))
        suspects = filter(None, found)
        for suspect in suspects:
            key = suspect.failure.sample
            if suspect.failure.kind is NumericsError and key.origin is Origin.GIVEN:
                others = (s for s in suspects if s.failure.sample.origin is Origin.GIVEN)
                suspect = _with_all_wrong_outputs(suspect, others)
            failure = self.reference.own_fault(key) or suspect.failure
            if failure.kind is not SourceError:
                failure = self._diagnosed(suspect)
            if not _is_inconclusive(replace(failure, sample=key)):
                return failure
        return None

    def _beyond_ties(self, program: Program, suspect: Suspect) -> Suspect | None:
        """What is left of a mismatch once every valid order of ties counts as right."""
        failure = suspect.failure
        if not (self._may_order_ties and failure.is_in_values and failure.target):
            return suspect
        expected = outputs_with_ties(self.reference.frontend, program, suspect, self._supervisor)
        if expected is None:
            return replace(
                suspect, failure=replace(failure, kind=SourceError, cause=Ties.UNDECIDED)
            )
        mismatch = compare(suspect.actual, expected, suspect.tolerance)
        if mismatch is None:
            return None
        return replace(suspect, failure=replace(failure, mismatch=mismatch), expected=expected)

    def _probe_failure(
        self, program: Program, execution: Execution, prober: Prober, finding: Finding
    ) -> Failure | None:
        reference, failure = self.reference, execution.failure
        if finding.mismatch:
            step = Step(Stage.COMPARE, reference.name, execution.target)
            failure = Failure.at(step, NumericsError, mismatch=finding.mismatch)
        if failure is None:
            return None
        sample = prober.sample(finding.inputs)
        failure = replace(failure, sample=PROBE, inputs=values.as_arguments(sample))
        actual, expected = list(finding.actual), list(finding.expected)
        suspect = self._beyond_ties(
            program, Suspect(failure, sample, actual, expected, reference.tolerance)
        )
        if suspect is None or suspect.failure.kind is SourceError:
            return None
        failure = self._diagnosed(suspect)
        return None if _is_inconclusive(failure) else failure

    def _with_the_build(self, failure: Failure, program: Program) -> Failure:
        """Neither an op nor the IR is at fault for what a pass of the build does to it."""
        if failure.kind is SourceError or failure.is_blamed_on(Blame.DRIFT):
            return failure
        if name := wrong_build_pass(self.runs, program, failure):
            failure = replace(failure, culprit=Culprit(Blame.BUILD, name))
        elif failure.culprit is None:
            failure = replace(failure, culprit=failing_build_pass(self.runs, program, failure))
        if isinstance(self.reference.frontend, HandBuilt) and not self.reference.case.is_expected(
            failure
        ):
            return with_script(self.runs.subject(failure, program), self._supervisor)
        return failure

    def _described(self, failure: Failure, program: Program) -> Failure:
        failure = replace(failure, caveat=self.reference.frontend.caveat_on(failure))
        if failure.mismatch and failure.mismatch.wrong and not failure.is_from_probe:
            failure = replace(failure, buffer=self._buffer(program, failure.mismatch.wrong[0][0]))
        if failure.sample.origin is Origin.MADE:
            sample = self.reference.samples[failure.sample]
            failure = replace(failure, inputs=values.as_arguments(sample))
        return failure

    def _buffer(self, program: Program, output: int) -> str | None:
        side = self.reference.observed(program).side_buffers()
        own = len(self.reference.expected[FIRST]) - len(side)
        return (dict(enumerate(program.buffer_names())) | dict(enumerate(side, own))).get(output)


def _is_inconclusive(failure: Failure) -> bool:
    """An input that the test did not give counts only where TVM is surely wrong."""
    is_doubtful = failure.kind is SourceError or failure.is_blamed_on(Blame.DRIFT)
    return is_doubtful and failure.sample.origin is not Origin.GIVEN


def _with_all_wrong_outputs(suspect: Suspect, others: Iterable[Suspect]) -> Suspect:
    """So that a known bug does not excuse an output that only a later sample gets wrong."""
    mismatch = suspect.failure.mismatch
    if mismatch is None or not mismatch.wrong:
        return suspect
    more = (
        pair for other in others if other.failure.mismatch for pair in other.failure.mismatch.wrong
    )
    mismatch = replace(mismatch, wrong=tuple(dict.fromkeys([*mismatch.wrong, *more])))
    return replace(suspect, failure=replace(suspect.failure, mismatch=mismatch))
