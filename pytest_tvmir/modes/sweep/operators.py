"""Check one operator's samples against the states that its snapshot records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pytest

from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.check.quiet import tamed_warnings
from pytest_tvmir.check.ties import may_be_tie_order
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.raising import short_path
from pytest_tvmir.core.records import Failure, Outcome
from pytest_tvmir.modes.sweep import states
from pytest_tvmir.modes.sweep.samples import SweepSample
from pytest_tvmir.modes.sweep.states import RIGHT, State
from pytest_tvmir.session.flags import DEFAULT_TIMEOUT
from pytest_tvmir.session.pending import Ledger
from pytest_tvmir.session.verdicts import Judge, described
from pytest_tvmir.snapshots.document import KNOWN_BUG

__tracebackhide__ = True

_DEFAULT_TIMEOUT = 30.0  # Samples are tiny, and some do hang.


class SweepJudge(Judge):
    def __init__(self, ledger: Ledger, suite: str) -> None:
        super().__init__(ledger, None, None)
        self._update(sweep=suite)
        self._stored = states.from_text(self.slot.stored or "")
        settings = self._options.settings
        self._settings = replace(
            settings,
            isolate="all" if settings.isolate == "run" else settings.isolate,
            timeout=_DEFAULT_TIMEOUT if settings.timeout == DEFAULT_TIMEOUT else settings.timeout,
        )
        self._regressions: list[Failure] = []
        self._is_checked = True

    def judge_samples(self, samples: Sequence[SweepSample]) -> None:
        self._ledger.entries.append(self._entry)
        found = {states.label_as_stored(sample.label): self._state(sample) for sample in samples}
        text = states.to_text(found) or State.unverified("it has no samples").verdict
        self._update(samples=[state.kind for state in found.values()])
        if self._regressions:
            self._fail(self._regressions, text)
        self._ledger.not_run += self._compare(text, self._is_checked, ())
        bugs = sorted(
            {state.kind for state in found.values() if state.verdict.startswith(KNOWN_BUG)}
        )
        is_right = any(state.verdict == RIGHT for state in found.values())
        self._update(verdict="known bug" if bugs else "passed" if is_right else "unverified")
        if bugs and not self._ledger.not_run:
            self._ledger.end_well(pytest.xfail.Exception(f"known bug: {', '.join(bugs)}"))

    def _state(self, sample: SweepSample) -> State:
        label = states.label_as_stored(sample.label)
        stored = self._stored.get(label)
        was_right = stored is not None and stored.verdict == RIGHT
        with tamed_warnings():
            if reason := sample.why_unspecified():
                return State.unverified(reason)
        # Another release's snapshot says nothing of what this one got right.
        must_be_right = was_right and self.slot.compared == self.slot.written
        case = replace(
            sample.case,
            seed=self._ledger.seed(label),
            is_expected=lambda failure: not was_right,
            verified_text=stored.ir
            if stored and was_right and self._options.runs_changed_only
            else None,
        )
        try:
            outcome = evaluate(case, self._settings)
        except UsageError as error:
            raise error.with_traceback(None) from None
        self._note(*outcome.notes, *self._options.targets_left_out)
        self._entry.record = described(self._entry.record, outcome, ())
        self._ledger.matched += outcome.matched
        self._ledger.not_run += outcome.not_run.values()
        if outcome.failures and may_be_tie_order(case, outcome):
            return State.unverified("the order of ties is unspecified", outcome.ir)

        state, extras = self._state_of(outcome, stored)
        if must_be_right and state.verdict != RIGHT:
            extras = list(outcome.failures)
        self._regressions += (replace(f, headline=f"sample {label}: {f.headline}") for f in extras)
        return stored if stored and stored.stands_for(state) else state

    def _state_of(self, outcome: Outcome, stored: State | None) -> tuple[State, list[Failure]]:
        """The snapshot is the same for all targets and probes, so what only they find fails."""
        deciding = [failure for failure in outcome.failures if not failure.is_probes]
        if outcome.matched or outcome.is_unchanged or (outcome.failures and not deciding):
            return State(RIGHT, outcome.ir or ""), list(outcome.failures)
        if deciding:
            return State.of_failure(deciding[0], outcome.ir), []
        self._is_checked = False  # No target has a device.
        return State(stored.verdict if stored else RIGHT, outcome.ir or ""), []

    def _comparable(self, stored: str) -> str:
        return stored

    def _advice(self, failure: Failure) -> list[str]:
        if failure.is_probes:
            return []
        return [
            "Not blessed: an update never turns a right sample into a known bug. "
            f"To accept that, delete {short_path(self.slot.compared)} first."
        ]
