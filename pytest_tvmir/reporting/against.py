"""The words for a comparison with a base: for one check, and for the start and end of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_tvmir.core.decision import State
from pytest_tvmir.core.effects import Effect, Pair, gravest
from pytest_tvmir.core.entries import one_line
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.records import CheckRecord, Compared, RunRecord
from pytest_tvmir.reporting.diff import diff_lines
from pytest_tvmir.reporting.style import Style
from pytest_tvmir.reporting.words import EFFECTS, listed, plural

_NO_BASE = Observation(detail="the base did not get to this check")
_SUMMARY_DIFF_LINES = 30
_DEEPER = "a greater --tvm-sweep-samples tries more"


def with_effect(record: CheckRecord, pairs: Sequence[Pair]) -> CheckRecord:
    """Fill in a record from its cases: one for a check, or the samples of a sweep's operator."""
    effect = gravest(pair.effect for pair in pairs) or Effect.NONE
    is_sweep = record.sweep is not None
    wrong = [pair for pair in pairs if _is_still_wrong(pair, is_sweep)]
    record = record.but(
        effect=effect.value,
        cases=len(pairs),
        still_wrong=len(wrong),
        newly_wrong=sum(pair.is_newly_wrong for pair in pairs),
        lowered_alike=sum(pair.is_lowered_alike for pair in pairs),
        unaffected=sum(pair.outcome is None and pair.base is pair.change for pair in pairs),
    )
    telling = wrong if effect is Effect.NONE else [pair for pair in pairs if pair.effect is effect]
    if not telling:
        return record
    record = record.but(
        before=", ".join(dict.fromkeys((pair.base or _NO_BASE).verdict for pair in telling)),
        after=", ".join(dict.fromkeys(pair.change.verdict for pair in telling)),
    )
    if effect is Effect.NONE:
        return record
    typical = telling[0]
    shown = [typical] if _is_of_variants(record) else pairs
    old, new = (
        "".join(f"# sample {pair.label}\n" * is_sweep + _texts(pair)[side] for pair in shown)
        for side in (0, 1)
    )
    changed_pass = typical.changed_pass
    return record.but(
        diff=diff_lines(old, new),
        call=typical.call,
        result_before=(typical.base or _NO_BASE).detail,
        result_after=typical.change.detail,
        typical_diff=diff_lines(*_texts(typical)),
        first_changed_pass=changed_pass and changed_pass.name,
        lowered_for=changed_pass and changed_pass.target,
    )


def _is_still_wrong(pair: Pair, is_sweep: bool) -> bool:
    """A test's own check counts if it would fail. A sweep's counts if TVM gets it wrong."""
    if pair.base is None or pair.effect in (Effect.BROKEN, Effect.FIXED):
        return False
    sides = pair.base, pair.change
    if is_sweep:
        return all(side.is_wrong and side.verdict != "unsupported" for side in sides)
    return all(side.symptoms for side in sides)


def _texts(pair: Pair) -> tuple[str, str]:
    """An import that fails has its error in place of IR."""
    if pair.changed_pass:
        return pair.changed_pass.old_text, pair.changed_pass.new_text
    old, new = (
        f"# {side.verdict}: {one_line(side.detail)}\n" if side.text is None else side.text
        for side in (pair.base or _NO_BASE, pair.change)
    )
    return old, new


def changed_pass_line(record: CheckRecord) -> str:
    return f"first changed pass: {record.first_changed_pass}, in the build for {record.lowered_for}"


def closing_lines(record: CheckRecord, others: Sequence[Pair], style: Style) -> list[str]:
    """End the message of a broken check. `others` are its further broken cases."""
    if record.reason:
        heading = [f"There is nothing to compare it with: {record.reason}. The IR:"]
    elif record.first_changed_pass:
        heading = ["The base is right, and imports the same IR.", changed_pass_line(record)]
    elif record.typical_diff:
        heading = ["The base is right. The change from it:"]
    else:
        heading = ["The base is right with the same IR, so look at code generation or the runtime."]
    also = [f"Also broken: {pair.call or pair.label}" for pair in others]
    also = [f"Also broken: {like_it(record)}"] if like_it(record) else also
    witness = [f"witness: {record.witness}"] if record.witness else []
    return [*heading, *style.diff(record.typical_diff), *witness, *also]


def _is_of_variants(record: CheckRecord) -> bool:
    return record.sweep is not None and record.name is not None


def like_it(record: CheckRecord) -> str | None:
    """Count the variants that a record's own one stands for."""
    is_for_many = _is_of_variants(record) and record.cases > 1
    return f"{plural(record.cases - 1, 'more variant')} with this effect" if is_for_many else None


def opening_lines(compared: Compared, sweeps: Sequence[str], verbose: bool) -> Iterator[str]:
    yield f"tvmir: the base is {compared.base}"
    yield f"tvmir: the change is {compared.change}"
    if compared.has_other_libraries:
        yield "tvmir: their libraries differ"
    yield from listed("tvmir: differs:", compared.files, verbose)
    if compared.is_empty:
        yield f"tvmir: {_SAME_FILES}"
    elif sweeps:
        yield f"tvmir: sweeps: {', '.join(sweeps)}. The first run on a base also fills its cache"


_SAME_FILES = "nothing changed: the base and the change are the same files"


def totals(run: RunRecord) -> list[str]:
    """Give the counts of the effects, and then each fact that bears on how to read them."""
    compared, checks = run.against, [check for check in run.checks if check.effect]
    assert compared is not None
    counts = Counter(check.effect for check in checks)
    lines = [
        f"{counts['fixed']} fixed, {counts['broken']} broken, {counts['changed']} changed, "
        f"{counts['none']} with no effect"
    ]
    if compared.is_empty:
        lines.append(_SAME_FILES)
    if count := len(compared.not_compared):
        lines.append(f"these totals leave out {plural(count, 'changed file')} of TVM")
    if count := len(compared.failed_tests):
        lines.append(f"these totals leave out the rest of {plural(count, 'test')} that failed")
    if gaps := [*compared.unreached, *compared.unreached_lines, *compared.unreached_deletions]:
        places = plural(len(gaps), "changed place")
        lines.append(f"no case reached {places}, so this does not show that the patch is safe")
    if compared.has_other_libraries:
        lines.append("it is not known which changes in the libraries these cases reached")
    if count := sum(check.variants_tried for check in checks):
        operators = plural(sum(bool(check.variants_tried) for check in checks), "operator")
        lines.append(f"searched {plural(count, 'variant')} of {operators}; {_DEEPER}")
    if count := sum(check.variants_not_run for check in checks):
        lines.append(f"changed, and not run for lack of budget: {plural(count, 'variant')}")
    if count := sum(check.newly_wrong for check in checks):
        lines.append(f"refused by the base, and now imported but wrong: {plural(count, 'case')}")
    if count := sum(check.still_wrong for check in checks if _is_judged(check)):
        lines.append(f"wrong on both sides: {plural(count, 'case')}")
    if count := sum(check.lowered_alike for check in checks):
        lines.append(f"the lowered IR is identical for {plural(count, 'case')}")
    if count := sum(check.unaffected for check in checks):
        total = plural(sum(check.cases for check in checks), "case")
        lines.append(f"not run again, as they reach no changed code: {count} of {total}")
    return lines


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
        "now imported but wrong": [check.label for check in run.checks if check.newly_wrong],
        "still wrong": [f"{c.label} ({c.transition})" for c in failing if _is_judged(c)],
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
        names = [_summary_of(check) for check in run.checks if check.effect == effect]
        yield from listed(f"{effect}:", names, verbose or effect != "changed")
    yield from _changed_passes(run.checks)
    for heading, items in caveats(run).items():
        # Two releases differ in thousands of places.
        yield from listed(f"{heading}:", items, verbose or not compared.has_other_libraries)


def _summary_of(check: CheckRecord) -> str:
    others = f", and {like_it(check)}" if like_it(check) else ""
    witness = f"\n  witness: {check.witness}" if check.witness else ""
    return f"{check.label} ({check.transition}){others}{witness}"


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
