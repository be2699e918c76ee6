"""Which file a check compares with and which it writes, and how to read and write it.

A test's identity gives a name that is legal, and its own, on Linux, macOS and Windows. The release
of TVM then chooses between the base file and a variant.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import secrets
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvmir.core.outcome import Versions
from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.snapshot.comments import Comment, put_back, split
from pytest_tvmir.snapshot.format import (
    Document,
    Stored,
    UnusableSnapshot,
    decode,
    encode,
    entry_of,
)

SUFFIX = ".txt"
SWEEPS = "sweeps"
_UNSAFE_IN_NAME = r"[^A-Za-z0-9_.,=() -]"
_UNSAFE_IN_ID = r"[^A-Za-z0-9_.,=() +@-]"  # Between brackets, + and @ are plain.
_UNSAFE_IN_FOLDER = re.compile(r'[<>:"\\|?*~\x00-\x1f]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# With these the longest name stays under the 255 bytes that file systems allow.
_TEST_LENGTH = 100
_ID_LENGTH = 70
_CHECK_LENGTH = 40
_FOLDER_LENGTH = 200


@dataclass(frozen=True)
class TestIdentity:
    __test__ = False

    folder: tuple[str, ...]
    test: str
    """With its classes before it, joined by dots."""
    id: str | None = None
    has_case_twin: bool = False
    """Whether another test's name differs from this one's only in case."""

    def path(
        self, name: str | None = None, release: str | None = None, keeps_blanks: bool = False
    ) -> Path:
        """Give the path in the snapshot folder. Older files keep blanks, which break TVM's lint."""

        def safe(text: str, unsafe: str, length: int) -> str:
            return _safe(text, re.compile(unsafe if keeps_blanks else f"{unsafe}| "), length)

        stem = safe(self.test, _UNSAFE_IN_NAME, _TEST_LENGTH)
        if self.id is not None:
            stem += f"[{safe(self.id, _UNSAFE_IN_ID, _ID_LENGTH)}]"
        if self.has_case_twin and stem != stem.lower():
            stem += _digest(stem)
        if name is not None:
            stem += f"+{safe(name, _UNSAFE_IN_NAME, _CHECK_LENGTH)}"
        if release is not None:
            stem += f"@{release}"
        return Path(*self.folder, _not_a_device(stem) + SUFFIX)

    def path_in(self, snapshots: Path, name: str | None, release: str | None) -> Path:
        """Give the file with blanks in its name if that exists, and else the one without."""
        old = snapshots / self.path(name, release, keeps_blanks=True)
        return old if os.path.lexists(old) else snapshots / self.path(name, release)


@dataclass(frozen=True)
class FileName:
    """The parts of a snapshot's name, as `TestIdentity.path` has written them."""

    test: str
    """With its id."""
    check: str | None
    release: tuple[int, int] | None

    @classmethod
    def of(cls, path: Path) -> FileName:
        parts = re.fullmatch(r"(.*?)(?:\+([^\]+@]*))?(?:@(\d+)\.(\d+))?", path.stem, re.DOTALL)
        assert parts is not None
        return cls(parts[1], parts[2], (int(parts[3]), int(parts[4])) if parts[3] else None)

    @property
    def function(self) -> str:
        return self.test.partition("[")[0]

    @property
    def id(self) -> str:
        return self.test.partition("[")[2].rpartition("]")[0]


def module_folder(module: Path, root: Path) -> tuple[str, ...]:
    """Give the path of a test module, less its suffix and a leading `tests`."""
    parts = Path(os.path.relpath(os.path.splitext(module)[0], root)).parts
    # With both tests/test_a.py and test_a.py, the shorter path is taken.
    if parts[:1] == ("tests",) and parts[1:] and not Path(root, *parts[1:-1], module.name).exists():
        parts = parts[1:]
    return tuple(_not_a_device(_safe(part, _UNSAFE_IN_FOLDER, _FOLDER_LENGTH)) for part in parts)


def _safe(text: str, unsafe: re.Pattern[str], length: int) -> str:
    """Keep a text that can stand as it is. Else keep what can, and add a digest of the whole."""
    kept = re.sub(r"\.\.+", "_", unsafe.sub("_", text))[:length]
    return kept if kept == text else kept + _digest(text)


def _not_a_device(name: str) -> str:
    return f"~{name}" if _WINDOWS_DEVICE.match(name) else name


def _digest(text: str) -> str:
    return "~" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


def read(path: Path) -> Document | None:
    """Give None if there is no such snapshot. This raises OSError and UnusableSnapshot."""
    try:
        return decode(path.read_bytes())
    except FileNotFoundError:
        return None


def write(path: Path, document: Document) -> None:
    """Write atomically, and with the mode of any other file, where tempfile's would be private."""
    path = Path(os.path.realpath(path))  # Through a symbolic link, which stays.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(encode(document))
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@dataclass(frozen=True)
class SnapshotSlot:
    """The files of one check, and what the one to compare with holds."""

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
        is_for_another_release = self.compared != self.written
        if self.document is None or self.text is None:
            return Stored(None, self.problem, is_for_another_release)
        return Stored(
            entry_of(self.text),
            is_for_another_release=is_for_another_release,
            format=self.document.format or 1,
            framework_version=self.document.framework_version,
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


def open_slot(base: Path, variant: Path | None, is_sweep: bool) -> SnapshotSlot:
    """`variant` is the file of this release, if that is the one to write."""
    written = variant or base
    compared = written if os.path.exists(written) else base
    slot = SnapshotSlot(compared, written, base, is_sweep)
    try:
        document = read(compared)
        if document is None:
            return slot
        text, comments = split(document.text, is_sweep)
    except UnusableSnapshot as error:
        return replace(slot, problem=f"{short_path(compared)} {error}")
    except OSError as error:
        return replace(slot, problem=f"cannot read {short_path(compared)}: {error.strerror}")
    return replace(slot, document=document, text=text, comments=comments)
