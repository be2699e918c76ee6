"""Read and write snapshot files."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from pytest_tvmir.snapshots.document import Document, decode, encode


def read(path: Path) -> Document | None:
    """None if there is no such snapshot. Raises OSError and UnusableSnapshot."""
    try:
        return decode(path.read_bytes())
    except FileNotFoundError:
        return None


def write(path: Path, document: Document) -> None:
    """Atomically, and with the mode of any other file, where tempfile's would be private."""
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
