"""Limit the time that a check spends on inputs which no test gave."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS = 2.0
_ALWAYS = 3
_RECENT = 3  # The best of several rates is taken, so that one slow moment skips nothing.


def affordable(items: Iterable[T], arguments_of: Callable[[T], Any]) -> Iterator[T]:
    """Yield the first few items, and then those that should fit in the time that is left.

    The caller's work on each item is timed, and taken to grow with the size of its arguments.
    """
    spent, rates = 0.0, list[float]()
    for item in items:
        size, is_free = max(elements_in(arguments_of(item)), 1), len(rates) < _ALWAYS
        if is_free or spent + min(rates[-_RECENT:]) * size < _SECONDS:
            started = time.monotonic()
            yield item
            seconds = time.monotonic() - started
            spent += 0 if is_free else seconds
            rates.append(seconds / size)


def elements_in(nest: Any) -> int:
    if isinstance(nest, list | tuple):
        return sum(map(elements_in, nest))
    return math.prod(getattr(nest, "shape", ()))
