"""The clock of all deadlines. It can be stopped, also by a fork for the processes above it."""

from __future__ import annotations

import mmap
import struct
import time

# This has the seconds for which the clock has stood, and the time at which it stopped, or else 0.
_STATE = struct.Struct("dd")
_shared = mmap.mmap(-1, _STATE.size)


def now() -> float:
    stood, stopped_at = _STATE.unpack_from(_shared)
    return (stopped_at or time.monotonic()) - stood


def stop() -> None:
    stood, stopped_at = _STATE.unpack_from(_shared)
    _shared[:] = _STATE.pack(stood, stopped_at or time.monotonic())


def resume() -> None:
    stood, stopped_at = _STATE.unpack_from(_shared)
    if stopped_at:
        _shared[:] = _STATE.pack(stood + time.monotonic() - stopped_at, 0)
