"""Group the diffs of many checks, so that a reviewer reads each once."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.reporting.words import EFFECTS

_SHAPE = re.compile(r"((?:\b(?:[iufc]|bf)\d+\w*|bool|Shape|Tensor|R\.shape\()\[)[^\]]*\]")
_ELEMENT = re.compile(r"\w+\[[^\[\]]*\]")  # In TIR, the indices follow the rank.
_WEIGHT = re.compile(r'(weight\(|sha256=)"[^"]*"')
# A word is a value's name unless it is part of a call, a keyword or a type.
_NAME = re.compile(r'"[^"]*"|(?<![\w.])[A-Za-z_][\w@]*(?![\w@.(\[=])')
_NO_NAME = re.compile(r'"|([iufc]|bf)\d+$|(True|False|None|bool|inf|nan)$')


@dataclass
class Change:
    lines: tuple[str, ...]
    """These are the removed and added lines. Their context differs from test to test."""
    tests: list[str] = field(default_factory=list)


def hunks(diff: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for is_change, lines in itertools.groupby(diff, key=lambda line: line[0] in "+-"):
        if is_change:
            yield tuple(lines)


def shared_hunks(records: Iterable[CheckRecord]) -> list[Change]:
    """List the hunks, the most widely shared first. A new snapshot has none."""
    changes: dict[tuple[str, ...], Change] = {}
    for record in records:
        for hunk in dict.fromkeys(hunks(() if record.is_new else record.diff)):
            changes.setdefault(hunk, Change(hunk)).tests.append(record.label)
    return sorted(changes.values(), key=lambda change: -len(change.tests))


def alike(records: Iterable[CheckRecord]) -> list[list[CheckRecord]]:
    """Group the checks whose verdicts and diffs are the same apart from shapes and names."""
    groups: dict[Any, list[CheckRecord]] = defaultdict(list)
    for record in records:
        if record.diff and not record.is_new:
            # A sweep's operator has a diff for each sample, of which one stands for all.
            diff = [line for line in record.typical_diff if line[0] in "+-"] or record.diff
            if record.first_changed_pass:
                diff = [_ELEMENT.sub("element", line[0] + line[1:].strip()) for line in diff]
            groups[record.effect, record.transition, _outline(diff)].append(record)

    def rank(group: list[CheckRecord]) -> tuple[int, int]:
        return (*EFFECTS, group[0].effect).index(group[0].effect), -len(group)

    return sorted(groups.values(), key=rank)


def _outline(diff: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, str] = {}

    def numbered(word: re.Match[str]) -> str:
        return word[0] if _NO_NAME.match(word[0]) else names.setdefault(word[0], f"%{len(names)}")

    def outline(line: str) -> str:
        if line[0] == "@" or line[1:].startswith("# sample "):
            return line[0]
        if line[1:].startswith("#"):
            return line
        return _NAME.sub(numbered, _SHAPE.sub(r"\1]", _WEIGHT.sub(r"\1", line)))

    return tuple(map(outline, diff))
