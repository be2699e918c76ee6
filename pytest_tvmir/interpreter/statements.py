"""Execute the statements of TIR, with one function for each kind of node."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import Classified
from pytest_tvmir.core.findings import Kind
from pytest_tvmir.interpreter import buffers, threads
from pytest_tvmir.interpreter.errors import CannotInterpret, Undefined
from pytest_tvmir.interpreter.expressions import (
    SPECIAL_CALLS,
    check_hints,
    declared,
    evaluate,
    evaluate_indices,
    pointer,
    under_predicate,
    view_of,
)
from pytest_tvmir.interpreter.lanes import Lanes
from pytest_tvmir.interpreter.loops import iterations_of
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.ir.releases import tir_name

# These attributes only advise later passes, or mark out a part of the function.
_HINTS = {
    *("compute_scope", "device_scope", "extern_scope", "target", "device_id", "device_type"),
    *("storage_alignment", "buffer_dim_align", "buffer_bound", "volatile_scope"),
    *("double_buffer_scope", "double_buffer_write", "tir.dyn_smem_bytes", "irregular_loop_mark"),
    *("async_scope", "async_commit_queue_scope", "async_wait_queue_scope"),
    "async_wait_inflight_count",
}


class _Break(Classified):
    pass


class _Continue(Classified):
    pass


class Returned(Classified):
    """Its argument is the function's result."""


def execute(statement: Tir, lanes: Lanes) -> None:
    STATEMENTS[statement.kind](statement, lanes)


def _execute_in_scope(body: Tir | None, lanes: Lanes | None) -> None:
    if body is not None and lanes is not None:
        execute(body, lanes.scope())


def _condition(node: Tir, lanes: Lanes) -> Any:
    if node.kind != "IntImm":
        lanes.begin(node)
    return evaluate(node, lanes) != 0


def _sequence(node: Tir, lanes: Lanes) -> None:
    for statement in node.seq:
        execute(statement, lanes)


def _store(node: Tir, lanes: Lanes) -> None:
    lanes.begin(node)
    values, indices = evaluate(node.value, lanes), evaluate_indices(node.indices, lanes)
    if node.value.dtype != node.buffer.dtype:
        raise CannotInterpret(f"`{node.text}` stores {node.value.dtype} in {node.buffer.dtype}")
    check_hints(node, indices, lanes)
    view_of(node.buffer, lanes).store(under_predicate(node, lanes), indices, values)


def _bind(node: Tir, lanes: Lanes) -> None:
    lanes.begin(node)
    lanes.variables[node.var] = evaluate(node.value, lanes)


def _evaluate(node: Tir, lanes: Lanes) -> None:
    lanes.begin(node)
    evaluate(node.value, lanes)


def _assert(node: Tir, lanes: Lanes) -> None:
    holds = _condition(node.condition, lanes)
    lanes.fault(Kind.INVALID, ~holds, lambda in_lane: "fails an assertion")


def _allocate(node: Tir, lanes: Lanes) -> None:
    lanes.begin(node)
    buffers.allocate(node.buffer, lanes)


def _declare(node: Tir, lanes: Lanes) -> None:
    lanes.run.statement = node
    data = node.data or node.buffer.data
    if data is None:
        raise CannotInterpret(f"the buffer {node.buffer.name} is declared with no memory")
    view = declared(node.buffer, pointer(data, lanes), lanes, has_true_shape=False)
    buffers.bind_view(view, lanes)


def _if(node: Tir, lanes: Lanes) -> None:
    holds = _condition(node.condition, lanes)
    lanes.note_branch(holds)
    _execute_in_scope(node.then_case, lanes.where(holds))
    _execute_in_scope(node.else_case, lanes.where(~holds))


def _repeat(body: Tir, iterations: Iterable[Lanes]) -> None:
    with suppress(_Break):
        for lanes in iterations:
            with suppress(_Continue):
                execute(body, lanes)


def _for(node: Tir, lanes: Lanes) -> None:
    if node.thread_tag:
        _in_threads(node, lanes)
        return
    if node.thread_binding is not None and node.has_a_loop_of_its_tag:
        raise CannotInterpret("the interpreter does not know a virtual thread inside itself")
    lanes.begin(node.extent)
    start, extent = evaluate_indices([node.min, node.extent], lanes)
    step = np.int64(1) if node.step is None else evaluate(node.step, lanes)
    if np.count_nonzero(step <= 0):
        raise Undefined(f"steps the loop over {node.loop_var.name} by {np.min(step)}")
    _repeat(node.body, iterations_of(node, node.loop_var, start, extent, step, lanes))


def _while(node: Tir, lanes: Lanes) -> None:
    def iterations() -> Iterable[Lanes]:
        active: Lanes | None = lanes
        while active is not None:
            lanes.begin(node.condition)
            holds = evaluate(node.condition, active) != 0
            active.note_branch(holds)
            active = active.where(holds)
            if active is not None:
                yield active.scope()

    _repeat(node.body, iterations())


def _in_threads(node: Tir, lanes: Lanes) -> None:
    for threads_of_some_blocks in [lanes] if lanes.threads else threads.launches(node, lanes):
        _execute_in_scope(node.body, threads.bound(node, threads_of_some_blocks))


def _attribute(node: Tir, lanes: Lanes) -> None:
    key = tir_name(node.attr_key)
    if node.thread_tag:
        _in_threads(node, lanes)
    elif key in ("virtual_thread", "thread_extent"):
        zero, one, extent = np.int64(0), np.int64(1), evaluate(node.value, lanes)
        _repeat(node.body, iterations_of(node, node.node.var, zero, extent, one, lanes))
    elif key == "reduce_scope":
        inner = lanes.copy()
        inner.reducer = node.node
        execute(node.body, inner)
    elif key in _HINTS or key.startswith("pragma_"):
        execute(node.body, lanes)
    else:
        raise CannotInterpret(f"the interpreter does not know the attribute {key}")


def _realize(node: Tir, lanes: Lanes) -> None:
    active = lanes.where(_condition(node.predicate, lanes))
    if active is None:
        return
    inner = active.scope()
    for axis, value in zip(node.block.iter_vars, node.iter_values, strict=True):
        lanes.run.statement = value
        (inner.variables[axis.var],) = evaluate_indices([value], active)
    for turn in threads.turns(node, inner):
        _block(node.block, turn)


def _block(node: Tir, lanes: Lanes) -> None:
    for buffer in node.alloc_buffers:
        buffers.allocate(buffer, lanes, node)
    for match in node.match_buffers:
        buffers.match_region(match, lanes)
    if lanes.run.checks_hints and (node.iter_vars or node.reads or node.writes):
        lanes.blocks = (node, *lanes.blocks)
    if node.init is not None:
        is_first = np.True_
        for axis in node.reduction_axes:
            is_first = is_first & (evaluate(axis.var, lanes) == evaluate(axis.dom.min, lanes))
        _execute_in_scope(node.init, lanes.where(is_first))
    execute(node.body, lanes)


def _break(node: Tir, lanes: Lanes) -> None:
    lanes.require_one_lane("break")
    raise _Break


def _continue(node: Tir, lanes: Lanes) -> None:
    lanes.require_one_lane("continue")
    raise _Continue


def _return(node: Tir, lanes: Lanes) -> None:
    """Older releases have an intrinsic for it."""
    if lanes.loops or lanes.mask is not None:
        lanes.require_one_lane("return")
    raise Returned(evaluate(node.value if node.kind == "Return" else node.args[0], lanes))


STATEMENTS: dict[str, Callable[[Tir, Lanes], None]] = {
    "SeqStmt": _sequence,
    "BufferStore": _store,
    "Bind": _bind,
    "Evaluate": _evaluate,
    "AssertStmt": _assert,
    "AllocBuffer": _allocate,
    "DeclBuffer": _declare,
    "IfThenElse": _if,
    "For": _for,
    "While": _while,
    "AttrStmt": _attribute,
    "SBlockRealize": _realize,
    "SBlock": _block,
    "Break": _break,
    "Continue": _continue,
    "Return": _return,
}
SPECIAL_CALLS.update(break_loop=_break, continue_loop=_continue, ret=_return)
