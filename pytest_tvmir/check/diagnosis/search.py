"""Add the first wrong op and a repro to a failure. Whatever happens here, the failure stands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pytest_tvmir.check.comparer import Suspect
from pytest_tvmir.check.diagnosis.repro import smallest_script
from pytest_tvmir.check.diagnosis.wrong_op import Investigation
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError, SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import Attachment, Blame, Culprit, Failed, Failure
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.reporting.failure import headline


def diagnose(
    frontend: Any, suspect: Suspect, supervisor: Supervisor, with_repro: bool = True
) -> Failure:
    """`frontend` is Diagnosable."""
    failure, sample = suspect.failure, suspect.sample
    if supervisor.is_overdue:
        return failure

    def investigate() -> None:
        graph = None
        try:
            with failing_as(SourceError, "it raised"):
                graph = frontend.graph(sample)
                arguments = None if frontend.case.unverified else frontend.arguments(sample)
                culprit, op = Investigation(graph, arguments, suspect, supervisor).culprit()
        except SourceError as error:
            culprit, op = _stopped(error), None
        if supervisor.is_overdue:  # Parts failed for lack of time, so the blame means nothing.
            raise SourceError("the time limit ran out")
        supervisor.keep(replace(failure, culprit=culprit))
        if not with_repro or culprit.blame is Blame.CAPTURE:
            return
        with failing_as(SourceError, "it raised"):
            script = smallest_script(graph, op, suspect, supervisor) if graph else None
            if script is None and (captured := frontend.captured_graph(sample)):
                script = smallest_script(captured, None, suspect, supervisor)
        supervisor.keep(
            replace(failure, culprit=culprit, repro=Attachment(script) if script else None)
        )

    try:
        supervisor.aside(investigate)
    except (Failed, CheckError, UsageError, Unavailable) as error:
        return supervisor.kept or replace(failure, culprit=_stopped(error))
    return supervisor.kept


def _stopped(error: Exception) -> Culprit:
    reason = headline(error.failure) if isinstance(error, Failed) else str(error).splitlines()[0]
    return Culprit(Blame.UNKNOWN, reason)
