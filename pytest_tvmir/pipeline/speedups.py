"""Make a check quicker in ways that change none of its results."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from tvm import te, topi

from pytest_tvmir.frontends.torch_internals import quick_decompositions
from pytest_tvmir.pipeline.collector import one_collection, skip_collecting_at_exit


@contextmanager
def speedups() -> Iterator[None]:
    skip_collecting_at_exit()
    with one_collection(), quick_decompositions():
        _warm_up_legalization()
        yield


@functools.cache
def _warm_up_legalization() -> None:
    """Fill Python's caches of abstract base classes, which every child would otherwise redo."""
    x = te.placeholder((2, 2))
    te.create_prim_func([x, topi.nn.softmax(te.compute(x.shape, lambda i, j: x[i, j] * 2 + j))])
