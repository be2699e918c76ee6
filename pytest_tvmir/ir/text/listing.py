"""Lines of output, and the naming of the values in them.

A value's name depends on where it is last used, which is unknown while its line is written. So
lines hold placeholders, and `text` names them in one further pass.
"""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_PLACEHOLDER = re.compile("\0([0-9]+)\0")  # Quoting keeps NUL out of every other text.


class Listing:
    def __init__(self) -> None:
        self.reserved: set[str] = set()
        """Names that no placeholder may take."""
        self._lines: list[str | None] = []
        self._indent = ""
        self._stems: list[str] = []

    def placeholder(self, stem: str) -> str:
        self._stems.append(stem)
        return f"\0{len(self._stems) - 1}\0"

    def add(self, line: str) -> None:
        self._lines.append(self._indent + line)

    def leave_room(self) -> int:
        """Keep a place for a line that `fill` may write later at the same depth."""
        self._lines.append(None)
        return len(self._lines) - 1

    def fill(self, place: int, line: str) -> None:
        self._lines[place] = self._indent + line

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head}:")
        outer, length = self._indent, len(self._lines)
        self._indent += "    "
        yield
        if len(self._lines) == length:
            self.add("pass")
        self._indent = outer

    def text(self) -> str:
        lines = [_PLACEHOLDER.split(line) for line in self._lines if line is not None]
        last_line = {value: row for row, parts in enumerate(lines) for value in parts[1::2]}
        pool = _NamePool(self.reserved)
        names: dict[str, str] = {}
        for row, parts in enumerate(lines):
            values = dict.fromkeys(parts[1::2])
            new = [value for value in values if value not in names]
            # Operands that die here give their names up first, for the result to take.
            for value in values:
                if value in names and last_line[value] == row:
                    pool.release(names[value])
            for value in new:
                names[value] = pool.take(self._stems[int(value)])
            for value in new:
                if last_line[value] == row:
                    pool.release(names[value])
            parts[1::2] = [names[value] for value in parts[1::2]]
        return "".join("".join(parts) + "\n" for parts in lines)


class _NamePool:
    """Hands out `stem`, `stem_2`, `stem_3` and so on: always the first that is free."""

    def __init__(self, reserved: set[str]) -> None:
        self._reserved = reserved
        self._live: dict[str, tuple[str, int]] = {}
        self._released: dict[str, list[int]] = defaultdict(list)
        self._highest: dict[str, int] = defaultdict(int)

    def take(self, stem: str) -> str:
        released, clashes = self._released[stem], []
        while True:
            if released:
                number = heapq.heappop(released)
            else:
                number = self._highest[stem] = self._highest[stem] + 1
            name = stem if number == 1 else f"{stem}_{number}"
            if name in self._live:  # Under another stem, as item 2 of a tuple is.
                clashes.append(number)
            elif name not in self._reserved:
                break
        for clash in clashes:
            heapq.heappush(released, clash)
        self._live[name] = stem, number
        return name

    def release(self, name: str) -> None:
        stem, number = self._live.pop(name)
        heapq.heappush(self._released[stem], number)
