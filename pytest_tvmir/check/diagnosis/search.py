"""Add the first wrong op and a repro to a failure. Whatever happens here, the failure stands."""

from __future__ import annotations

from dataclasses import replace

from pytest_tvmir.check.diagnosis.repro import smallest_script
from pytest_tvmir.check.diagnosis.wrong_op import Blame, Investigation, Suspect
from pytest_tvmir.check.supervisor import Guard
from pytest_tvmir.core.errors import CheckError, SourceError, UsageError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import Failure
from pytest_tvmir.frontends.interface import Sample, Source


def diagnosed(source: Source, sample: Sample, suspect: Suspect, guard: Guard) -> Failure:
    failure = suspect.failure
    if not source.has_graph or guard.is_overdue:
        return failure

    def investigate() -> None:
        graph = None
        try:
            with failing_as(SourceError, "it raised"):
                graph = source.graph(sample)
                arguments = None if source.case.unverified else source.arguments(sample)
                blame = Investigation(graph, arguments, suspect, guard).blame()
        except SourceError as error:
            blame = _stopped(error)
        if guard.is_overdue:  # Parts failed for lack of time, so the blame means nothing.
            raise SourceError("the time limit ran out")
        guard.keep((blame, None))
        with failing_as(SourceError, "it raised"):
            if blame.is_tvms:
                script = smallest_script(graph, blame.op, suspect, guard) if graph else None
                if script is None and (captured := source.captured_graph(sample)):
                    script = smallest_script(captured, None, suspect, guard)
                guard.keep((blame, script))

    try:
        guard.aside(investigate)
    except (CheckError, UsageError) as error:
        if guard.kept is None:
            guard.keep((_stopped(error), None))
    blame: Blame
    blame, script = guard.kept
    return replace(failure.with_details(*blame.lines), repro=script, is_drift=blame.is_drift)


def _stopped(error: Exception) -> Blame:
    return Blame((f"The search for the wrong op stopped: {str(error).splitlines()[0]}",))
