"""The closing summary of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_tvmir.core.errors import PluginError
from pytest_tvmir.core.outcome import Versions
from pytest_tvmir.report import against
from pytest_tvmir.report.records import CheckRecord, RunRecord
from pytest_tvmir.report.words import listed, plural

_SWEEP_ORDER = ("right", "unsupported", "not judged")


def summary_lines(run: RunRecord, versions: Versions, verbose: bool = False) -> Iterator[str]:
    records = [record for record in run.checks if not (run.against and record.effect)]
    if run.against:
        yield from against.summary_lines(run, verbose)
    if checks := [record for record in records if not record.is_audit]:
        yield from _check_lines(checks, verbose)
    for suite in sorted({record.sweep for record in records if record.sweep}):
        yield from _sweep_lines(
            suite, [record for record in records if record.sweep == suite], verbose
        )
    if audited := [record for record in records if record.is_audit and not record.dialect]:
        yield from _audit_lines(audited, verbose)
    for dialect in sorted({record.dialect for record in records if record.dialect}):
        yield from _pass_lines(dialect, [r for r in records if r.dialect == dialect], verbose)
    yield from sorted({note for record in run.checks for note in record.notes})
    tvm = f"TVM {versions.tvm} at {versions.tvm_path}"
    if versions.overlay and Path(versions.tvm_path) != Path(versions.overlay, "python/tvm"):
        part = "Python" if versions.is_whole_overlay else "frontends"
        tvm += f", with the {part} of {versions.overlay}"
    yield tvm
    yield f"torch {versions.torch} at {versions.torch_path}"


def _check_lines(records: Sequence[CheckRecord], verbose: bool) -> Iterator[str]:
    verdicts = Counter(record.verdict for record in records)
    written = sorted(record.snapshot for record in records if record.written)
    counts = [
        f"{plural(len(records) - verdicts['skipped'], 'check')} run",
        f"{len(written)} written",
        f"{verdicts['unverified']} unverified",
        plural(verdicts["known bug"], "known bug"),
    ]
    for name in ("failed", "no device", "skipped"):
        if verdicts[name]:
            counts.append(f"{verdicts[name]} {name}")
    if verdicts["unchanged"]:
        counts.append(
            f"{verdicts['unchanged']} not run, as the IR is unchanged (--tvm-run=changed)"
        )
    yield ", ".join(counts)
    yield from listed("wrote", written, verbose)
    withheld = sorted(r.snapshot for r in records if r.staged and not r.written)
    yield from listed("not written, as its test did not end well:", withheld, verbose)


def _sweep_lines(suite: str, records: Sequence[CheckRecord], verbose: bool) -> Iterator[str]:
    samples = Counter(verdict for record in records for verdict in record.samples)
    operators = Counter(operator_verdict(record) for record in records)
    yield f"{suite + ' sweep':<18}{'operators':>10}{'samples':>9}"
    for verdict in sorted(samples | operators, key=sweep_rank):
        yield f"  {verdict:<16}{operators[verdict]:>10}{samples[verdict]:>9}"
    if idle := sorted(operator_name(record) for record in records if not record.samples):
        yield f"{'never fired' if suite in ('passes', 'tir') else 'no samples'}: {', '.join(idle)}"
    changed = sorted(operator_name(r) for r in records if r.diff and not r.is_new)
    yield from listed("changed:", changed, verbose=True)


def operator_name(record: CheckRecord) -> str:
    return record.test.partition("::")[2]


def sweep_rank(verdict: str) -> tuple[int, str]:
    """Sort the errors, by name, after the verdicts that are no fault."""
    if verdict in _SWEEP_ORDER:
        return _SWEEP_ORDER.index(verdict), verdict
    return len(_SWEEP_ORDER), verdict


def operator_verdict(record: CheckRecord) -> str:
    """Give the worst verdict of its samples. A right one outweighs one that was not judged."""
    judged = [verdict for verdict in record.samples if verdict != "not judged"]
    return max(judged, key=sweep_rank, default="not judged")


def _audit_lines(records: Sequence[CheckRecord], verbose: bool) -> Iterator[str]:
    yield f"audit: {_audit_counts(records, 'import')}"
    reasons = dict.fromkeys(
        f"{record.test}: {record.reason}" for record in records if record.verdict == "not judged"
    )
    yield from listed("not judged:", list(reasons), verbose)


def _pass_lines(dialect: str, records: Sequence[CheckRecord], verbose: bool) -> Iterator[str]:
    yield f"audit of {dialect} passes: {_audit_counts(records, 'call')}"
    reasons = Counter((r.verdict, r.reason) for r in records if r.reason)
    for (verdict, reason), count in reasons.most_common():
        yield f"{count:>6} {'verified' if verdict == 'passed' else verdict}: {reason}"
        if verbose:
            tests = dict.fromkeys(record.test for record in records if record.reason == reason)
            yield from (f"          {test}" for test in tests)


def _audit_counts(records: Sequence[CheckRecord], noun: str) -> str:
    verdicts = Counter(r.verdict for r in records if r.error != PluginError.__name__)
    return (
        f"{plural(len(records), noun)}, {verdicts['passed']} verified, "
        f"{verdicts['failed'] + verdicts['known bug']} wrong, {verdicts['not judged']} not judged"
    )
