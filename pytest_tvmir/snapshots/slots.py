"""Which file a check compares with and which it writes, given the TVM release."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.records import Versions
from pytest_tvmir.snapshots import files
from pytest_tvmir.snapshots.comments import Comment, put_back, split
from pytest_tvmir.snapshots.document import FORMAT, Document, UnusableSnapshot, entry_of


@dataclass(frozen=True)
class Slot:
    compared: Path
    written: Path
    base: Path
    is_sweep: bool
    document: Document | None = None
    text: str | None = None
    """The part of the document that is compared."""
    comments: tuple[Comment, ...] = ()
    """The comments below the format line."""
    problem: str | None = None
    """Why the stored file cannot be used."""

    @property
    def repeats_base(self) -> bool:
        """Say whether the stored file is a variant that holds nothing that the base file lacks."""
        if self.compared == self.base or self.document is None:
            return False
        base = open_slot(self.base, None, self.is_sweep)
        return self.text == base.text and self._all_comments() <= base._all_comments()

    def _all_comments(self) -> set[str]:
        above = self.document.comments if self.document else ()
        return {*above, *(comment.text for comment in self.comments)}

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
        above = self.document.comments if self.document else ()
        if not self.comments:
            return Document(text, above, framework_version)
        commented = put_back(self.comments, self.text or "", text)
        with contextlib.suppress(UnusableSnapshot):
            if split(commented, self.is_sweep)[0] == text:
                return Document(commented, above, framework_version)
        # In its new place a comment would be read as the plugin's line. Up there it cannot be.
        moved = (comment.text.lstrip() for comment in self.comments)
        return Document(text, (*above, *moved), framework_version)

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


def open_slot(base: Path, variant: Path | None, is_sweep: bool) -> Slot:
    """`variant` is the file of this release, if that is the one to write."""
    written = variant or base
    compared = written if os.path.exists(written) else base
    slot = Slot(compared, written, base, is_sweep)
    try:
        document = files.read(compared)
        if document is None:
            return slot
        text, comments = split(document.text, is_sweep)
    except UnusableSnapshot as error:
        return replace(slot, problem=f"{short_path(compared)} {error}")
    except OSError as error:
        return replace(slot, problem=f"cannot read {short_path(compared)}: {error.strerror}")
    return replace(slot, document=document, text=text, comments=comments)
