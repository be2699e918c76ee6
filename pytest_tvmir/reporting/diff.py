"""A line diff that stays short and quick on long, repetitive programs.

difflib is quadratic on those, or with its junk heuristic replaces all the lines between two
edits. Myers' search costs the length times the number of edits, and its result is minimal.
"""

from __future__ import annotations

import difflib
from collections.abc import Sequence

_CONTEXT = 2
_MOST_EDITS = 1000  # Past this, nobody reads the diff for its brevity.


def diff_lines(old: str, new: str) -> list[str]:
    """Hunks in unified form."""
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
    """Every line, marked as kept, removed or added; None if that takes too many edits."""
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
