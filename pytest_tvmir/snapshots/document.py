"""The bytes of a snapshot: a format line, header lines, and the IR."""

from __future__ import annotations

import codecs
import re
from dataclasses import replace

from pytest_tvmir.core.entries import Entry, one_line

FORMAT = 1
_KNOWN_BUG, _UNVERIFIED = "# known bug: ", "# unverified: "
_FORMAT_LINE = re.compile(r"# pytest-tvmir format (\d+)")
_CONFLICT_MARKER = re.compile(r"(<{7}|>{7}|\|{7})( |$)|={7}$")


class UnusableSnapshot(ValueError):
    """The file must be neither compared nor overwritten."""


def header(prefix: str, reason: str) -> str:
    """A header line. The reason stays on it, whatever it holds."""
    return f"{prefix}{one_line(reason)}\n"


def text_of(entry: Entry) -> str:
    lines = [header(_KNOWN_BUG, bug) for bug in entry.bugs]
    if entry.unverified is not None:
        lines.append(header(_UNVERIFIED, entry.unverified))
    return "".join(lines) + entry.ir


def entry_of(text: str) -> Entry:
    entry = Entry(text)
    while True:
        line, _, rest = entry.ir.partition("\n")
        if line.startswith(_KNOWN_BUG):
            entry = replace(entry, ir=rest, bugs=(*entry.bugs, line.removeprefix(_KNOWN_BUG)))
        elif line.startswith(_UNVERIFIED):
            entry = replace(entry, ir=rest, unverified=line.removeprefix(_UNVERIFIED))
        else:
            return entry


def is_ours(data: bytes) -> bool:
    """Whether this plugin wrote the file, in a format that this version knows."""
    first = data.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0].decode(errors="replace")
    version = _FORMAT_LINE.fullmatch(first.strip())
    return version is not None and int(version[1]) <= FORMAT


def encode(text: str) -> bytes:
    return f"# pytest-tvmir format {FORMAT}\n{text}".encode()


def decode(data: bytes) -> str:
    """The text to compare, rid of whatever editors and git do to line ends."""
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
    lines = "\n".join(lines).strip("\n").split("\n")
    if version := _FORMAT_LINE.match(lines[0]):
        if int(version[1]) > FORMAT:
            raise UnusableSnapshot(
                f"is in the newer format {version[1]}, and this version reads format {FORMAT}. "
                "Upgrade pytest-tvmir"
            )
        del lines[0]
    return "\n".join(lines).strip("\n") + "\n" if any(lines) else ""
