"""What a snapshot says, and its bytes: comments, a format line, header lines, and the IR.

An operator's snapshot in a sweep has an entry for each sample.
"""

from __future__ import annotations

import codecs
import itertools
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_tvmir.core.failure import Reason
from pytest_tvmir.report.words import one_line

_NOT_RUN_WORDS = {
    Reason.NOT_THE_ENTRY: "the inputs are for {entry}",
    Reason.OTHER_PARAMETERS: "the passes changed its parameters",
    Reason.NEEDS_THE_PASSES: "it cannot be built without the passes, so it has no reference",
    Reason.DOES_NOT_RUN: "it does not run before the passes",
}
FORMAT = 3
KNOWN_BUG = "# known bug: "
SHOWS_AS = "# shows as: "
UNVERIFIED = "# unverified: "
NOT_RUN = "# not run: "
SAMPLE = "# sample "
RIGHT = "# right"
_FORMAT_LINE = re.compile(r"# pytest-tvmir format (\d+)(?:, ([^#]*[^#\s]))?\s*(#.*)?")
_CONFLICT_MARKER = re.compile(r"(<{7}|>{7}|\|{7})( |$)|={7}$")


def not_run_line(function: str, reason: Reason, entry: str | None) -> str:
    why = _NOT_RUN_WORDS.get(reason, reason.value).format(entry=entry)
    return one_line(f"{function} ({why})")


class BugLine(NamedTuple):
    description: str
    shows_as: str | None = None
    """It is None in a sweep, in format 1, and until a run has seen the bug."""


@dataclass(frozen=True)
class Entry:
    ir: str = ""
    bugs: tuple[BugLine, ...] = ()
    unverified: str | None = None
    not_run: tuple[str, ...] = ()
    """Each public function that did not run, with the reason."""

    def shows_as(self, description: str) -> str | None:
        return dict(self.bugs).get(one_line(description))

    @property
    def is_right(self) -> bool:
        return not self.bugs and self.unverified is None


@dataclass(frozen=True)
class Stored:
    """The snapshot that a case is compared with."""

    entry: Entry | None = None
    problem: str | None = None
    """Why the file cannot be used."""
    is_for_another_release: bool = False
    """If so, an update leaves the file alone, and writes a variant for this release."""
    format: int = FORMAT
    framework_version: str | None = None

    @property
    def is_right(self) -> bool:
        return self.entry is not None and self.entry.is_right

    @property
    def verified_text(self) -> str | None:
        return self.entry.ir if self.entry and self.is_right else None

    def shows_as(self, description: str) -> str | None:
        return self.entry.shows_as(description) if self.entry else None


class UnusableSnapshot(ValueError):
    """The file must be neither compared nor overwritten."""


@dataclass(frozen=True)
class Document:
    text: str
    """All that stands below the format line. It is compared, less the comments in it."""
    comments: tuple[str, ...] = ()
    """The lines above the format line, such as a licence header."""
    framework_version: str | None = None
    format: int | None = FORMAT
    """It is None for a file with no format line."""


def header(prefix: str, reason: str) -> str:
    """Make a header line. A reason with line breaks is put on one line."""
    return f"{prefix}{one_line(reason)}\n"


def text_of(entry: Entry) -> str:
    lines: list[tuple[str, str | None]] = []
    for bug in entry.bugs:
        lines += [(KNOWN_BUG, bug.description), (SHOWS_AS, bug.shows_as)]
    lines.append((UNVERIFIED, entry.unverified))
    lines += [(NOT_RUN, function) for function in entry.not_run]
    return "".join(header(prefix, words) for prefix, words in lines if words) + entry.ir


def entry_of(text: str) -> Entry:
    """Take the header lines off a text. What is left is the IR."""
    bugs: list[BugLine] = []
    not_run: list[str] = []
    unverified = None
    while True:
        line, _, rest = text.partition("\n")
        words = line.partition(": ")[2]
        if line.startswith(KNOWN_BUG):
            bugs.append(BugLine(words))
        elif line.startswith(SHOWS_AS) and bugs:
            bugs[-1] = BugLine(bugs[-1].description, words)
        elif line.startswith(UNVERIFIED):
            unverified = words
        elif line.startswith(NOT_RUN):
            not_run.append(words)
        else:
            return Entry(text, tuple(bugs), unverified, tuple(not_run))
        text = rest


def encode(document: Document) -> bytes:
    note = f", {one_line(document.framework_version)}" if document.framework_version else ""
    lines = [*document.comments, f"# pytest-tvmir format {FORMAT}{note}", document.text]
    return "\n".join(lines).encode()


def decode(data: bytes) -> Document:
    """Decode a file, whatever an editor or git has done to its line ends."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnusableSnapshot(
            f"is not UTF-8 text (byte {error.start}). Restore it, or delete it and bless again"
        ) from None
    lines = [line.rstrip() for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if _CONFLICT_MARKER.match(line):
            raise UnusableSnapshot(
                f"has merge conflict markers at line {number}. "
                "Take either side, or delete the file, and bless again"
            )
    for number, line in enumerate(lines):
        if found := _FORMAT_LINE.match(line):
            if int(found[1]) > FORMAT:
                raise UnusableSnapshot(
                    f"is in the newer format {found[1]}, and this version reads up to format "
                    f"{FORMAT}. Upgrade pytest-tvmir"
                )
            comments = tuple(itertools.dropwhile(operator.not_, lines[:number]))
            if found[3]:  # The format line is written anew, so its comment moves up.
                comments += (found[3],)
            return Document(_joined(lines[number + 1 :]), comments, found[2], int(found[1]))
    return Document(_joined(lines), format=None)


def _joined(lines: list[str]) -> str:
    return "\n".join(lines).strip("\n") + "\n" if any(lines) else ""


def text_of_samples(entries: Mapping[str, Entry]) -> str:
    blocks = []
    for label, entry in entries.items():
        state = f"{RIGHT}\n" if entry.is_right else ""
        blocks.append(header(SAMPLE, label) + state + text_of(entry))
    return "\n".join(blocks)


def samples_in(text: str) -> dict[str, Entry]:
    entries = {}
    for block in re.split(f"^{SAMPLE}", text, flags=re.MULTILINE)[1:]:
        label, _, rest = block.rstrip("\n").partition("\n")
        entries[label] = entry_of(f"{rest}\n".removeprefix(f"{RIGHT}\n"))
    return entries
