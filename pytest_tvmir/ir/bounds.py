"""Find an access outside a buffer, or an assumption that does not hold, in a PrimFunc."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.iterations import Points, known_sizes
from pytest_tvmir.ir.releases import Node


def violations(function: Any, arguments: Sequence[Any]) -> Iterator[Any]:
    """Yield each buffer that is overrun, and None for each assumption that is false.

    What depends on data is passed over, so there may be more.
    """
    start = Points(known_sizes(function, arguments), np.array([True]))
    for node, points in start.accesses(function.body):
        if _is_outside(node, points) if "buffer" in node else _is_false(node["args"][0], points):
            yield node["buffer"]


def _is_false(condition: Any, points: Points) -> bool:
    holds = points.value(condition)
    return holds is not None and bool((points.reached & (holds == 0)).any())


def _is_outside(access: Node, points: Points) -> bool:
    shape = releases.buffer_fields(access["buffer"])["shape"]
    for index, size in zip(access["indices"], shape, strict=False):
        place, length = points.value(index), points.value(size)
        if place is None or length is None:
            continue
        if (points.reached & ((place < 0) | (place >= length))).any():
            return True
    return False
