"""Make the diff of two texts of IR, show it, and group those of many checks that are alike.

On a long, repetitive program difflib is quadratic, or with its junk heuristic replaces all the
lines between two edits. Myers' search costs the length times the number of edits, and is minimal.
"""

from __future__ import annotations

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.report.records import CheckRecord
from pytest_tvmir.report.words import EFFECTS

_CONTEXT = 2  # Lines of IR are long, so a hunk has fewer around it than git's three.
_MOST_EDITS = 1000  # Past this, nobody reads the diff for its brevity.
DIFF_LIMIT = 120  # The terminal shows this many lines without -vv.
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_SHAPE = re.compile(r"((?:\b(?:[iufc]|bf)\d+\w*|bool|Shape|Tensor|R\.shape\()\[)[^\]]*\]")
_ELEMENT = re.compile(r"\w+\[[^\[\]]*\]")  # In TIR, the indices follow the rank.
_WEIGHT = re.compile(r'(weight\(|sha256=)"[^"]*"')
# A word is a value's name unless it is part of a call, a keyword or a type.
_NAME = re.compile(r'"[^"]*"|(?<![\w.])[A-Za-z_][\w@]*(?![\w@.(\[=])')
_NO_NAME = re.compile(r'"|([iufc]|bf)\d+$|(True|False|None|bool|inf|nan)$')


def diff_lines(old: str, new: str) -> list[str]:
    """Give the hunks of a unified diff."""
    before, after = old.splitlines(), new.splitlines()
    script = _shortest_script(before, after)
    if script is None:
        return list(difflib.unified_diff(before, after, n=_CONTEXT, lineterm=""))[2:]
    changed = [row for row, line in enumerate(script) if line[0] != " "]
    shown = {row + step for row in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    lines, old_row, new_row = [], 1, 1
    for row, line in enumerate(script):
        if row in shown:
            if row == 0 or row - 1 not in shown:
                lines.append(f"@@ -{old_row} +{new_row} @@")
            lines.append(line)
        old_row += line[0] != "+"
        new_row += line[0] != "-"
    return lines


def _shortest_script(before: Sequence[str], after: Sequence[str]) -> list[str] | None:
    """Mark every line as kept, removed or added. Give None if that takes too many edits."""
    # For each number of edits: how far into `before` a path gets on each diagonal.
    reach: list[dict[int, int]] = [{1: 0}]
    for edits in range(_MOST_EDITS + 1):
        earlier, current = reach[-1], {}
        for diagonal in range(-edits, edits + 1, 2):
            origin = _origin(earlier, diagonal)
            row = earlier[origin] + (origin < diagonal)
            limit = min(len(before), len(after) + diagonal)
            while row < limit and before[row] == after[row - diagonal]:
                row += 1
            current[diagonal] = row
            if row == len(before) and row - diagonal == len(after):
                return _walk_back(reach, before, after)
        reach.append(current)
    return None


def _origin(earlier: dict[int, int], diagonal: int) -> int:
    by_adding = earlier.get(diagonal - 1, -1) < earlier.get(diagonal + 1, -1)
    return diagonal + 1 if by_adding else diagonal - 1


def _walk_back(
    reach: list[dict[int, int]], before: Sequence[str], after: Sequence[str]
) -> list[str]:
    script, row, diagonal = [], len(before), len(before) - len(after)
    for earlier in reversed(reach[1:]):
        origin = _origin(earlier, diagonal)
        start, removed = earlier[origin], origin < diagonal
        script += [f" {line}" for line in reversed(before[start + removed : row])]
        script.append(f"-{before[start]}" if removed else f"+{after[start - origin]}")
        row, diagonal = start, origin
    return [f" {line}" for line in before[:row]] + script[::-1]


@dataclass(frozen=True)
class Style:
    show_all: bool = False
    markup: Callable[[str, str], str] = lambda text, colour: text

    def diff(self, lines: Sequence[str]) -> list[str]:
        shown = lines if self.show_all else lines[:DIFF_LIMIT]
        text = []
        for line in shown:
            colour = _COLOURS.get(line[0])
            text.append(f"  {self.markup(line, colour) if colour else line}")
        if len(shown) < len(lines):
            text.append(
                f"  ... cut at {DIFF_LIMIT} of {len(lines)} lines; run with -vv to see the rest"
            )
        return text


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
    """Take the shapes and weights out of a diff, and number its names."""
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
