"""A report to read in a browser: one file, with no outside resource."""

from __future__ import annotations

import difflib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from pytest_tvmir.report import against
from pytest_tvmir.report.diffs import alike
from pytest_tvmir.report.records import RunRecord
from pytest_tvmir.report.summary import operator_name, operator_verdict, sweep_rank
from pytest_tvmir.report.words import EFFECTS

_WORD = re.compile(r"\w+|\s+|.")
_MOST_ROWS = 400  # A page with many longer diffs would be slow to open.
_MOST_WORDS = 600  # Matching the words of two lines is quadratic.

Words = list[tuple[str, bool]]
"""Each piece of a line comes with whether it has changed."""


@dataclass(frozen=True)
class Row:
    kind: str
    """It is "same", "changed" or "gap"."""
    old: Words | None = None
    new: Words | None = None


def page(run: RunRecord) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_tvmir.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    checks = sorted(
        run.checks,
        key=lambda check: (check.verdict != "failed", check.effect != "fixed", not check.diff),
    )
    sweeps: dict[str, dict[str, list[tuple[int, str]]]] = defaultdict(lambda: defaultdict(list))
    numbered = list(enumerate(checks))
    numbered.sort(key=lambda pair: (sweep_rank(operator_verdict(pair[1])), pair[1].test))
    for number, check in numbered:
        if check.sweep and not run.against:
            sweeps[check.sweep][operator_verdict(check)].append((number, operator_name(check)))
    effects = Counter(check.effect for check in checks)
    return environment.get_template("report.html").render(
        run=run,
        totals=against.totals(run) if run.against else [],
        caveats=against.caveats(run) if run.against else {},
        checks=checks,
        counts=Counter(check.verdict for check in checks),
        written=sum(check.written for check in checks),
        effects={effect: effects[effect] for effect in EFFECTS if effects[effect]},
        shared=[group for group in alike(checks) if len(group) > 1],
        sweeps=sweeps,
        rows=lambda diff: list(itertools.islice(side_by_side(diff), _MOST_ROWS + 1)),
        most_rows=_MOST_ROWS,
    )


def side_by_side(diff: Sequence[str]) -> Iterator[Row]:
    for is_change, group in itertools.groupby(diff, key=lambda line: line[0] in "+-"):
        lines = list(group)
        if is_change:
            sides = ([line[1:] for line in lines if line[0] == mark] for mark in "-+")
            yield from (_changed_row(old, new) for old, new in itertools.zip_longest(*sides))
        else:
            for line in lines:
                words = [(line[1:], False)]
                yield Row("gap") if line[0] == "@" else Row("same", words, words)


def _changed_row(old: str | None, new: str | None) -> Row:
    before, after = _WORD.findall(old or ""), _WORD.findall(new or "")
    if old is None or new is None or len(before) + len(after) > _MOST_WORDS:
        return Row("changed", *(None if line is None else [(line, False)] for line in (old, new)))
    spans = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return Row(
        "changed",
        [("".join(before[a:b]), tag != "equal") for tag, a, b, _, _ in spans if a < b],
        [("".join(after[a:b]), tag != "equal") for tag, _, _, a, b in spans if a < b],
    )
