"""The latest value on each topic, in a file that outlives the process that writes it."""

from __future__ import annotations

import contextlib
import os
import pickle
import tempfile
from typing import IO, Any

_MOST_STALE_BYTES = 32 * 2**20


def scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # In memory, so that a full disk does not look like a crash.
        return open(os.memfd_create("tvmir"), "w+b")
    return tempfile.TemporaryFile()


class Mailbox:
    """It appends, so that a writer killed halfway leaves the value before."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._latest: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}

    def write(self, topic: str, value: Any) -> None:
        self._latest[topic] = value
        self._append(topic)
        if self._file.tell() > sum(self._sizes.values()) + _MOST_STALE_BYTES:
            self._file.seek(0)
            self._file.truncate()
            for kept in self._latest:
                self._append(kept)
        self._file.flush()

    def _append(self, topic: str) -> None:
        start = self._file.tell()
        pickle.dump((topic, self._latest[topic]), self._file, protocol=5)  # It copies no array.
        self._sizes[topic] = self._file.tell() - start

    def read(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        self._file.seek(0)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # The last may be cut short.
            while True:
                topic, value = pickle.load(self._file)
                values[topic] = value
        return values
