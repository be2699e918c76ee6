"""Which file a check compares with and which it writes, given the TVM release."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.records import Versions
from pytest_tvmir.snapshots import files
from pytest_tvmir.snapshots.document import FORMAT, Document, UnusableSnapshot, entry_of


@dataclass(frozen=True)
class Slot:
    compared: Path
    written: Path
    base: Path
    document: Document | None = None
    problem: str | None = None
    """Why the stored file cannot be used."""
    repeats_base: bool = False
    """Whether the stored file is a variant that no longer differs from the base file."""

    @property
    def text(self) -> str | None:
        return self.document.text if self.document else None

    @property
    def stored(self) -> Stored:
        entry = None if self.text is None else entry_of(self.text)
        format = (self.document.format or 1) if self.document else FORMAT
        return Stored(
            entry,
            self.problem,
            is_for_another_release=self.compared != self.written,
            is_format_1=format == 1,
            is_format_2=format == 2,
            framework_version=self.document.framework_version if self.document else None,
        )

    def updated(self, text: str, framework_version: str | None) -> Document:
        return Document(text, self.document.comments if self.document else (), framework_version)

    def why_unwritable(self) -> str | None:
        existing = next(
            path for path in Path(os.path.realpath(self.written)).parents if os.path.lexists(path)
        )
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return None
        cause = "is read-only" if existing.is_dir() else "is not a folder"
        return f"cannot write {short_path(self.written)}: {short_path(existing)} {cause}"


def writes_variant(
    versions: Versions, base_release: tuple[int, int] | None, has_reason: bool
) -> bool:
    """With `has_reason`, the check has a variant already, or a known bug of some releases."""
    if versions.known_release is None:
        return False
    return has_reason if base_release is None else versions.release < base_release


def open_slot(base: Path, variant: Path | None) -> Slot:
    """`variant` is the file of this release, if that is the one to write."""
    written = variant or base
    compared = written if os.path.exists(written) else base
    try:
        document = files.read(compared)
    except UnusableSnapshot as error:
        return Slot(compared, written, base, problem=f"{short_path(compared)} {error}")
    except OSError as error:
        problem = f"cannot read {short_path(compared)}: {error.strerror}"
        return Slot(compared, written, base, problem=problem)
    return Slot(
        compared, written, base, document, None, compared != base and _repeats(document, base)
    )


def _repeats(variant: Document | None, base: Path) -> bool:
    try:
        original = files.read(base)
    except (OSError, UnusableSnapshot):
        return False
    return variant is not None and original is not None and variant.text == original.text
