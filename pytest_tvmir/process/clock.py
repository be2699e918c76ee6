"""The clock of all deadlines, and an alarm that interrupts this process at one.

The clock can be stopped, also by a fork for the processes above it.
"""

from __future__ import annotations

import functools
import mmap
import signal
import struct
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# This has the seconds for which the clock has stood, and the time at which it stopped, or else 0.
_STATE = struct.Struct("dd")
_shared = mmap.mmap(-1, _STATE.size)
_REPEAT_SECONDS = 0.5  # An interrupt can be swallowed, by a finalizer or a bare `except`.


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


class Overdue(BaseException):
    """Not an Exception, so that an importer's `except Exception` lets it through."""


@contextmanager
def alarm(deadline: float | None) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    if deadline is None or not on_main_thread or not hasattr(signal, "setitimer"):
        yield
        return
    started, left = time.monotonic(), deadline - now()
    earlier_delay, earlier_interval = signal.getitimer(signal.ITIMER_REAL)
    if 0 < earlier_delay < left:  # pytest-timeout's, for one, and it is due first.
        yield
        return
    earlier_handler = signal.signal(signal.SIGALRM, functools.partial(_interrupt, deadline))
    signal.setitimer(signal.ITIMER_REAL, max(left, 1e-3), _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler or signal.SIG_DFL)
        if earlier_delay:
            remaining = max(earlier_delay - (time.monotonic() - started), 1e-3)
            signal.setitimer(signal.ITIMER_REAL, remaining, earlier_interval)


def _interrupt(deadline: float, number: int, frame: FrameType | None) -> None:
    # Not at a breakpoint, and not in an import, which would leave a module half made.
    modules = {caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame)}
    if now() >= deadline and not modules & {"bdb", "importlib._bootstrap"}:
        raise Overdue
