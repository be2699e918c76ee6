"""Call a PrimFunc and execute its statements, with one function for each kind of node."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import Classified
from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter import buffers, threads
from pytest_tvmir.interpreter.buffers import Tensor, call_packed
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, StartAgain, Undefined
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
from pytest_tvmir.interpreter.lanes import Lanes, Run
from pytest_tvmir.interpreter.loops import iterations_of
from pytest_tvmir.interpreter.memory import Pointer
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.ir.releases import attrs_dict, kind_of, tir_name
from pytest_tvmir.tensors.comparison import Shape

# These attributes only advise later passes, or mark out a part of the function.
_HINTS = {
    *("compute_scope", "device_scope", "extern_scope", "target", "device_id", "device_type"),
    *("storage_alignment", "buffer_dim_align", "buffer_bound", "volatile_scope"),
    *("double_buffer_scope", "double_buffer_write", "tir.dyn_smem_bytes", "irregular_loop_mark"),
    *("async_scope", "async_commit_queue_scope", "async_wait_queue_scope"),
    "async_wait_inflight_count",
}
_PACKED_CALLING_CONVENTION = 1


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


def call_prim_func(run: Run, name: str, arguments: Sequence[Any]) -> Any:
    """Run a function to its end, starting again whenever a loop turns out to need its order."""
    function = prim_func(run, name)
    memories = {argument.data.memory for argument in arguments if isinstance(argument, Tensor)}
    saved = [(memory, memory.data.copy(), memory.written.copy()) for memory in memories]
    faults, open_results = dict(run.faults), copy.copy(run.open_results)
    while True:
        run.faults = dict(faults)
        run.open_results = {site: dict(found) for site, found in open_results.items()}
        try:
            return _same_for_all_inputs(_call(function, arguments, Lanes(run)))
        except StartAgain:
            for memory, data, written in saved:
                memory.data[...] = data
                memory.written = np.repeat(written, memory.written.size // written.size)


def prim_func(run: Run, name: str) -> Tir:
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
        execute(function.body, lanes)
    except Returned as returned:
        return returned.args[0]
    return np.int32(0)


def _same_for_all_inputs(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        raise CannotInterpret("the interpreter does not know a function that returns a pointer")
    if np.unique(result).size > 1:
        raise InputsDiverge
    return result.flat[0].item()


def _call_from_tir(name: str, operands: Sequence[Tir], lanes: Lanes) -> Any:
    """The operands that follow a kernel's parameters are its extents, which it states itself."""
    function = prim_func(lanes.run, name)
    arguments = [evaluate(operand, lanes) for operand in operands[: len(function.params)]]
    inner = lanes.copy()
    inner.variables, inner.counters, inner.blocks = {}, (), ()
    pointers = (value.data if isinstance(value, Tensor) else value for value in arguments)
    if lanes.loops:
        inner.watched |= {value.memory for value in pointers if isinstance(value, Pointer)}
    return _call(function, arguments, inner)


def _call_by_variable(node: Tir, lanes: Lanes) -> Any:
    return _call_from_tir(node.op.name_hint, node.args, lanes)


def _call_by_name(node: Tir, lanes: Lanes) -> Any:
    name, *operands = node.args
    if name.kind == "StringImm" and name.value in lanes.run.code.functions:
        return _call_from_tir(name.value, operands, lanes)
    if name.kind != "StringImm" or node.op.name != "tvm_call_packed":
        raise CannotInterpret(f"the interpreter does not know the function {name.text}")
    lanes.require_one_lane(f"a call of {name.value}")
    result = call_packed(lanes, name.value, [evaluate(operand, lanes) for operand in operands])
    return np.asarray(result if isinstance(result, int | float) else 0)[()]


def _make_shape(node: Tir, lanes: Lanes) -> Shape:
    lanes.require_one_lane("a tensor that is made on the stack")
    return Shape(evaluate(size, lanes).item() for size in node.args)


def _make_tensor(node: Tir, lanes: Lanes) -> Tensor:
    data, shape, strides, _, element, offset = node.args
    start, dtype = pointer(data, lanes), element.dtype
    if strides.kind == "Call" and strides.op.name == "tvm_stack_make_shape":
        raise CannotInterpret("the interpreter cannot pass on a tensor that has strides")
    if start.memory.rows.size > 1:
        raise InputsDiverge
    place = Pointer(start.memory, start.offset + evaluate(offset, lanes) * dtype.itemsize)
    return Tensor(place, tuple(evaluate(shape, lanes)), dtype)


SPECIAL_CALLS.update(
    GlobalVar=_call_by_variable,
    call_extern=_call_by_name,
    call_ffi_kernel=_call_by_name,
    tvm_call_packed=_call_by_name,
    tvm_stack_make_shape=_make_shape,
    tvm_stack_make_array=_make_tensor,
)
