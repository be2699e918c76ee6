"""Record what a change does to a check, under --tvm-against."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pytest_tvmir.core.decision import SWEEP, Effect, State, decide, effect_of, gravest
from pytest_tvmir.core.entries import Stored, one_line
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.outcome import Outcome, Pair
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.reporting.diff import diff_lines
from pytest_tvmir.reporting.failure import headline, message
from pytest_tvmir.reporting.verdicts import numeric_verdict, with_failures, with_findings
from pytest_tvmir.session.attachments import with_saved_files
from pytest_tvmir.session.pending import PendingCheck, PendingTest, terminal_style

__tracebackhide__ = True


def record_effect(
    test: PendingTest, record: CheckRecord, pairs: Mapping[str | None, Pair], stem: str
) -> CheckError | None:
    """`pairs` are by the label of a sweep's sample. Gives the error to raise, if it is broken."""
    effects = {label: effect_of(pair) for label, pair in pairs.items()}
    effect = gravest(effects.values()) or Effect.NONE
    telling = [pairs[label] for label in pairs if effects[label] is effect]
    verdicts = [decide(pair.change, Stored(), (), SWEEP) for pair in telling]
    for pair in pairs.values():
        record = with_findings(record, pair.change)
    old, new = (
        "".join(_text(label, getattr(pair, side)) for label, pair in pairs.items())
        for side in ("base", "change")
    )
    record = record.but(
        verdict=State.UNCHANGED.value if effect is Effect.NONE else verdicts[0].state.value,
        effect=effect.value,
        reached=sorted({name for pair in pairs.values() for name in pair.reached}),
        reason=telling[0].change.unverified if telling else None,
    )
    if effect is not Effect.NONE:
        record = record.but(
            diff=diff_lines(old, new),
            before=numeric_verdict(pair.base for pair in telling),
            after=numeric_verdict(pair.change for pair in telling),
        )
    test.checks.append(check := PendingCheck(record))
    if effect is not Effect.BROKEN:
        return None
    broken = {label: pair.change for label, pair in pairs.items() if effects[label] is effect}
    failures = [replace(f, sweep_sample=label) for label, o in broken.items() for f in o.failures]
    failures = list(with_saved_files(failures, test, stem))
    check.record = with_failures(record.but(verdict=State.FAILED.value), failures)
    has_base = all(pair.has_base for pair in telling)
    closing = [
        "The base is right. The change from it:"
        if has_base
        else "It calls code that has changed. The base cannot import it. The IR:",
        *terminal_style(test.item.config).diff(record.diff),
    ]
    return failures[0].kind(message(failures, closing))


def _text(label: str | None, outcome: Outcome) -> str:
    """An import that fails has its error in place of IR."""
    lines = [f"# sample {label}"] if label is not None else []
    if outcome.ir is None:
        lines += [f"# {f.kind.__name__}: {one_line(headline(f))}" for f in outcome.failures[:1]]
    return "".join(f"{line}\n" for line in lines) + (outcome.ir or "")
