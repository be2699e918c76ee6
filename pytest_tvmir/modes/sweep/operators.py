"""Check one operator's samples against the entries that its snapshot has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pytest

from pytest_tvmir.check.both import evaluate_both
from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.core.case import Base, Case
from pytest_tvmir.core.decision import SWEEP, Update, decide, decide_samples, effect_on_a_snapshot
from pytest_tvmir.core.entries import Stored, one_line
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.outcome import Outcome, Pair
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.modes.sweep.samples import SuiteSample
from pytest_tvmir.reporting.verdicts import sweep_row, with_findings
from pytest_tvmir.session.effects import record_effect
from pytest_tvmir.session.pending import PendingTest
from pytest_tvmir.session.snapshot_check import SnapshotCheck
from pytest_tvmir.snapshots.sweep_text import samples_in, text_of_samples

__tracebackhide__ = True

_DEFAULT_TIMEOUT = 30.0  # Samples are tiny, and some do hang.


def check_operator(test: PendingTest, suite: str, samples: Sequence[SuiteSample]) -> None:
    cases = {one_line(sample.label): sample.case for sample in samples}
    if base := test.options.base:
        return _compare_operator(test, suite, cases, base)
    check = SnapshotCheck(test)
    file, entries = check.slot.stored, samples_in(check.slot.text or "")
    if entries and test.options.update is not Update.ALL:
        for label in {one_line(s.label) for s in samples if s.is_extra} - entries.keys():
            del cases[label]
    outcomes, verdicts, by_effect = [], {}, defaultdict(list)
    for label, case in cases.items():
        stored = replace(file, entry=entries.get(label))
        outcomes.append(outcome := _evaluate(test, label, case, stored))
        verdicts[label] = decide(outcome, stored, (), SWEEP)
        by_effect[effect_on_a_snapshot(verdicts[label], stored)].append((stored, outcome))
        check.record = with_findings(check.record, outcome)
    rows = [sweep_row(verdict) for verdict in verdicts.values()]
    check.update(sweep=suite, samples=rows)
    check.note_effect(by_effect)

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


def _compare_operator(test: PendingTest, suite: str, cases: Mapping[str, Case], base: Base) -> None:
    settings = test.options.for_generated_cases(_DEFAULT_TIMEOUT)
    pairs: dict[str | None, Pair] = {
        label: evaluate_both(_generated(test, label, case), settings, base)
        for label, case in cases.items()
    }
    record = CheckRecord(test.item.nodeid, "", "", sweep=suite)
    if error := record_effect(test, record, pairs, test.identity.path().stem):
        raise error


def _generated(test: PendingTest, label: str, case: Case) -> Case:
    return replace(case, frontends=test.frontends, seed=test.seed(label), seeks_doubts=True)


def _evaluate(test: PendingTest, label: str, case: Case, stored: Stored) -> Outcome:
    options = test.options
    settings = options.for_generated_cases(_DEFAULT_TIMEOUT)
    case = replace(
        _generated(test, label, case),
        verified_text=stored.verified_text if options.runs_changed_only else None,
        is_expected=lambda failure: not stored.is_right,
    )
    try:
        return replace(evaluate(case, settings), outputs=None)
    except UsageError as error:
        raise error.with_traceback(None) from None
