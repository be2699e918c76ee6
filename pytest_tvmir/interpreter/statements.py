"""Call a PrimFunc and execute its statements, with one function for each kind of node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import Classified
from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter import buffers, threads
from pytest_tvmir.interpreter.buffers import Tensor
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, StartAgain, Undefined
from pytest_tvmir.interpreter.expressions import (
    check_hints,
    declare_view,
    evaluate,
    evaluate_indices,
    evaluate_pointer,
    under_predicate,
    view_of,
)
from pytest_tvmir.interpreter.lanes import Lanes, Run
from pytest_tvmir.interpreter.loops import iterations_of
from pytest_tvmir.interpreter.memory import Pointer
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.ir.releases import attrs_dict, kind_of, tir_name

# These attributes only advise later passes, or mark out a part of the function.
_HINTS = {
    *("compute_scope", "device_scope", "extern_scope", "target", "device_id", "device_type"),
    *("storage_alignment", "buffer_dim_align", "buffer_bound", "volatile_scope"),
    *("double_buffer_scope", "double_buffer_write", "tir.dyn_smem_bytes", "irregular_loop_mark"),
    *("async_scope", "async_commit_queue_scope", "async_wait_queue_scope"),
    "async_wait_inflight_count",
}
_PACKED_CALLING_CONVENTION = 1  # This is TVM's `CallingConv.C_PACKED_FUNC`.


class _Break(Classified):
    pass


class _Continue(Classified):
    pass


class _Returned(Classified):
    """Its argument is the function's result."""


def call_prim_func(run: Run, name: str, arguments: Sequence[Any]) -> Any:
    """Run a function to its end, starting again whenever a loop turns out to need its order."""
    function = _prim_func(run, name)
    memories = {argument.data.memory for argument in arguments if isinstance(argument, Tensor)}
    saved = [(memory, memory.data.copy(), memory.written.copy()) for memory in memories]
    faults = dict(run.faults)
    open_results = dict(run.open_results)
    while True:
        run.faults = dict(faults)
        run.open_results = {site: dict(found) for site, found in open_results.items()}
        try:
            return _same_for_all_inputs(_call(function, arguments, Lanes(run)))
        except StartAgain:
            for memory, data, written in saved:
                memory.data[...] = data
                # The attempt may have divided the memory into smaller units.
                memory.written = np.repeat(written, memory.written.size // written.size)


def call_from_tir(name: str, operands: Sequence[Tir], lanes: Lanes) -> Any:
    """Call one PrimFunc from another.

    The operands that follow a kernel's parameters are its extents, which it states itself.
    """
    function = _prim_func(lanes.run, name)
    arguments = [evaluate(operand, lanes) for operand in operands[: len(function.params)]]
    inner = lanes.copy()
    inner.variables = {}
    inner.counters = ()
    inner.blocks = ()
    pointers = (value.data if isinstance(value, Tensor) else value for value in arguments)
    if lanes.loops:
        inner.watched |= {value.memory for value in pointers if isinstance(value, Pointer)}
    return _call(function, arguments, inner)


def _prim_func(run: Run, name: str) -> Tir:
    function: Any = run.code.functions.get(name)
    if kind_of(function) != "PrimFunc":
        raise CannotInterpret(f"the module has no PrimFunc {name}")
    convention = attrs_dict(function.attrs).get("calling_conv")
    if convention is not None and int(convention) == _PACKED_CALLING_CONVENTION:
        raise CannotInterpret("MakePackedAPI has hidden its buffers")
    tir: Tir = run.code.reader.read(function)
    return tir


def _call(function: Tir, arguments: Sequence[Any], lanes: Lanes) -> Any:
    lanes.run.statement = None
    buffers.bind_parameters(function.params, arguments, lanes)
    try:
        _execute(function.body, lanes)
    except _Returned as returned:
        return returned.args[0]
    return np.int32(0)


def _same_for_all_inputs(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        raise CannotInterpret("the interpreter does not know a function that returns a pointer")
    if np.unique(result).size > 1:
        raise InputsDiverge
    return result.flat[0].item()


def _execute(statement: Tir, lanes: Lanes) -> None:
    _STATEMENTS[statement.kind](statement, lanes)


def _execute_in_scope(body: Tir | None, lanes: Lanes | None) -> None:
    if body is not None and lanes is not None:
        _execute(body, lanes.scope())


def _condition(node: Tir, lanes: Lanes) -> Any:
    if node.kind != "IntImm":
        lanes.begin(node)
    return evaluate(node, lanes) != 0


def _sequence(node: Tir, lanes: Lanes) -> None:
    for statement in node.seq:
        _execute(statement, lanes)


def _store(node: Tir, lanes: Lanes) -> None:
    lanes.begin(node)
    values = evaluate(node.value, lanes)
    indices = evaluate_indices(node.indices, lanes)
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
    view = declare_view(node.buffer, evaluate_pointer(data, lanes), lanes, has_true_shape=False)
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
                _execute(body, lanes)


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
    # The outermost binding of a thread launches the kernel.
    launches = [lanes] if lanes.threads else threads.launches(node, lanes)
    for launched in launches:
        _execute_in_scope(node.body, threads.bind_thread(node, launched))


def _attribute(node: Tir, lanes: Lanes) -> None:
    key = tir_name(node.attr_key)
    if node.thread_tag:
        _in_threads(node, lanes)
    elif key in ("virtual_thread", "thread_extent"):
        start, step = np.int64(0), np.int64(1)
        extent = evaluate(node.value, lanes)
        _repeat(node.body, iterations_of(node, node.node.var, start, extent, step, lanes))
    elif key == "reduce_scope":
        inner = lanes.copy()
        inner.reducer = node.node
        _execute(node.body, inner)
    elif key in _HINTS or key.startswith("pragma_"):
        _execute(node.body, lanes)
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
    _execute(node.body, lanes)


def break_loop(node: Tir, lanes: Lanes) -> None:
    lanes.require_one_lane("break")
    raise _Break


def continue_loop(node: Tir, lanes: Lanes) -> None:
    lanes.require_one_lane("continue")
    raise _Continue


def return_value(node: Tir, lanes: Lanes) -> None:
    if lanes.loops or lanes.mask is not None:
        lanes.require_one_lane("return")
    # Older releases have an intrinsic in place of the statement.
    value = node.value if node.kind == "Return" else node.args[0]
    raise _Returned(evaluate(value, lanes))


_STATEMENTS: dict[str, Callable[[Tir, Lanes], None]] = {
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
    "Break": break_loop,
    "Continue": continue_loop,
    "Return": return_value,
}
