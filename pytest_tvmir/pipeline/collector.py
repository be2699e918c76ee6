"""Keep Python's garbage collector from going over all of torch and TVM again and again."""

from __future__ import annotations

import atexit
import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_collection() -> Iterator[None]:
    """Collect once, at the end, and only what was made meanwhile."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(1)
            gc.enable()


@functools.cache
def skip_collecting_at_exit() -> None:
    """The interpreter's last collections take seconds, to free what the system frees anyway."""
    atexit.register(gc.freeze)
