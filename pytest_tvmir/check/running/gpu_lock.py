"""Share a GPU with TVM's own tests, and with the other workers of xdist."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import releases
from pytest_tvmir.isolation import clock

T = TypeVar("T")

_is_held = threading.Event()  # TVM's lock would wait for its own holder.


def holding_the_gpu(target: Target, work: Callable[[], T]) -> T:
    """The wait for the lock does not count against the time limit."""
    if not target.is_gpu or target.missing_device or _is_held.is_set():
        return work()

    def with_the_lock() -> T:
        clock.resume()
        _is_held.set()
        return work()

    clock.stop()
    try:
        return releases.with_gpu_lock(with_the_lock)
    finally:
        _is_held.clear()
        clock.resume()
