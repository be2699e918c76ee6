"""What a snapshot says of one case."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from pytest_tvmir.core.reasons import Reason

_NOT_RUN_WORDS = {
    Reason.NOT_THE_ENTRY: "the inputs are for {entry}",
    Reason.OTHER_PARAMETERS: "the passes changed its parameters",
    Reason.NEEDS_THE_PASSES: "it cannot be built without the passes, so it has no reference",
    Reason.DOES_NOT_RUN: "it does not run before the passes",
}


def one_line(text: str) -> str:
    """Put any text into a form that a header line can hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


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
    is_format_1: bool = False
    framework_version: str | None = None
    is_format_2: bool = False

    @property
    def is_right(self) -> bool:
        return self.entry is not None and self.entry.is_right

    @property
    def verified_text(self) -> str | None:
        return self.entry.ir if self.entry and self.is_right else None

    def shows_as(self, description: str) -> str | None:
        return self.entry.shows_as(description) if self.entry else None
