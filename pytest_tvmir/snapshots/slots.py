"""Which file a check compares with and which it writes, given the TVM release."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.records import Versions
from pytest_tvmir.snapshots import files
from pytest_tvmir.snapshots.document import UnusableSnapshot, entry_of


@dataclass(frozen=True)
class Slot:
    compared: Path
    written: Path
    base: Path
    text: str | None = None
    problem: str | None = None
    """Why the stored file cannot be used."""
    repeats_base: bool = False
    """Whether the stored file is a variant that no longer differs from the base file."""

    @property
    def stored(self) -> Stored:
        entry = None if self.text is None else entry_of(self.text)
        return Stored(entry, self.problem, is_another_releases=self.compared != self.written)

    def why_unwritable(self) -> str | None:
        existing = next(path for path in self.written.parents if os.path.lexists(path))
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return None
        cause = "is read-only" if existing.is_dir() else "is not a folder"
        return f"cannot write {short_path(self.written)}: {short_path(existing)} {cause}"


def writes_variant(
    versions: Versions, base_release: tuple[int, int] | None, has_reason: bool
) -> bool:
    """`has_reason`: the check has a variant already, or a known bug of some releases."""
    if versions.is_main or versions.overlay:
        return False
    return has_reason if base_release is None else versions.release < base_release


def open_slot(base: Path, variant: Path | None) -> Slot:
    """`variant` is the file of this release, if that is the one to write."""
    written = variant or base
    compared = written if os.path.exists(written) else base
    try:
        text = files.read(compared)
    except UnusableSnapshot as error:
        return Slot(compared, written, base, problem=f"{short_path(compared)} {error}")
    except OSError as error:
        problem = f"cannot read {short_path(compared)}: {error.strerror}"
        return Slot(compared, written, base, problem=problem)
    return Slot(compared, written, base, text, repeats_base=compared != base and _holds(base, text))


def _holds(path: Path, text: str | None) -> bool:
    try:
        return files.read(path) == text
    except (OSError, UnusableSnapshot):
        return False
