"""How the terminal shows a diff."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

DIFF_LIMIT = 120
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class Style:
    show_all: bool = False
    markup: Callable[[str, str], str] = lambda text, colour: text

    def diff(self, lines: Sequence[str]) -> list[str]:
        shown = lines if self.show_all else lines[:DIFF_LIMIT]
        text = [
            "  " + (self.markup(line, _COLOURS[line[0]]) if line[0] in _COLOURS else line)
            for line in shown
        ]
        if len(shown) < len(lines):
            text.append(
                f"  ... cut at {DIFF_LIMIT} of {len(lines)} lines; run with -vv to see the rest"
            )
        return text
