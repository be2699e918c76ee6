"""The message of a failed check: everything that is wrong, once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_tvmir.core.records import Failure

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


def message(failures: Sequence[Failure], closing: Sequence[str] = ()) -> str:
    """The first failure leads, and pytest puts its kind before it."""
    first, *others = failures
    lines = list(first.details)
    for failure in others:
        lines.append(f"Also {failure.kind}: {failure.headline}")
        lines += (f"  {detail}" for detail in failure.details)
    return "\n  ".join([first.headline, *lines, *closing])
