"""The syrupy extension that reads and writes snapshot files.

It is driven directly and never through syrupy's `snapshot` fixture. syrupy's session deletes the
files that a run did not use, and writes as soon as an assertion is reached; a file here must
survive partial runs, and change only once its test has ended well.
"""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from syrupy.data import Snapshot, SnapshotCollection, SnapshotCollections
from syrupy.extensions.base import AbstractSyrupyExtension

from pytest_tvmir.snapshots import document


class IRSnapshotExtension(AbstractSyrupyExtension):
    file_extension = "txt"
    write_immediately = True

    def serialize(self, data: Any, **filters: Any) -> str:
        return str(data)

    def discover_snapshots(self, **where: Any) -> SnapshotCollections:
        return SnapshotCollections()  # What syrupy does not know of, it cannot delete.

    def delete_snapshots(self, *, snapshot_location: str, snapshot_names: set[str]) -> None:
        Path(snapshot_location).unlink()

    def read_snapshot_collection(self, *, snapshot_location: str) -> SnapshotCollection:
        return _collection(Path(snapshot_location), read(Path(snapshot_location)))

    def read_snapshot_data_from_location(
        self, *, snapshot_location: str, snapshot_name: str, session_id: str
    ) -> str | None:
        try:
            return document.decode(Path(snapshot_location).read_bytes())
        except FileNotFoundError:
            return None

    @classmethod
    def write_snapshot_collection(
        cls, *, snapshot_collection: SnapshotCollection, **order: Any
    ) -> None:
        (snapshot,) = snapshot_collection
        _replace(Path(snapshot_collection.location), document.encode(str(snapshot.data)))


def read(path: Path) -> str | None:
    """None if there is no such snapshot. Raises OSError and UnusableSnapshot."""
    return IRSnapshotExtension().read_snapshot_data_from_location(
        snapshot_location=str(path), snapshot_name=path.stem, session_id=""
    )


def write(path: Path, text: str) -> None:
    IRSnapshotExtension.write_snapshot_collection(snapshot_collection=_collection(path, text))


def _collection(path: Path, text: str | None) -> SnapshotCollection:
    collection = SnapshotCollection(location=str(path))
    if text is not None:
        collection.add(Snapshot(name=path.stem, data=text))
    return collection


def _replace(path: Path, data: bytes) -> None:
    """Atomically, and with the mode of any other file, where tempfile's would be private."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
