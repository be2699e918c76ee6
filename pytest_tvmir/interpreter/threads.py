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
from pytest_tvmir.interpreter.expressions import evaluate, evaluate_indices, view_of
from pytest_tvmir.interpreter.lanes import Lanes, Role
from pytest_tvmir.interpreter.loops import MOST_LANES, chunks, memories_written_by, watching
from pytest_tvmir.interpreter.reading import Tir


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
    written = memories_written_by(kernel, lanes)
    caches = [memory for memory in written if not memory.scope.startswith("global")]
    scopes = [memory.scope for memory in caches]
    for scope in scopes:
        require_known_scope(scope)
    accumulators = {lanes.variables[b].data.memory for b in _accumulators(kernel, lanes)}
    for memory in accumulators.intersection(caches):
        memory.scope = "shared"
    room = MOST_LANES // math.prod(block.values())
    for blocks in _blocks(kernel, grid, watching(kernel, lanes), room):
        for tag, extent in block.items():
            blocks = _along(kernel, tag, blocks, np.arange(extent), extent, blocks.run.tick())
        for memory in caches:
            memory.renew(blocks)
        yield blocks
    for memory, scope in zip(caches, scopes, strict=True):
        memory.scope = scope
        memory.renew(lanes)


def bind_thread(statement: Tir, lanes: Lanes) -> Lanes | None:
    """Bind the variable of a thread's loop. Loops with one tag are the same threads."""
    var, start, extent = _binding_of(statement)
    tag = str(statement.thread_tag)
    index = lanes.threads[tag]
    inner = lanes.scope()
    first = evaluate(start, lanes) if start else 0
    inner.variables[var] = (index + first).astype(var.dtype)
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
        due = lanes.where(is_due)
        if due is not None:
            inner = due.copy()
            inner.takes_turns = True
            yield inner
    lanes.run.barrier = lanes.run.tick()


def storage_sync(node: Tir, lanes: Lanes) -> Any:
    if node.args[0].value == "global":
        raise CannotInterpret("the interpreter does not know a barrier between blocks")
    lanes.run.barrier = lanes.run.tick()
    return np.int32(0)


def allreduce(node: Tir, lanes: Lanes) -> Any:
    """Reduce some values across threads, and store the totals in every thread."""
    count = node.args[0].value
    reducer = lanes.reducer
    if reducer is None:
        raise CannotInterpret("the interpreter does not know an allreduce with no reducer")
    sources = node.args[1 : count + 1]
    condition = node.args[count + 1]
    places = node.args[count + 2 : 2 * count + 2]
    threads = node.args[2 * count + 2 :]
    if lanes.mask is not None or any(place.kind != "BufferLoad" for place in places):
        raise CannotInterpret("the interpreter does not know this form of allreduce")
    takes_part = evaluate(condition, lanes)
    values = [
        np.where(takes_part, evaluate(source, lanes), evaluate(identity, lanes))
        for source, identity in zip(sources, reducer.identity_element, strict=True)
    ]
    for thread in threads:
        index = evaluate(thread, lanes)
        if index.size > 1:
            values = _reduced(reducer, values, -index.ndim, lanes)
    for place, value in zip(places, values, strict=True):
        view_of(place.buffer, lanes).store(lanes, evaluate_indices(place.indices, lanes), value)
    lanes.run.barrier = lanes.run.tick()
    return np.int32(0)


def _reduced(reducer: Tir, values: list[Any], axis: int, lanes: Lanes) -> list[Any]:
    count = lanes.shape[axis]
    parts = [np.split(np.broadcast_to(v, lanes.shape), count, axis) for v in values]
    totals = [part[0] for part in parts]
    inner = lanes.scope()
    for thread in range(1, count):
        inner.variables |= zip(reducer.lhs, totals, strict=True)
        inner.variables |= zip(reducer.rhs, (part[thread] for part in parts), strict=True)
        totals = [evaluate(result, inner) for result in reducer.result]
    return totals


def _binding_of(statement: Tir) -> tuple[Tir, Tir | None, Tir]:
    """Return the variable, the start and the extent of a statement that binds a thread."""
    if statement.kind == "For":
        return statement.loop_var, statement.min, statement.extent
    return statement.node.var, None, statement.value


def _reduced_across(realize: Tir) -> set[Tir]:
    """Return the variables along which a block's threads may reduce together.

    A block with no `T.init()` is one thread's share of a reduction that has been lowered.
    """
    return realize.own_reduced_variables if realize.block.init is not None else set()


def _extents(kernel: Tir, lanes: Lanes) -> dict[str, int]:
    """Return the largest extent of each GPU axis in a kernel."""
    extents: dict[str, int] = {}
    for statement in _bindings_in(kernel):
        tag = str(statement.thread_tag)
        _, _, extent = _binding_of(statement)
        if any(node.kind == "Var" and node not in lanes.variables for node in extent.walk()):
            raise CannotInterpret(f"the extent of {tag} is not known when the kernel starts")
        extents[tag] = max(extents.get(tag, 0), int(np.max(evaluate(extent, lanes))))
    return dict(sorted(extents.items(), reverse=True))


@functools.lru_cache(maxsize=64)
def _bindings_in(kernel: Tir) -> list[Tir]:
    return [node for node in kernel.walk() if node.thread_tag]


def _accumulators(kernel: Tir, lanes: Lanes) -> set[Tir]:
    """Find the buffers into which threads reduce together. Lowering gives each the result."""
    variables = {_binding_of(statement)[0] for statement in _bindings_in(kernel)}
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
    opened = lanes.run.tick()
    for iterations in chunks((kernel, tag), extent, lanes, room):
        inner = _along(kernel, tag, lanes, iterations, extent, opened)
        yield from _blocks(kernel, dict(others), inner, room)


def _along(kernel: Tir, tag: str, lanes: Lanes, iterations: Any, extent: int, opened: int) -> Lanes:
    role = Role.BLOCK if tag.startswith("blockIdx") else Role.THREAD
    name = f"the loop bound to {tag}"
    inner, numbers = lanes.open_loop((kernel, tag), name, role, iterations, extent, opened)
    inner.threads = {**lanes.threads, tag: numbers}
    return inner
