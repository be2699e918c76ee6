"""Divide the iterations of a loop into those that run side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.interpreter.lanes import Lanes, Role
from pytest_tvmir.interpreter.memory import Memory, Pointer, View
from pytest_tvmir.interpreter.reading import Tir

MOST_LANES = 2**16  # Wider arrays leave the processor's cache, and are no quicker.
_ENDS = 2  # So many iterations run at each end of a loop that is too long to run whole.
_ROLES = {1: Role.PARALLEL, 2: Role.VECTORIZED}  # The keys are values of TVM's `ForKind`.


def iterations_of(
    loop: Tir, var: Tir, start: Any, extent: Any, step: Any, lanes: Lanes
) -> Iterator[Lanes]:
    """Yield lanes in which the loop's variable is bound, until each iteration has had some."""
    counts = -(-extent.astype("int64") // step)
    longest = int(np.max(counts * lanes.active(np.True_)))
    role = _ROLES.get(loop.loop_kind, Role.SERIAL) if loop.kind == "For" else Role.SERIAL
    if not lanes.run.ends_only and counts.size == 1:
        lanes.run.require(math.prod(lanes.shape) * longest * max(loop.body.fewest_iterations, 1))
    if role is Role.SERIAL and var in loop.reduced_variables:
        lanes.run.code.in_order.add(loop)  # This spares a start that is sure to be in vain.
    # Only iterations that are told apart have ids, and are checked for dependences.
    is_told_apart = longest > 1 and (role is not Role.SERIAL or loop not in lanes.run.code.in_order)
    outer = watching(loop, lanes) if is_told_apart else lanes
    opened = lanes.run.tick()
    name = f"the {role.name.lower()} loop over {var.name}"
    for iterations in chunks(loop, longest, lanes, MOST_LANES):
        if is_told_apart and (role is not Role.SERIAL or len(iterations) > 1):
            inner, numbers = outer.open_loop(loop, name, role, iterations, longest, opened)
        else:
            inner, numbers = lanes.scope(), iterations[0]
        inner.variables[var] = (start + numbers * step).astype(var.dtype)
        inner.counters = (*lanes.counters, var)
        # The loop may be shorter in some lanes than in others.
        active = inner if counts.size == 1 else inner.where(numbers < counts)
        if active is not None:
            yield active


def chunks(key: Any, extent: int, lanes: Lanes, room: int) -> Iterator[Any]:
    """Yield the numbers of a loop's iterations, as many at a time as fit in `room` lanes."""
    width = 1 if key in lanes.run.code.in_order else max(room // math.prod(lanes.shape), 1)
    spans = [(0, extent)]
    if lanes.run.ends_only and extent > 2 * _ENDS:
        spans = [(0, _ENDS), (extent - _ENDS, extent)]
    for start, stop in spans:
        for first in range(start, stop, width):
            yield np.arange(first, min(first + width, stop))


def watching(loop: Tir, lanes: Lanes) -> Lanes:
    """Return lanes that check what a loop may write. Other memory carries no dependence."""
    inner = lanes.copy()
    inner.watched = lanes.watched.union(memories_written_by(loop, lanes))
    return inner


def memories_written_by(statement: Tir, lanes: Lanes) -> list[Memory]:
    values = (lanes.variables.get(variable) for variable in statement.stored)
    pointers = (value.data if isinstance(value, View) else value for value in values)
    return list({value.memory for value in pointers if isinstance(value, Pointer)})
