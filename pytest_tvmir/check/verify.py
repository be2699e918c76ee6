"""Find out whether a subject computes what its oracle says.

`verify` calls the importer or the passes, runs the IR on each target, and compares the outputs of
every sample. IR that passes have made is interpreted too. A mismatch counts only after the order of
ties and a fault of the oracle have been ruled out. The first failure is then diagnosed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pytest_tvmir.check.diagnose.search import Diagnosis, is_drift_or_capture
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.inputs.further import add_further_samples
from pytest_tvmir.check.inputs.probes import Prober
from pytest_tvmir.check.inputs.slots import Slots
from pytest_tvmir.check.interpreted import counts, interpret, joined, note_a_missing_device
from pytest_tvmir.check.judge.oracle import Counterexample, Outputs
from pytest_tvmir.check.judge.ties import beyond_loop_order, beyond_ties, orders_elements
from pytest_tvmir.check.running.execution import Execution, Run, limit_that_explains
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import CheckError, NumericsError, SourceError
from pytest_tvmir.core.failure import Blame, Failed, Failure, Reason, failure_of
from pytest_tvmir.core.outcome import Inconclusive, Right, Runs, Status, Wrong
from pytest_tvmir.core.samples import FIRST, Origin, Sample
from pytest_tvmir.core.targets import INTERPRETER, Target
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import as_array
from pytest_tvmir.tensors.dtypes import is_inexact


def verify(harness: Harness, diagnosis: Diagnosis) -> Status:
    """Convert the subject, run it unless there is no need to, and return its status."""
    subject, case = harness.subject, harness.subject.case
    try:
        subject.convert()
        if subject.text.preamble + (subject.text.ir or "") == case.verified_text:
            return Inconclusive(Reason.UNCHANGED)
        if case.unverified:
            return Inconclusive(Reason.UNVERIFIED)
        subject.prepare_to_run()
        return _Verification(harness, diagnosis).status()
    except (Failed, CheckError) as error:
        return status_of(case, [diagnosis.before_any_run(failure_of(error))])


class _TargetResult(NamedTuple):
    execution: Execution
    counterexample: Counterexample | None


class _Verification:
    """The runs of a subject that has been converted."""

    def __init__(self, harness: Harness, diagnosis: Diagnosis) -> None:
        self._harness = harness
        self._diagnosis = diagnosis
        self._subject = harness.subject
        self._oracle = harness.oracle
        self._inputs = harness.inputs
        self._may_have_ties = orders_elements(self._subject.program, self._subject.printed)

    def status(self) -> Status:
        """Choose the inputs, interpret the IR, run it on each target, and return the status."""
        harness = self._harness
        self._add_samples()

        interpreted = interpret(harness)
        by_the_interpreter = self._first_that_counts(interpreted.counterexamples)
        is_right_interpreted = interpreted.outputs is not None and by_the_interpreter is None

        results = [self._run(target) for target in harness.targets()]
        if is_right_interpreted:
            results = [result for result in results if counts(harness, *result)]
        runs = self._summary(results, interpreted.outputs)

        # An oracle's own fault is the same on every target, and is given once.
        found = list({each.failure: each for _, each in results if each}.values())
        if by_the_interpreter:
            found = joined(self._described(by_the_interpreter), found)
            runs = replace(runs, matched=())
        if found:
            return self._status_after_failures(found, runs)
        return self._status_without_failures(runs, is_right_interpreted)

    def _status_after_failures(self, found: Sequence[Counterexample], runs: Runs) -> Status:
        # The diagnosis runs the samples many times, so the further ones that passed are dropped.
        failing = {each.failure.sample for each in found}
        self._inputs.keep(lambda key: key in failing)
        first = self._diagnosis.after_the_runs(found[0].but(right_on=runs.matched))
        others = [replace(other.failure, right_on=runs.matched) for other in found[1:]]
        return status_of(self._subject.case, [first, *others], runs)

    def _status_without_failures(self, runs: Runs, is_right_interpreted: bool) -> Status:
        """Return Right, provided that something ran and that wrong IR would not have matched."""
        subject, inputs = self._subject, self._inputs
        if fault := subject.hidden_fault(inputs, runs.matched):
            return status_of(subject.case, [fault], replace(runs, matched=()))
        if is_right_interpreted:
            note_a_missing_device(self._harness, runs)
            runs = replace(runs, matched=runs.matched or (INTERPRETER,))
        if not runs.matched:
            return Inconclusive(Reason.NO_DEVICE, not_run=runs.not_run)
        if weakness := self._harness.judge.weakness(inputs.expected, inputs.are_made):
            return Inconclusive(Reason.WEAK, detail=weakness, **runs.as_keywords())
        return Right(**runs.as_keywords())

    def _summary(self, results: Sequence[_TargetResult], interpreted: Outputs | None) -> Runs:
        """Say which targets matched, which did not run, and what the first sample gave."""
        matched, not_run = [], {}
        for execution, found in results:
            if execution.not_run:
                not_run[execution.target.name] = execution.not_run
            elif found is None:
                matched.append(execution.target)
        built = (execution.outputs[FIRST] for execution, _ in results if execution.outputs)
        outputs = next(built, interpreted)
        if outputs:
            outputs = [as_array(output) for output in self._oracle.own_outputs(outputs)]
        return Runs(matched=tuple(matched), not_run=not_run, outputs=outputs)

    def _add_samples(self) -> None:
        _ = self._inputs.expected  # The oracle settles the first inputs, which the others vary.
        if self._has_further_inputs:
            add_further_samples(self._slots(), self._harness.supervisor)

    @property
    def _has_further_inputs(self) -> bool:
        is_wanted = self._subject.case.further_inputs is not False
        return is_wanted and self._oracle.takes_any_inputs and self._subject.program.has_entry()

    def _slots(self) -> Slots:
        return Slots(self._inputs, self._harness.dictionary, self._subject.precision)

    def _run(self, target: Target) -> _TargetResult:
        """Build for one target, run all samples, and find the first failure that counts."""
        harness, program = self._harness, self._subject.program
        prober = self._prober(target)

        def probe(run: Run, execution: Execution) -> None:
            if prober and not any(harness.counterexamples(execution)):
                prober.search(run)

        execution = harness.execute(program, target, probe)
        if execution.failure and not self._inputs.is_valid(execution.failure.sample):
            self._inputs.keep(self._inputs.is_valid)
            execution = harness.execute(program, target, probe)

        error = execution.failure
        probed = prober.counterexample(error) if prober else None
        if probed:
            found = self._first_that_counts([probed])
        elif error:
            found = self._mismatch_before(error, execution.target) or self._of_an_error(error)
        else:
            found = self._first_that_counts(harness.counterexamples(execution))
        return _TargetResult(execution, self._described(found) if found else None)

    def _prober(self, target: Target) -> Prober | None:
        supervisor = self._harness.supervisor
        if not (supervisor.settings.probe and self._has_further_inputs):
            return None
        if self._oracle.is_a_module:  # It would be read, or built, again for each probe.
            return None
        return Prober(self._slots(), self._harness.judge, target, supervisor)

    def _mismatch_before(self, error: Failure, target: Target) -> Counterexample | None:
        """Look for a mismatch that an error on a later, generated sample would hide."""
        harness = self._harness
        if error.sample.origin is Origin.GIVEN or harness.supervisor.is_overdue:
            return None
        if self._subject.case.is_expected(error):
            return None
        earlier = harness.execute(self._subject.program, target, before=error.sample)
        return self._first_that_counts(harness.counterexamples(earlier))

    def _of_an_error(self, failure: Failure) -> Counterexample:
        """Make a counterexample of an error in the build or in a run."""
        found = self._harness.without_outputs(failure, self._inputs.expected[failure.sample])
        # An importer that calls a function which TVM lacks is at fault. A test's IR is not.
        if self._subject.starts_from_ir:
            limit = limit_that_explains(failure, self._subject.program)
            if limit:
                return replace(found, failure=limit)
        return self._diagnosis.with_wrong_op(found)

    def _first_that_counts(self, candidates: Iterable[Counterexample]) -> Counterexample | None:
        """Return the first counterexample that is not explained away.

        A sample that the test did not give counts only if TVM is surely wrong.
        """
        # This is lazy, since judging one sample may take many runs of the oracle.
        remaining = filter(None, map(self._beyond_ties, candidates))
        for found in remaining:
            if found.failure.finding:
                return found
            is_given = found.failure.sample.origin is Origin.GIVEN
            if is_given and found.failure.kind is NumericsError and self._subject.case.more_inputs:
                found = _with_all_wrong_outputs(found, remaining)
            found = self._diagnosis.with_wrong_op(self._unless_the_oracles_fault(found))
            failure = found.failure
            is_unsure = failure.kind is SourceError or is_drift_or_capture(failure)
            if not (is_unsure and failure.sample.is_further):
                return found
        return None

    def _unless_the_oracles_fault(self, found: Counterexample) -> Counterexample:
        """Put the oracle's own failure in place of TVM's, if it has one, such as being random."""
        key = found.failure.sample
        if key.origin is Origin.PROBE:
            return found
        expected = self._inputs.expected[FIRST if key.origin is Origin.AGAIN else key]
        fault = self._oracle.own_fault(found.sample, expected, found.actual)
        return replace(found, failure=fault or found.failure)

    def _beyond_ties(self, found: Counterexample) -> Counterexample | None:
        """Return what is left of a mismatch once any order of equal elements counts as right."""
        subject = self._subject
        before = subject.frontend.program if self._oracle.is_a_module else None
        if not (found.failure.is_in_values and (self._may_have_ties or before)):
            return found
        arguments = subject.frontend.arguments(found.sample)
        if before and not self._may_have_ties:
            return beyond_loop_order(found, before, arguments)
        return beyond_ties(
            found, subject.program, arguments, subject.source_graph, subject.supervisor
        )

    def _described(self, found: Counterexample) -> Counterexample:
        """Add what a message needs: a caveat, the output's name and the generated inputs."""
        failure = found.failure
        found = found.but(caveat=self._subject.frontend.caveat_on(failure) or failure.caveat)
        if failure.mismatch and failure.mismatch.wrong and not failure.is_from_probe:
            first_wrong, _ = failure.mismatch.wrong[0]
            found = found.but(output_name=self._output_name(first_wrong))
        if failure.sample.is_further:
            found = found.but(inputs=values.as_arguments(found.sample))
        return found

    def _output_name(self, output: int) -> str | None:
        program = self._subject.program
        added = self._oracle.observed(program).side_buffers()
        first_added = len(self._inputs.expected[FIRST]) - len(added)
        names = dict(enumerate(program.output_names()))
        for place, name in enumerate(added, first_added):
            names[place] = f"the buffer {name}"
        return names.get(output)


def _with_all_wrong_outputs(
    found: Counterexample, later: Iterable[Counterexample]
) -> Counterexample:
    """Add the outputs that only the test's later samples get wrong, lest a known bug hide them."""
    mismatch = found.failure.mismatch
    if mismatch is None or not mismatch.wrong:
        return found
    wrong = list(mismatch.wrong)
    for other in later:
        if other.failure.sample.is_further:
            break
        if other.failure.sample.origin is Origin.GIVEN and other.failure.mismatch:
            wrong += other.failure.mismatch.wrong
    return found.but(mismatch=replace(mismatch, wrong=tuple(dict.fromkeys(wrong))))


def status_of(
    case: Case, failures: Sequence[Failure], runs: Runs | None = None
) -> Wrong | Inconclusive:
    """Return Wrong if the failures show a fault of TVM's, and otherwise Inconclusive."""
    ran = runs.as_keywords() if runs else {}
    if reason := _why_inconclusive(case, failures):
        return Inconclusive(reason, tuple(failures), **ran)
    return Wrong(tuple(failures), **ran)


def _why_inconclusive(case: Case, failures: Sequence[Failure]) -> Reason | None:
    first = failures[0]
    if first.kind is SourceError:
        return first.reason or Reason.NO_REFERENCE
    if first.is_blamed_on(Blame.CAPTURE) and case.reference is None:
        return Reason.NO_REFERENCE
    if first.sample.is_further or not all(failure.is_in_values for failure in failures):
        return None
    if first.is_blamed_on(Blame.DRIFT):
        return Reason.DRIFT
    arrays = values.arrays_in(Sample(case.inputs, case.kwargs))
    if not all(np.isfinite(array).all() for array in arrays if is_inexact(array.dtype)):
        return Reason.NONFINITE_INPUTS
    return None
