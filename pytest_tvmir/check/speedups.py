"""Make a check quicker in ways that change none of its results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_tvmir.check.garbage import one_collection
from pytest_tvmir.frontends.torch.internals import quick_decompositions


@contextmanager
def speedups() -> Iterator[None]:
    with one_collection(), quick_decompositions():
        yield
