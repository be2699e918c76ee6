"""Check one operator's samples against the entries that its snapshot has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pytest

from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.decision import SWEEP, decide, decide_samples
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.reporting.verdicts import sweep_row, with_findings
from pytest_tvmir.session.pending import PendingTest
from pytest_tvmir.session.snapshot_check import SnapshotCheck
from pytest_tvmir.snapshots.sweep_text import samples_in, text_of_samples

__tracebackhide__ = True

_DEFAULT_TIMEOUT = 30.0  # Samples are tiny, and some do hang.


def check_operator(test: PendingTest, suite: str, cases: Mapping[str, Case]) -> None:
    check = SnapshotCheck(test)
    file, entries = check.slot.stored, samples_in(check.slot.text or "")
    outcomes, verdicts = [], {}
    for label, case in cases.items():
        stored = replace(file, entry=entries.get(label))
        outcomes.append(outcome := _evaluate(test, label, case, stored))
        verdicts[label] = decide(outcome, stored, (), SWEEP)
        check.record = with_findings(check.record, outcome)
    rows = [sweep_row(verdict) for verdict in verdicts.values()]
    check.update(sweep=suite, samples=rows)

    text = text_of_samples({label: verdict.entry for label, verdict in verdicts.items()})
    whole = Outcome(
        text,
        matched=tuple(dict.fromkeys(target for o in outcomes for target in o.matched)),
        not_run={name: done for o in outcomes for name, done in o.not_run.items()},
        framework_version=next((o.framework_version for o in outcomes), None),
        unverified=None if cases else "it has no samples",
    )
    check.conclude(decide_samples(verdicts, whole, file, entries, test.options.update), whole)
    bugs = sorted({bug.description for verdict in verdicts.values() for bug in verdict.entry.bugs})
    if bugs and not test.not_run:
        test.end_well(pytest.xfail.Exception(f"known bug: {', '.join(bugs)}"))


def _evaluate(test: PendingTest, label: str, case: Case, stored: Stored) -> Outcome:
    options = test.options
    settings = options.for_generated_cases(_DEFAULT_TIMEOUT)
    case = replace(
        case,
        frontends=test.frontends,
        seed=test.seed(label),
        verified_text=stored.verified_text if options.runs_changed_only else None,
        is_expected=lambda failure: not stored.is_right,
        seeks_doubts=True,
    )
    try:
        return replace(evaluate(case, settings), outputs=None)
    except UsageError as error:
        raise error.with_traceback(None) from None
