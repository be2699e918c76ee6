"""Fill in the record of a check, and end its message, from its cases on the two sides."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_tvmir.extras.against.effects import WRONG_AT_RUN_TIME, Observation, Pair
from pytest_tvmir.report.against import changed_pass_line, is_of_variants, like_it
from pytest_tvmir.report.diffs import Style, diff_lines
from pytest_tvmir.report.records import CheckRecord, Effect, gravest
from pytest_tvmir.report.words import one_line, plural

_DETAIL_LENGTH = 160  # Each case that is still wrong gets about one line.
_NO_BASE = Observation(detail="the base did not get to this check")


def with_effect(record: CheckRecord, pairs: Sequence[Pair]) -> CheckRecord:
    """Fill in a record from its cases: one for a check, or the samples of a sweep's operator."""
    effect = gravest(pair.effect for pair in pairs) or Effect.NONE
    is_sweep = record.sweep is not None
    wrong = [pair for pair in pairs if _is_still_wrong(pair, is_sweep)]
    record = record.but(
        effect=effect.value,
        cases=len(pairs),
        still_wrong=list(_with_values(wrong, is_sweep)),
        lowered_alike=sum(pair.is_lowered_alike for pair in pairs),
        unaffected=sum(not pair.is_affected for pair in pairs),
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
    shown = [typical] if is_of_variants(record) else pairs
    old = new = ""
    for pair in shown:
        heading = f"# sample {pair.label}\n" if is_sweep else ""
        old_text, new_text = _texts(pair)
        old += heading + old_text
        new += heading + new_text
    changed_pass = typical.changed_pass
    return record.but(
        diff=diff_lines(old, new),
        call=typical.call,
        result_before=(typical.base or _NO_BASE).detail,
        result_after=typical.change.detail,
        typical_diff=diff_lines(*_texts(typical)),
        first_changed_pass=changed_pass.name if changed_pass else None,
        lowered_for=changed_pass.target if changed_pass else None,
    )


def closing_lines(
    record: CheckRecord, first: Pair, others: Sequence[Pair], style: Style
) -> list[str]:
    """End the message of a broken check. `others` are its further broken cases."""
    if record.reason:
        heading = [f"There is nothing to compare it with: {record.reason}. The IR:"]
    elif first.is_newly_wrong:
        heading = ["The base refuses this model, which is better than a wrong result. The change:"]
    elif record.first_changed_pass:
        heading = ["The base is right, and imports the same IR.", changed_pass_line(record)]
    elif record.typical_diff:
        heading = ["The base is right. The change from it:"]
    else:
        heading = ["The base is right with the same IR, so look at code generation or the runtime."]
    if count := like_it(record):
        also = [f"Also broken: {count}"]
    else:
        also = [f"Also broken: {pair.call or pair.label}" for pair in others]
    return [*heading, *style.diff(record.typical_diff), *also]


def _is_still_wrong(pair: Pair, is_sweep: bool) -> bool:
    """Count a test's own check if it would fail, and a sweep's if TVM gets it wrong."""
    if is_sweep or pair.base is None or pair.effect is Effect.BROKEN:
        return pair.is_still_wrong
    return bool(pair.base.symptoms and pair.change.symptoms)


def _with_values(pairs: Sequence[Pair], is_sweep: bool) -> Iterator[str]:
    """Describe each case that gives a wrong result, and one of those that give the same error."""
    groups = defaultdict(list)
    for pair in pairs:
        symptoms = tuple(pair.change.symptoms)
        groups[pair.label if WRONG_AT_RUN_TIME in symptoms else symptoms].append(pair)
    for first, *others in groups.values():
        detail = textwrap.shorten(first.change.detail, _DETAIL_LENGTH, placeholder=" ...")
        more = f" (and {plural(len(others), 'more case')})" if others else ""
        label = f"+{first.label} " if is_sweep else ""
        call = f"{first.call}: " if first.call and first.label not in first.call else ""
        yield f"{label}({first.change.verdict}): {call}{detail}{more}"


def _texts(pair: Pair) -> tuple[str, str]:
    """Return the old and the new IR to show."""
    if pair.changed_pass:
        return pair.changed_pass.old_text, pair.changed_pass.new_text
    return _ir_or_error(pair.base or _NO_BASE), _ir_or_error(pair.change)


def _ir_or_error(side: Observation) -> str:
    return f"# {side.verdict}: {one_line(side.detail)}\n" if side.text is None else side.text
