"""Add a culprit and a repro to a failure. Whatever goes wrong in that, the failure stands."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.diagnose.module_script import ModuleScript
from pytest_tvmir.check.diagnose.repro import Candidate, first_repro, parts_of
from pytest_tvmir.check.diagnose.stepping import BuildSearch, Referee
from pytest_tvmir.check.diagnose.wrong_op import OpSearch
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judge.oracle import Counterexample
from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.core.case import Extent
from pytest_tvmir.core.errors import Classified, PluginError, SourceError
from pytest_tvmir.core.failure import Attachment, Blame, Culprit, Failed, Failure, Stage, failure_of
from pytest_tvmir.core.samples import AGAIN, FIRST
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends.graph import Diagnosable, Graph
from pytest_tvmir.ir.passes import LEGALIZING
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Tolerance

_BUILD_NOT_RULED_OUT = "The model is too large to interpret, so the op's build may be at fault too."


class Diagnosis:
    """The searches for one subject. `passes.blame` extends them to a test's own passes."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._subject = harness.subject
        self._case = harness.subject.case
        self._supervisor = harness.supervisor
        self._has_named_an_op = False

    def before_any_run(self, failure: Failure) -> Failure:
        """Diagnose a failure of the importer, of a pass, or of the check that IR is well formed."""
        if failure.kind is SourceError:
            return failure
        expected = []
        if self._subject.source_graph and not self._case.unverified:
            try:
                expected = self._harness.inputs.expected[failure.sample]
            except (Failed, SourceError) as error:  # A model that cannot run is no fault of TVM's.
                return failure_of(error)
        found = self.with_wrong_op(self._harness.without_outputs(failure, expected))
        return self._with_script(self._blamed_before_any_run(found))

    def after_the_runs(self, found: Counterexample) -> Failure:
        """Diagnose the first failure of a subject that has run on all targets."""
        return self._with_script(self._blamed_after_the_runs(found))

    def _blamed_before_any_run(self, found: Counterexample) -> Counterexample:
        return found

    def _blamed_after_the_runs(self, found: Counterexample) -> Counterexample:
        if not _may_be_a_fault(found.failure):
            return found
        return self._with_wrong_submodule(self._with_wrong_build_pass(found))

    def with_wrong_op(self, found: Counterexample) -> Counterexample:
        """Name the op once for all targets. The search also detects accumulated rounding."""
        failure, source = found.failure, self._subject.source_graph
        if source is None or failure.kind is SourceError or self._supervisor.is_overdue:
            return found
        # The search makes one call and sees only its outputs.
        if failure.sample == AGAIN or (failure.stage is Stage.COMPARE and not failure.mismatch):
            return found
        is_given = not failure.sample.is_further
        is_wanted = not (self._case.is_expected(failure) or self._has_named_an_op)
        drift_is_excused = failure.is_in_values and (self._case.is_automatic or not is_given)
        if not (is_wanted or drift_is_excused):
            return found
        failure = self._search_ops(source, found, with_repro=is_wanted)
        if is_given or not is_drift_or_capture(failure):
            self._has_named_an_op = True
        return replace(found, failure=failure)

    def _search_ops(self, source: Diagnosable, found: Counterexample, with_repro: bool) -> Failure:
        supervisor, failure, sample = self._supervisor, found.failure, found.sample
        best = supervisor.checkpoint(failure)  # What is found so far survives a crash.

        def search() -> None:
            graph, op = None, None
            try:
                with failing_as(SourceError, "it raised"):
                    graph = source.graph(sample)
                    frontend = self._subject.frontend
                    arguments = None if self._case.unverified else frontend.arguments(sample)
                    orders = failure.sample.is_further and self._harness.dictionary.uses.orders
                    culprit, op = OpSearch(graph, arguments, found, supervisor, orders).culprit()
            except (SourceError, PluginError) as error:
                culprit = Culprit(Blame.NO_STEP, stopped_by=failure_of(error))
            if supervisor.is_overdue:  # Parts failed for lack of time, so the blame means nothing.
                raise SourceError("the time limit ran out")
            best.set(replace(failure, culprit=culprit))
            if not with_repro or culprit.blame is Blame.CAPTURE:
                return
            with failing_as(SourceError, "it raised"):
                candidates = self._parts(source, graph, op, found)
                repro = self._first_repro(candidates, failure, found.tolerance)
            best.set(replace(best.value, repro=repro))

        try:
            supervisor.run_search(search)
        except Classified as error:
            stopped = Culprit(Blame.NO_STEP, stopped_by=failure_of(error))
            return replace(best.value, culprit=best.value.culprit or stopped)
        return best.value

    def _parts(
        self, source: Diagnosable, graph: Graph | None, op: int | None, found: Counterexample
    ) -> Iterator[Candidate]:
        """Yield the candidates for a repro: the smallest first, unless the whole is asked for."""
        witness = self._case.witness
        compares = found.failure.stage is Stage.COMPARE or witness is not None
        if graph and witness is not Extent.WHOLE:
            yield from parts_of(graph, [op, None], compares)
        if captured := source.captured_graph(found.sample):
            yield from parts_of(captured, [None], compares)
        if graph and witness is Extent.WHOLE:
            yield from parts_of(graph, [None], compares)

    def _first_repro(
        self, candidates: Iterable[Candidate], failure: Failure, tolerance: Tolerance
    ) -> Attachment | None:
        is_a_test = self._case.witness is not None
        return first_repro(candidates, failure, tolerance, self._supervisor, is_a_test)

    def _with_wrong_build_pass(self, found: Counterexample) -> Counterexample:
        """Blame a pass of the build, in place of an op, if the IR is right before that pass."""
        program, failure = self._subject.program, found.failure
        earlier = failure.culprit
        op = earlier if failure.is_blamed_on(Blame.OP) else None
        if self._case.is_expected(failure) or failure.finding or self._supervisor.is_overdue:
            return found
        referee = Referee(self._harness, found)
        search = BuildSearch(self._harness, found, referee)
        culprit = search.culprit(program, search.is_right_before_it(program))
        if referee.is_too_large and op and not culprit:
            return found.but(advice=failure.advice or _BUILD_NOT_RULED_OUT)
        if culprit is None or (earlier and culprit.blame is Blame.LOWERING):
            return found
        if op and culprit.name in LEGALIZING:
            return found.but(culprit=replace(op, converter=None, legalizer=culprit.name))
        return found.but(culprit=culprit, caveat=None)

    def _with_wrong_submodule(self, found: Counterexample) -> Counterexample:
        failure, subject, supervisor = found.failure, self._subject, self._supervisor
        source, target = subject.submodules, failure.target
        is_open = failure.stage is Stage.COMPARE and not failure.culprit
        if not (source and target and is_open) or self._case.is_expected(failure):
            return found

        def run(program: Program) -> list[Any]:
            arguments = {FIRST: subject.frontend.arguments(found.sample)}
            return execute(program, target, arguments, supervisor).outputs[FIRST]

        def search() -> str | None:
            with Attempt():
                return source.first_wrong_submodule(found.sample, run, found.tolerance)
            return None

        with suppress(Failed):
            if name := supervisor.run_search(search):
                return found.but(culprit=Culprit(Blame.SUBMODULE, name))
        return found

    def _with_script(self, found: Counterexample) -> Failure:
        """Write the repro of a subject that has no graph of ops."""
        failure, supervisor = found.failure, self._supervisor
        is_wanted = _may_be_a_fault(failure) and not self._case.is_expected(failure)
        if not is_wanted or supervisor.is_overdue or self._subject.source_graph:
            return failure
        if failure.is_interpreted:  # Plain calls of TVM would not show it.
            return failure
        tolerance = self._harness.oracle.repro_tolerance or found.tolerance
        try:
            repro = supervisor.run_search(
                lambda: self._first_repro(self._scripts(found), failure, tolerance)
            )
        except Failed:
            return failure
        return replace(failure, repro=repro)

    def _scripts(self, found: Counterexample) -> Iterator[Candidate]:
        subject = self._subject
        if subject.frontend.writes_scripts:
            yield functools.partial(subject.frontend.script_start, found.sample, found.expected)
        elif not subject.starts_from_ir:
            return
        script = self._module_script(found)
        if script and script.program.function_kind != "relay.Function":
            if script.before:
                yield functools.partial(script.start, applies_passes=True)
            yield functools.partial(script.start, applies_passes=False)

    def _module_script(self, found: Counterexample) -> ModuleScript | None:
        subject, oracle, failure = self._subject, self._harness.oracle, found.failure
        if failure.stage is Stage.IMPORT:
            return None
        if not (failure.target and found.expected):
            return ModuleScript(subject.program, failure.target)
        compares = failure.stage is Stage.COMPARE or self._case.witness is not None
        return ModuleScript(
            oracle.observed(subject.program),
            failure.target,
            subject.frontend.arguments(found.sample),
            found.expected if compares else (),
            keeps_dtypes=not failure.is_in_values,
        )


def is_drift_or_capture(failure: Failure) -> bool:
    """Say whether every op was right, and the blame lies with rounding or with the capture."""
    return failure.is_blamed_on(Blame.DRIFT) or failure.is_blamed_on(Blame.CAPTURE)


def _may_be_a_fault(failure: Failure) -> bool:
    return failure.kind is not SourceError and not failure.is_blamed_on(Blame.DRIFT)
