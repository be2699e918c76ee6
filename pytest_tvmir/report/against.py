"""The words for a comparison with a base: for one check, and for the start and end of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_tvmir.core.errors import NumericsError
from pytest_tvmir.report.records import CheckRecord, Compared, Effect, RunRecord, State
from pytest_tvmir.report.words import EFFECTS, in_turns, listed, plural

_SUMMARY_DIFF_LINES = 30  # The reports have the whole diff.
_DEEPER = "a greater --tvm-sweep-samples tries more"


def changed_pass_line(record: CheckRecord) -> str:
    return f"first changed pass: {record.first_changed_pass}, in the build for {record.lowered_for}"


def is_of_variants(record: CheckRecord) -> bool:
    return record.sweep is not None and record.name is not None


def like_it(record: CheckRecord) -> str | None:
    """Count the variants that a record's own one stands for."""
    is_for_many = is_of_variants(record) and record.cases > 1
    return f"{plural(record.cases - 1, 'more variant')} with this effect" if is_for_many else None


def opening_lines(compared: Compared, sweeps: Sequence[str], verbose: bool) -> Iterator[str]:
    yield f"tvmir: the base is {compared.base}"
    yield f"tvmir: the change is {compared.change}"
    if compared.has_other_libraries:
        yield "tvmir: their libraries differ"
    yield from listed("tvmir: differs:", compared.files, verbose)
    yield from (f"tvmir: {note}" for note in compared.notes)
    if compared.is_empty:
        yield f"tvmir: {_SAME_FILES}"
    elif sweeps:
        yield f"tvmir: sweeps: {', '.join(sweeps)}. The first run on a base also fills its cache"


_SAME_FILES = "nothing changed: the base and the change are the same files"


def totals(run: RunRecord) -> list[str]:
    """Give the counts of the effects, and then each fact that bears on how to read them."""
    compared, checks = run.against, [check for check in run.checks if check.effect]
    assert compared is not None
    lines = [_verdict_line(run, compared), *compared.notes]
    if compared.is_empty:
        lines.append(_SAME_FILES)
    if gaps := [*compared.unreached, *compared.unreached_lines, *compared.unreached_deletions]:
        places = plural(len(gaps), "changed place")
        lines.append(f"no case reached {places}, so this does not show that the patch is safe")
    if compared.has_other_libraries:
        lines.append("it is not known which changes in the libraries these cases reached")
    if count := sum(check.variants_tried for check in checks):
        operators = plural(sum(bool(check.variants_tried) for check in checks), "operator")
        lines.append(f"searched {plural(count, 'variant')} of {operators}; {_DEEPER}")
    if count := sum(check.variants_not_run for check in checks):
        lines.append(f"changed, and not run for lack of budget: {plural(count, 'case')}")
    if count := sum(bool(c.still_wrong) and c.effect == Effect.CHANGED.value for c in checks):
        lines.append(
            f"changed and still wrong, which can hide a new fault: {plural(count, 'check')}"
        )
    if count := sum(check.lowered_alike for check in checks):
        lines.append(f"the lowered IR is identical for {plural(count, 'case')}")
    if count := sum(check.unaffected for check in checks):
        total = plural(sum(check.cases for check in checks), "case")
        lines.append(f"not run again, as they reach no changed code: {count} of {total}")
    return lines


def _verdict_line(run: RunRecord, compared: Compared) -> str:
    counts = Counter(check.effect for check in run.checks)
    line = (
        f"{counts['fixed']} fixed, {counts['broken']} broken, "
        f"{len(_still_wrong(run))} still wrong, "
        f"{counts['changed']} changed, {counts['none']} with no effect"
    )
    if compared.edits and not compared.has_other_libraries:
        line += (
            f"; {compared.edits - len(compared.unreached)} of {plural(compared.edits, 'edit')} ran"
        )
        if compared.unreached_lines:
            line += f", {len(compared.unreached_lines)} only in part"
    if compared.not_compared:
        line += f"; {plural(len(compared.not_compared), 'file')} not compared"
    if compared.failed_tests:
        line += f"; {plural(len(compared.failed_tests), 'test')} failed outside a check"
    if run.is_cut_short:
        line += "; the run was cut short"
    return line


def _still_wrong(run: RunRecord) -> list[str]:
    """A wrong result comes before an error, which at least does not go unseen."""
    judged = filter(_is_judged, run.checks)
    cases = in_turns(
        [f"{check.test if check.sweep else check.label} {case}" for case in check.still_wrong]
        for check in judged
    )
    return sorted(cases, key=lambda case: f"({NumericsError.__name__}" not in case)


def _is_judged(check: CheckRecord) -> bool:
    return check.after != State.NOT_JUDGED.value


def caveats(run: RunRecord) -> dict[str, Sequence[str]]:
    """List, by heading, what the counts of the effects do not show."""
    compared = run.against
    assert compared is not None
    failing = [check for check in run.checks if check.still_wrong and not check.sweep]
    lists = {
        "not compared": [f"{path}: {why}" for path, why in compared.not_compared.items()],
        "failed outside a check": compared.failed_tests,
        "still wrong": _still_wrong(run),
        "cannot be judged on either side": [c.label for c in failing if not _is_judged(c)],
        "changed, and reached by no case": compared.unreached,
        "called, but no case ran its new line": compared.unreached_lines,
        "called, but no variant ran its deleted line": compared.unreached_deletions,
    }
    return {heading: items for heading, items in lists.items() if items}


def summary_lines(run: RunRecord, verbose: bool) -> Iterator[str]:
    compared = run.against
    assert compared is not None
    headline, *facts = totals(run)
    yield f"against {compared.base}: {headline}"
    yield from facts
    for effect in EFFECTS:
        names = [summary_of(check) for check in run.checks if check.effect == effect]
        yield from listed(f"{effect}:", names, verbose or effect != "changed")
    witnessed = [check for check in run.checks if check.witness and check.witness_source]
    for check in sorted(witnessed, key=lambda check: (check.effect, check.witness_test)):
        yield f"witness: {check.witness}::{check.witness_test} ({check.effect})"
    yield from _changed_passes(run.checks)
    for heading, items in caveats(run).items():
        # Two releases differ in thousands of places.
        may_be_long = compared.has_other_libraries or heading == "still wrong"
        yield from listed(f"{heading}:", items, verbose or not may_be_long)


def summary_of(check: CheckRecord) -> str:
    others = f", and {like_it(check)}" if like_it(check) else ""
    return f"{check.label} ({check.transition}){others}"


def _changed_passes(checks: Sequence[CheckRecord]) -> Iterator[str]:
    """A broken check has shown its own diff. Each other pass gets its shortest."""
    groups = defaultdict(list)
    for check in checks:
        if check.first_changed_pass and check.effect != Effect.BROKEN.value:
            groups[changed_pass_line(check)].append(check)
    for line, group in groups.items():
        example = min(group, key=lambda check: len(check.typical_diff))
        yield f"{line}, in {plural(len(group), 'check')}. For {example.call or example.label}:"
        yield from (f"  {each}" for each in example.typical_diff[:_SUMMARY_DIFF_LINES])
        if len(example.typical_diff) > _SUMMARY_DIFF_LINES:
            yield "  ... and more, which --tvm-report shows"
