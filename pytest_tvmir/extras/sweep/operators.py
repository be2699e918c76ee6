"""Check one operator's valid samples against the entries that its snapshot has."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.evaluate import evaluate
from pytest_tvmir.extras.sweep.items import SuiteSample
from pytest_tvmir.extras.sweep.variants import TIME_LIMIT, Variant, Variants, keep_valid
from pytest_tvmir.report.records import CheckRecord
from pytest_tvmir.report.words import message, one_line
from pytest_tvmir.snapshot.decision import (
    AUDIT,
    SWEEP,
    Update,
    decide,
    decide_samples,
    effect_on_a_snapshot,
)
from pytest_tvmir.snapshot.fixture import SnapshotCheck
from pytest_tvmir.snapshot.format import Stored, samples_in, text_of_samples
from pytest_tvmir.snapshot.messages import numeric_verdict, sweep_row, with_failures, with_findings
from pytest_tvmir.snapshot.pending import PendingCheck, PendingTest, with_saved_files

__tracebackhide__ = True
_DEFAULT_TIMEOUT = 30.0  # This is in seconds. Samples are tiny, and some do hang.
_BATCH = 24  # A larger batch of variants needs fewer forks, and tries more than a sweep takes.


def check_operator(
    test: PendingTest,
    suite: str,
    samples: Callable[[], Sequence[SuiteSample]],
    timeout: float = _DEFAULT_TIMEOUT,
) -> None:
    """Check an operator's samples against its snapshot, or against the base of a patch."""
    settings = test.options.for_automatic_cases(timeout)
    if comparison := test.comparison:
        record = CheckRecord(test.item.nodeid, "", "", sweep=suite)
        comparison.of_an_operator(test, record, settings)
        return
    check = SnapshotCheck(test)
    file = check.slot.stored
    entries = samples_in(check.slot.text or "")
    # An existing snapshot is not made stale by the extra samples that it lacks.
    takes_extras = not entries or test.options.update is Update.ALL
    taken = [s for s in samples() if takes_extras or not s.is_extra or one_line(s.label) in entries]
    verdicts = {}
    by_effect = defaultdict(list)
    version = None
    for label, case in labelled(test, taken).items():
        stored = replace(file, entry=entries.get(label))
        outcome = _evaluate(test, case, stored, settings)
        verdicts[label] = decide(outcome, stored, (), SWEEP)
        by_effect[effect_on_a_snapshot(verdicts[label], stored)].append((stored, outcome))
        check.record = with_findings(check.record, outcome)
        version = version or outcome.framework_version
    check.update(sweep=suite, samples=list(map(sweep_row, verdicts.values())))
    check.note_effect(by_effect)
    text = text_of_samples({label: verdict.entry for label, verdict in verdicts.items()})
    check.act_on(decide_samples(verdicts, text, file, entries, test.options.update), version)


def check_variants(test: PendingTest, suite: str, variants: Variants[Any], most: int) -> None:
    """Check the first valid variants of an operator, or search them for a patch's effects."""
    settings = test.options.for_automatic_cases(TIME_LIMIT)
    if comparison := test.comparison:
        record = CheckRecord(test.item.nodeid, "", "", sweep=suite)
        comparison.of_variants(test, record, variants, settings)
        return
    valid = valid_among(variants.in_order(variants.origins), variants, settings.timeout)
    chosen = itertools.islice(valid, most * variants.swept)
    samples = [SuiteSample(variant.label, variants.case(variant)) for variant in chosen]
    check_operator(test, suite, lambda: samples, TIME_LIMIT)


def show_samples(
    test: PendingTest, suite: str, labels: Sequence[str], samples: Sequence[SuiteSample]
) -> None:
    """Check the samples that the command line names, with a diagnosis and with no snapshot."""
    cases = labelled(test, samples)
    if unknown := [label for label in labels if label not in cases]:
        raise UsageError(f"{test.item.name} has no sample {unknown[0]!r}")
    for label, case in cases.items():
        outcome = evaluate(case, test.options.for_automatic_cases(_DEFAULT_TIMEOUT))
        verdict = decide(outcome, Stored(), (), AUDIT)
        record = CheckRecord(test.item.nodeid, "", verdict.state.value, label, sweep=suite)
        row = numeric_verdict([outcome])
        check = PendingCheck(with_findings(record, outcome).but(samples=[row]), verdict)
        test.checks.append(check)
        if verdict.objection:
            failures = [replace(each, sweep_sample=case.call) for each in verdict.failures]
            saved = with_saved_files(failures, test, test.identity.path(label).stem)
            check.record = with_failures(check.record, saved)
            check.error = saved[0].kind(message(saved, (outcome.text or "").splitlines()))


def labelled(test: PendingTest, samples: Sequence[SuiteSample]) -> dict[str, Case]:
    """Return the case of each sample, by the label that the snapshot has for it."""
    cases = {one_line(sample.label): sample.case for sample in samples}
    return {label: test.automatic(case, label) for label, case in cases.items()}


def _evaluate(test: PendingTest, case: Case, stored: Stored, settings: Settings) -> Outcome:
    case = replace(
        case,
        verified_text=stored.verified_text if test.options.runs_changed_only else None,
        is_expected=lambda failure: not stored.is_right,
    )
    try:
        return evaluate(case, settings)
    except UsageError as error:
        raise error.with_traceback(None) from None


def valid_among(
    candidates: Iterable[Variant], variants: Variants[Any], timeout: float | None
) -> Iterator[Variant]:
    """Yield the variants that the reference accepts."""
    remaining = iter(candidates)
    while batch := list(itertools.islice(remaining, _BATCH)):
        yield from keep_valid(batch, variants.is_valid, timeout)
