"""Run a GPU kernel. Its blocks and threads are lanes, so the threads of a block keep in step.

That is how they would run with a barrier after every statement. So a missing barrier for shared
memory goes unseen here. The emulator finds those.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.interpreter.buffers import require_known_scope
from pytest_tvmir.interpreter.errors import CannotInterpret
from pytest_tvmir.interpreter.expressions import SPECIAL_CALLS, evaluate, evaluate_indices, view_of
from pytest_tvmir.interpreter.lanes import (
    Lanes,
    Role,
)
from pytest_tvmir.interpreter.loops import MOST_LANES, chunks, memories_written_by, watching
from pytest_tvmir.interpreter.reading import Tir


def binding_of(statement: Tir) -> tuple[Tir, Tir | None, Tir]:
    """Give the variable, the start and the extent of a statement that binds a thread."""
    if statement.kind == "For":
        return statement.loop_var, statement.min, statement.extent
    return statement.node.var, None, statement.value


def launches(kernel: Tir, lanes: Lanes) -> Iterator[Lanes]:
    """Yield the lanes of some blocks at a time. All threads run all of the kernel's statements."""
    extents = _extents(kernel, lanes)
    grid = {tag: extent for tag, extent in extents.items() if tag.startswith("blockIdx")}
    block = {tag: extent for tag, extent in extents.items() if tag.startswith("threadIdx")}
    if unknown := extents.keys() - grid.keys() - block.keys():
        raise CannotInterpret(f"the interpreter does not know the axis {min(unknown)}")
    if min(extents.values()) <= 0:
        return
    if not lanes.run.ends_only:
        lanes.run.require(math.prod([*lanes.shape, *extents.values(), kernel.fewest_iterations]))
    # A schedule declares its caches outside the kernel, but each block or thread has its own.
    caches = [
        memory
        for memory in memories_written_by(kernel, lanes)
        if not memory.scope.startswith("global")
    ]
    scopes = [memory.scope for memory in caches]
    for scope in scopes:
        require_known_scope(scope)
    accumulators = {lanes.variables[b].data.memory for b in _accumulators(kernel, lanes)}
    for memory in accumulators.intersection(caches):
        memory.scope = "shared"
    room = MOST_LANES // math.prod(block.values())
    for blocks in _blocks(kernel, grid, watching(kernel, lanes), room):
        for tag, extent in block.items():
            blocks = _along(kernel, tag, blocks, np.arange(extent), extent, _tick(blocks))
        for memory in caches:
            memory.renew(blocks)
        yield blocks
    for memory, scope in zip(caches, scopes, strict=True):
        memory.scope = scope
        memory.renew(lanes)


def bound(statement: Tir, lanes: Lanes) -> Lanes | None:
    """Bind the variable of a thread's loop. Loops with one tag are the same threads."""
    var, start, extent = binding_of(statement)
    index, tag = lanes.threads[str(statement.thread_tag)], str(statement.thread_tag)
    inner = lanes.scope()
    inner.variables[var] = (index + (evaluate(start, lanes) if start else 0)).astype(var.dtype)
    inner.counters = (*lanes.counters, var)
    inner.thread_variables = {**lanes.thread_variables, var: tag}
    return inner.where(index < evaluate(extent, lanes))


def turns(realize: Tir, lanes: Lanes) -> Iterator[Lanes]:
    """Yield the lanes for a block. One that reduces across threads runs for each in turn."""
    variables = _reduced_across(realize) if lanes.threads else ()
    tags = sorted({lanes.thread_variables[v] for v in variables if v in lanes.thread_variables})
    if not tags:
        yield lanes
        return
    indices = [lanes.threads[tag] for tag in tags]
    for turn in itertools.product(*map(np.unique, indices)):
        is_due = functools.reduce(np.logical_and, map(np.equal, indices, turn))
        if (inner := lanes.where(is_due)) is not None:
            inner = inner.copy()
            inner.takes_turns = True
            yield inner
    lanes.run.barrier = _tick(lanes)


def _reduced_across(realize: Tir) -> set[Tir]:
    """A block with no `T.init()` is one thread's share of a reduction that has been lowered."""
    return realize.own_reduced_variables if realize.block.init is not None else set()


def _extents(kernel: Tir, lanes: Lanes) -> dict[str, int]:
    extents: dict[str, int] = {}
    for statement in _bindings_in(kernel):
        tag, (_, _, extent) = str(statement.thread_tag), binding_of(statement)
        if any(node.kind == "Var" and node not in lanes.variables for node in extent.walk()):
            raise CannotInterpret(f"the extent of {tag} is not known when the kernel starts")
        extents[tag] = max(extents.get(tag, 0), int(np.max(evaluate(extent, lanes))))
    return dict(sorted(extents.items(), reverse=True))


@functools.lru_cache(maxsize=64)
def _bindings_in(kernel: Tir) -> list[Tir]:
    return [node for node in kernel.walk() if node.thread_tag]


def _accumulators(kernel: Tir, lanes: Lanes) -> set[Tir]:
    """Find the buffers into which threads reduce together. Lowering gives each the result."""
    variables = {binding_of(statement)[0] for statement in _bindings_in(kernel)}
    found: set[Tir] = set()
    for node in kernel.walk():
        if node.kind == "SBlockRealize" and _reduced_across(node) & variables:
            found |= {buffer for buffer in node.stored if buffer.kind == "Buffer"}
    if found - lanes.variables.keys():
        raise CannotInterpret("threads reduce into a buffer that is declared inside their kernel")
    return found


def _blocks(kernel: Tir, grid: dict[str, int], lanes: Lanes, room: int) -> Iterator[Lanes]:
    if not grid:
        yield lanes
        return
    (tag, extent), *others = grid.items()
    opened = _tick(lanes)
    for iterations in chunks((kernel, tag), extent, lanes, room):
        inner = _along(kernel, tag, lanes, iterations, extent, opened)
        yield from _blocks(kernel, dict(others), inner, room)


def _along(kernel: Tir, tag: str, lanes: Lanes, iterations: Any, extent: int, opened: int) -> Lanes:
    role = Role.BLOCK if tag.startswith("blockIdx") else Role.THREAD
    name = f"the loop bound to {tag}"
    inner, numbers = lanes.opening((kernel, tag), name, role, iterations, extent, opened)
    inner.threads = {**lanes.threads, tag: numbers}
    return inner


def _tick(lanes: Lanes) -> int:
    lanes.run.clock += 1
    return lanes.run.clock


def _storage_sync(node: Tir, lanes: Lanes) -> Any:
    if node.args[0].value == "global":
        raise CannotInterpret("the interpreter does not know a barrier between blocks")
    lanes.run.barrier = _tick(lanes)
    return np.int32(0)


def _allreduce(node: Tir, lanes: Lanes) -> Any:
    """Its operands are a count, that many values, a condition, as many places, and the threads."""
    count, reducer = node.args[0].value, lanes.reducer
    if reducer is None:
        raise CannotInterpret("the interpreter does not know an allreduce with no reducer")
    sources, condition = node.args[1 : count + 1], node.args[count + 1]
    places, threads = node.args[count + 2 : 2 * count + 2], node.args[2 * count + 2 :]
    if lanes.mask is not None or any(place.kind != "BufferLoad" for place in places):
        raise CannotInterpret("the interpreter does not know this form of allreduce")
    counts = evaluate(condition, lanes)
    values = [
        np.where(counts, evaluate(source, lanes), evaluate(identity, lanes))
        for source, identity in zip(sources, reducer.identity_element, strict=True)
    ]
    for index in (evaluate(thread, lanes) for thread in threads):
        if index.size > 1:
            values = _reduced(reducer, values, -index.ndim, lanes)
    for place, value in zip(places, values, strict=True):
        view_of(place.buffer, lanes).store(lanes, evaluate_indices(place.indices, lanes), value)
    lanes.run.barrier = _tick(lanes)
    return np.int32(0)


def _reduced(reducer: Tir, values: list[Any], axis: int, lanes: Lanes) -> list[Any]:
    count = lanes.shape[axis]
    parts = [np.split(np.broadcast_to(v, lanes.shape), count, axis) for v in values]
    totals, inner = [part[0] for part in parts], lanes.scope()
    for thread in range(1, count):
        inner.variables |= zip(reducer.lhs, totals, strict=True)
        inner.variables |= zip(reducer.rhs, (part[thread] for part in parts), strict=True)
        totals = [evaluate(result, inner) for result in reducer.result]
    return totals


SPECIAL_CALLS["tvm_storage_sync"] = _storage_sync
SPECIAL_CALLS["tvm_thread_allreduce"] = _allreduce
