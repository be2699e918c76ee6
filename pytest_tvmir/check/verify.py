"""Find out whether a subject computes what its oracle says.

`verify` calls the importer or the passes, runs the IR on each target, and compares the outputs of
every sample. IR that passes have made is interpreted too. A mismatch counts only after the order of
ties and a fault of the oracle have been ruled out. The first failure is then diagnosed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pytest_tvmir.check.diagnose.search import Diagnosis
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.inputs.further import Candidates, add_further_samples
from pytest_tvmir.check.inputs.probes import Prober
from pytest_tvmir.check.interpreted import counts, interpret, joined, note_a_missing_device
from pytest_tvmir.check.judge.oracle import Counterexample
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

_Results = list[tuple[Execution, Counterexample | None]]


def verify(harness: Harness, diagnosis: Diagnosis) -> Status:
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


def status_of(
    case: Case, failures: Sequence[Failure], runs: Runs | None = None
) -> Wrong | Inconclusive:
    """Say whether some failures show a fault of TVM's."""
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


class _Verification:
    """The runs of a subject that has been converted."""

    def __init__(self, harness: Harness, diagnosis: Diagnosis) -> None:
        self._harness, self._diagnosis = harness, diagnosis
        self._subject, self._oracle, self._inputs = harness.subject, harness.oracle, harness.inputs
        self._may_have_ties = orders_elements(self._subject.program, self._subject.printed)

    def status(self) -> Status:
        subject, inputs = self._subject, self._inputs
        self._add_samples()
        interpreted = interpret(self._harness)
        by_the_interpreter = self._first_that_counts(interpreted.counterexamples)
        results = self._run_targets()
        is_vouched_for = interpreted.outputs is not None and by_the_interpreter is None
        if is_vouched_for:
            results = [result for result in results if counts(self._harness, *result)]

        outputs = next((e.outputs[FIRST] for e, _ in results if e.outputs), interpreted.outputs)
        matched = tuple(e.target for e, found in results if not (found or e.not_run))
        runs = Runs(
            matched=() if by_the_interpreter else matched,
            not_run={e.target.name: e.not_run for e, _ in results if e.not_run},
            outputs=outputs and list(map(as_array, self._oracle.own_outputs(outputs))),
        )
        # An oracle's own fault is the same on every target, and is given once.
        found = list({f.failure: f for _, f in results if f}.values())
        if by_the_interpreter:
            found = joined(self._described(by_the_interpreter), found)
        if found:
            inputs.keep({each.failure.sample for each in found}.__contains__)
            first = self._diagnosis.after_the_runs(found[0].but(right_on=runs.matched))
            others = (replace(other.failure, right_on=runs.matched) for other in found[1:])
            return status_of(subject.case, [first, *others], runs)
        if fault := subject.hidden_fault(inputs, runs.matched):
            return status_of(subject.case, [fault], replace(runs, matched=()))
        if is_vouched_for:
            note_a_missing_device(self._harness, runs)
            runs = replace(runs, matched=runs.matched or (INTERPRETER,))
        if not runs.matched:
            return Inconclusive(Reason.NO_DEVICE, not_run=runs.not_run)
        if weakness := self._harness.judge.weakness(inputs.expected, inputs.are_made):
            return Inconclusive(Reason.WEAK, detail=weakness, **runs.as_keywords())
        return Right(**runs.as_keywords())

    def _add_samples(self) -> None:
        _ = self._inputs.expected
        if self._has_further_inputs:
            candidates, dictionary = self._candidates(), self._harness.dictionary
            if not add_further_samples(self._inputs, candidates, dictionary):
                self._harness.supervisor.note("some large programs ran only a few further inputs")

    @property
    def _has_further_inputs(self) -> bool:
        is_wanted = self._subject.case.further_inputs is not False
        return is_wanted and self._oracle.takes_any_inputs and self._subject.program.has_entry()

    def _candidates(self) -> Candidates:
        harness = self._harness
        return Candidates(
            self._inputs, harness.dictionary, self._subject.precision, harness.supervisor
        )

    def _run_targets(self) -> _Results:
        return list(map(self._run, self._harness.targets()))

    def _run(self, target: Target) -> tuple[Execution, Counterexample | None]:
        harness, subject, prober = self._harness, self._subject, self._prober(target)

        def probe(run: Run, execution: Execution) -> None:
            if prober and not any(harness.counterexamples(execution)):
                prober.search(run)

        execution = harness.execute(subject.program, target, probe)
        if execution.failure and not self._inputs.is_valid(execution.failure.sample):
            self._inputs.keep(self._inputs.is_valid)
            execution = harness.execute(subject.program, target, probe)
        if prober and (probed := prober.counterexample(execution.failure)):
            found = self._first_that_counts([probed])
        elif execution.failure:
            found = self._before_an_error(execution) or self._of_an_error(execution.failure)
        else:
            found = self._first_that_counts(harness.counterexamples(execution))
        return execution, self._described(found) if found else None

    def _prober(self, target: Target) -> Prober | None:
        harness, supervisor = self._harness, self._harness.supervisor
        # A module would be read, or built, again for each probe.
        if not (supervisor.settings.probe and self._has_further_inputs) or self._oracle.is_a_module:
            return None
        return Prober(
            self._inputs, self._candidates(), harness.dictionary, harness.judge, target, supervisor
        )

    def _before_an_error(self, execution: Execution) -> Counterexample | None:
        """An error on a generated sample must not hide a mismatch on an earlier one."""
        harness, error = self._harness, execution.failure
        if not error or error.sample.origin is Origin.GIVEN or harness.supervisor.is_overdue:
            return None
        if self._subject.case.is_expected(error):
            return None
        earlier = harness.execute(self._subject.program, execution.target, before=error.sample)
        return self._first_that_counts(harness.counterexamples(earlier))

    def _of_an_error(self, failure: Failure) -> Counterexample:
        found = self._harness.without_outputs(failure, self._inputs.expected[failure.sample])
        # An importer that calls a function which TVM lacks is at fault. A test's IR is not.
        if self._subject.starts_from_ir and (
            limit := limit_that_explains(failure, self._subject.program)
        ):
            return replace(found, failure=limit)
        return self._diagnosis.with_wrong_op(found)

    def _first_that_counts(self, candidates: Iterable[Counterexample]) -> Counterexample | None:
        """A sample that the test did not give counts only if TVM is surely wrong."""
        remaining = filter(None, map(self._beyond_ties, candidates))
        has_more = bool(self._subject.case.more_inputs)
        for found in remaining:
            origin = found.failure.sample.origin
            if found.failure.finding:
                return found
            if origin is Origin.GIVEN and found.failure.kind is NumericsError and has_more:
                given = itertools.takewhile(lambda f: not f.failure.sample.is_further, remaining)
                found = _with_all_wrong_outputs(found, given)
            if origin is not Origin.PROBE:
                key = FIRST if origin is Origin.AGAIN else found.failure.sample
                expected = self._inputs.expected[key]
                fault = self._oracle.own_fault(found.sample, expected, found.actual)
                found = replace(found, failure=fault or found.failure)
            found = self._diagnosis.with_wrong_op(found)
            is_excused = any(map(found.failure.is_blamed_on, (Blame.DRIFT, Blame.CAPTURE)))
            is_unsure = found.failure.kind is SourceError or is_excused
            if not (is_unsure and found.failure.sample.is_further):
                return found
        return None

    def _beyond_ties(self, found: Counterexample) -> Counterexample | None:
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
        failure = found.failure
        found = found.but(caveat=self._subject.frontend.caveat_on(failure) or failure.caveat)
        if failure.mismatch and failure.mismatch.wrong and not failure.is_from_probe:
            found = found.but(output_name=self._output_name(failure.mismatch.wrong[0][0]))
        if failure.sample.is_further:
            found = found.but(inputs=values.as_arguments(found.sample))
        return found

    def _output_name(self, output: int) -> str | None:
        program = self._subject.program
        added = self._oracle.observed(program).side_buffers()
        first_added = len(self._inputs.expected[FIRST]) - len(added)
        names = {place: f"the buffer {name}" for place, name in enumerate(added, first_added)}
        return (dict(enumerate(program.output_names())) | names).get(output)


def _with_all_wrong_outputs(
    found: Counterexample, later: Iterable[Counterexample]
) -> Counterexample:
    """A known bug must not excuse an output that only a later sample gets wrong."""
    mismatch = found.failure.mismatch
    if mismatch is None or not mismatch.wrong:
        return found
    given = (other.failure for other in later if other.failure.sample.origin is Origin.GIVEN)
    more = (pair for failure in given if failure.mismatch for pair in failure.mismatch.wrong)
    return found.but(
        mismatch=replace(mismatch, wrong=tuple(dict.fromkeys([*mismatch.wrong, *more])))
    )
