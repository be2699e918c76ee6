"""What a snapshot says of one case."""

from __future__ import annotations

from dataclasses import dataclass


def one_line(text: str) -> str:
    """Any text as a header can hold it."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


@dataclass(frozen=True)
class Entry:
    ir: str = ""
    bugs: tuple[str, ...] = ()
    unverified: str | None = None

    @property
    def is_right(self) -> bool:
        return not self.bugs and self.unverified is None


@dataclass(frozen=True)
class Stored:
    """The snapshot that a case is compared with."""

    entry: Entry | None = None
    problem: str | None = None
    """Why the file cannot be used."""
    is_another_releases: bool = False
    """Whether an update would leave it, and write a variant for this release."""

    @property
    def is_right(self) -> bool:
        return self.entry is not None and self.entry.is_right

    @property
    def verified_text(self) -> str | None:
        return self.entry.ir if self.entry and self.is_right else None
