"""Make a check quicker in ways that change none of its results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_tvmir.frontends.torch_internals import quick_decompositions
from pytest_tvmir.pipeline.collector import one_collection


@contextmanager
def speedups() -> Iterator[None]:
    with one_collection(), quick_decompositions():
        yield
