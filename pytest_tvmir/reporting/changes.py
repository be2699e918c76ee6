"""Group the identical hunks of many diffs, so that a reviewer reads each once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_tvmir.core.records import CheckRecord


@dataclass
class Change:
    lines: tuple[str, ...]
    """Removed and added lines, with no context: that differs from test to test."""
    tests: list[str] = field(default_factory=list)


def hunks(diff: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for is_change, lines in itertools.groupby(diff, key=lambda line: line[0] in "+-"):
        if is_change:
            yield tuple(lines)


def grouped(records: Iterable[CheckRecord]) -> list[Change]:
    """The most widely shared first. A new snapshot has nothing to differ from, and is left out."""
    changes: dict[tuple[str, ...], Change] = {}
    for record in records:
        for hunk in dict.fromkeys(hunks(() if record.is_new else record.diff)):
            changes.setdefault(hunk, Change(hunk)).tests.append(record.label)
    return sorted(changes.values(), key=lambda change: -len(change.tests))
