"""Small pieces of wording that several reports share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

EFFECTS = ("broken", "fixed", "changed")
_LISTED = 20


def listed(label: str, items: Sequence[str], verbose: bool) -> Iterator[str]:
    shown = items if verbose else items[:_LISTED]
    yield from (f"{label} {item}" for item in shown)
    if len(shown) < len(items):
        yield f"... and {len(items) - len(shown)} more; -v lists them all"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
