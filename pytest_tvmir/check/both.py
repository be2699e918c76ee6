"""Evaluate one case with two versions of the frontends."""

from __future__ import annotations

import io
import re
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.evaluate import captured, checking, concluded, converted, through
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.case import Base, Case, Settings
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.outcome import Outcome, Pair
from pytest_tvmir.core.raising import Raised
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir import overlay

_ADDRESS = re.compile("0x[0-9a-f]{6,}")
NOT_COMPARED = "the base cannot import it"


def evaluate_both(case: Case, settings: Settings, base: Base) -> Pair:
    """The model is captured once. It is built and run only if the two imports differ."""
    with checking(case, settings):
        supervisor, frontends = Supervisor(settings), list[Frontend]()

        def capture() -> Outcome:
            frontend, doubt = captured(case, supervisor)
            frontends.append(frontend)
            return Outcome(doubt=doubt)

        outcome = concluded(case, supervisor, capture)
        if outcome.doubt:
            return Pair(outcome, outcome, is_alike=True)
        (frontend,) = frontends
        if not str(frontend.importer).startswith(overlay.PACKAGE):
            return _alone(frontend, base, supervisor)
        frontend.share_work()
        supervisor.keep(())
        with suppress(Failed):  # One of the two crashes, and each by itself will say which.
            if alike := supervisor.importing(lambda: _if_alike(frontend, base, supervisor)):
                return Pair(alike, alike, is_alike=True, reached=supervisor.kept)
        reached = supervisor.kept
        with base.in_use():
            old = _whole(frontend, settings, is_expected=True)
        new = _whole(frontend, settings, is_expected=not old.matched)
        return Pair(old, new, _looks(old) == _looks(new) and old.matched == new.matched, reached)


def _alone(frontend: Frontend, base: Base, supervisor: Supervisor) -> Pair:
    """An nn module, for one, is made of the change's own classes. It runs if it calls new code."""
    unknown = Outcome(unverified=NOT_COMPARED)
    if isinstance(frontend, HandBuilt):
        return Pair(unknown, unknown, is_alike=True)
    base.reached.clear()
    _imported(frontend, supervisor)
    if not (reached := tuple(base.reached)):
        return Pair(unknown, unknown, is_alike=True)
    is_expected, outcome = frontend.case.is_expected, _whole(frontend, supervisor.settings, False)
    if outcome.failures and all(map(is_expected, outcome.failures)):
        return Pair(unknown, unknown, is_alike=True, reached=reached)
    return Pair(unknown, outcome, reached=reached, has_base=False)


def _imported(frontend: Frontend, supervisor: Supervisor) -> Outcome:
    def convert() -> Outcome:
        frontend.program = None
        with redirect_stdout(io.StringIO()):  # Importers print their errors.
            printed = converted(frontend, supervisor)[1]
        return Outcome(printed.text, printed.ops, is_unchanged=True)

    return concluded(frontend.case, supervisor, convert)


def _if_alike(frontend: Frontend, base: Base, supervisor: Supervisor) -> Outcome | None:
    base.reached.clear()
    new = _imported(frontend, supervisor)
    supervisor.keep(tuple(base.reached))
    with base.in_use():
        old = _imported(frontend, supervisor)
    return new if _looks(old) == _looks(new) else None


def _whole(frontend: Frontend, settings: Settings, is_expected: bool) -> Outcome:
    """Only what the change has broken is worth a diagnosis."""
    supervisor, frontend.program = Supervisor(settings), None
    frontend.case = replace(frontend.case, is_expected=lambda failure: is_expected)
    return concluded(frontend.case, supervisor, lambda: through(frontend, None, supervisor))


def _looks(outcome: Outcome) -> Any:
    """The text, or else the error, less the places in the source and in memory."""
    if outcome.ir is not None:
        return outcome.ir
    return [
        (
            f.kind,
            isinstance(f.cause, Raised) and (f.cause.name, _ADDRESS.sub("", str(f.cause.message))),
        )
        for f in outcome.failures
    ]
