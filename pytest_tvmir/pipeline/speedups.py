"""Make a check quicker in ways that change none of its results."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_tvmir.frontends.torch_internals import quick_decompositions


@contextmanager
def speedups() -> Iterator[None]:
    """One collection of what the check left, in place of many over all that torch has loaded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with quick_decompositions():
            yield
    finally:
        if was_enabled:
            gc.collect(1)
            gc.enable()
