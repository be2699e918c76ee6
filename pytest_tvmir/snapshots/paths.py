"""From a test's identity to a file name that is legal, and its own, on Linux, macOS and Windows."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

SUFFIX = ".txt"
SWEEPS = "sweeps"
_UNSAFE_IN_NAME = r"[^A-Za-z0-9_.,=() -]"
_UNSAFE_IN_ID = r"[^A-Za-z0-9_.,=() +@-]"  # Between brackets, + and @ are plain.
_UNSAFE_IN_FOLDER = re.compile(r'[<>:"\\|?*~\x00-\x1f]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# With these the longest name stays under the 255 bytes that file systems allow.
_TEST_LENGTH, _ID_LENGTH, _CHECK_LENGTH = 100, 70, 40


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
        """Relative to the snapshot folder. Older files keep blanks, which break TVM's lint."""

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
        """The file with blanks in its name if that exists, and else the one without."""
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
    """The path of a test module, less its suffix and a leading `tests`."""
    parts = Path(os.path.relpath(os.path.splitext(module)[0], root)).parts
    # With both tests/test_a.py and test_a.py, the shorter path is taken.
    if parts[:1] == ("tests",) and parts[1:] and not Path(root, *parts[1:-1], module.name).exists():
        parts = parts[1:]
    return tuple(_not_a_device(_safe(part, _UNSAFE_IN_FOLDER, 200)) for part in parts)


def _safe(text: str, unsafe: re.Pattern[str], length: int) -> str:
    """The text if it can stand as it is; else as much as can, and a digest of the whole."""
    kept = re.sub(r"\.\.+", "_", unsafe.sub("_", text))[:length]
    return kept if kept == text else kept + _digest(text)


def _not_a_device(name: str) -> str:
    return f"~{name}" if _WINDOWS_DEVICE.match(name) else name


def _digest(text: str) -> str:
    return "~" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
