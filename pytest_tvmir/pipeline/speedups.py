"""Make a check quicker in ways that change none of its results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_tvmir.frontends.torch_internals import quick_decompositions
from pytest_tvmir.pipeline import huge_pages
from pytest_tvmir.pipeline.collector import one_collection, skip_collecting_at_exit
from pytest_tvmir.records import Settings


@contextmanager
def speedups(settings: Settings) -> Iterator[None]:
    skip_collecting_at_exit()
    if settings.isolate != "none":
        huge_pages.count_forking_check()
    with one_collection(), quick_decompositions():
        yield
