"""Which file a check compares with and which it writes, given the TVM release."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_tvmir.core.raising import short_path
from pytest_tvmir.core.records import Versions
from pytest_tvmir.snapshots import files as extension
from pytest_tvmir.snapshots.document import UnusableSnapshot
from pytest_tvmir.snapshots.paths import TestIdentity


@dataclass(frozen=True)
class Slot:
    compared: Path
    written: Path
    base: Path
    stored: str | None = None
    problem: str | None = None
    """Why the stored file cannot be used."""
    repeats_base: bool = False
    """Whether the stored file is a variant that no longer differs from the base file."""

    def why_unwritable(self) -> str | None:
        existing = next(path for path in self.written.parents if os.path.lexists(path))
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return None
        cause = "is read-only" if existing.is_dir() else "is not a folder"
        return f"cannot write {short_path(self.written)}: {short_path(existing)} {cause}"


@dataclass(frozen=True)
class Store:
    folder: Path
    base_release: tuple[int, int] | None = None

    def slot(
        self, test: TestIdentity, name: str | None, versions: Versions, release_has_bug: bool
    ) -> Slot:
        """`release_has_bug` says that a known bug limited by `release=` applies."""
        base = self.folder / test.path(name)
        variant = self.folder / test.path(name, "{}.{}".format(*versions.release))
        has_variant = os.path.exists(variant)
        if versions.is_main or versions.overlay:
            writes_variant = False
        elif self.base_release is not None:
            writes_variant = versions.release < self.base_release
        else:
            writes_variant = release_has_bug or has_variant
        written = variant if writes_variant else base
        compared = variant if writes_variant and has_variant else base
        try:
            stored = extension.read(compared)
        except UnusableSnapshot as error:
            return Slot(compared, written, base, problem=f"{short_path(compared)} {error}")
        except OSError as error:
            problem = f"cannot read {short_path(compared)}: {error.strerror}"
            return Slot(compared, written, base, problem=problem)
        return Slot(
            compared, written, base, stored, None, compared == variant and _holds(base, stored)
        )


def _holds(path: Path, text: str | None) -> bool:
    try:
        return extension.read(path) == text
    except (OSError, UnusableSnapshot):
        return False
