"""The text of an operator's snapshot in a sweep: an entry for each sample."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pytest_tvmir.core.entries import Entry
from pytest_tvmir.snapshots.document import entry_of, header, text_of

SAMPLE, RIGHT = "# sample ", "# right"


def text_of_samples(entries: Mapping[str, Entry]) -> str:
    return "\n".join(
        header(SAMPLE, label) + f"{RIGHT}\n" * entry.is_right + text_of(entry)
        for label, entry in entries.items()
    )


def samples_in(text: str) -> dict[str, Entry]:
    entries = {}
    for block in re.split(f"^{SAMPLE}", text, flags=re.MULTILINE)[1:]:
        label, _, rest = block.rstrip("\n").partition("\n")
        entries[label] = entry_of(f"{rest}\n".removeprefix(f"{RIGHT}\n"))
    return entries
