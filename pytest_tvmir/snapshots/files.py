"""Read and write snapshot files."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from pytest_tvmir.snapshots import document


def read(path: Path) -> str | None:
    """None if there is no such snapshot. Raises OSError and UnusableSnapshot."""
    try:
        return document.decode(path.read_bytes())
    except FileNotFoundError:
        return None


def write(path: Path, text: str) -> None:
    """Atomically, and with the mode of any other file, where tempfile's would be private."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(document.encode(text))
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
