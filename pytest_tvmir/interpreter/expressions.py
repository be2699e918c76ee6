"""Evaluate the expressions of TIR, with one function for each kind of node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter.arithmetic import OPERATIONS
from pytest_tvmir.interpreter.errors import CannotInterpret, Undefined
from pytest_tvmir.interpreter.lanes import Lanes
from pytest_tvmir.interpreter.memory import Pointer, View, packed_strides
from pytest_tvmir.interpreter.reading import Tir

Evaluation = Callable[[Tir, Lanes], Any]


def evaluate(node: Tir, lanes: Lanes) -> Any:
    """Return the value of an expression in all lanes, in the expression's dtype."""
    if node.kind not in _EXPRESSIONS:
        raise CannotInterpret(f"the interpreter does not know {node.kind} as an expression")
    value = _EXPRESSIONS[node.kind](node, lanes)
    if node.dtype is None or value.dtype == node.dtype:
        return value
    return value.astype(node.dtype)


def evaluate_indices(nodes: Sequence[Tir], lanes: Lanes) -> list[Any]:
    """Evaluate some integers with no check for overflow."""
    was_in_an_index = lanes.is_in_an_index
    lanes.is_in_an_index = True
    indices = [evaluate(node, lanes) for node in nodes]
    lanes.is_in_an_index = was_in_an_index
    return indices


def evaluate_pointer(node: Tir, lanes: Lanes) -> Pointer:
    value = evaluate(node, lanes)
    if not isinstance(value, Pointer):
        raise CannotInterpret(f"the interpreter does not know where {node.text} points")
    return value


def view_of(buffer: Tir, lanes: Lanes) -> View:
    """Return the view of a buffer. Older releases need no declaration: it holds its pointer."""
    if buffer not in lanes.variables and buffer.data in lanes.variables:
        return declare_view(buffer, lanes.variables[buffer.data], lanes, has_true_shape=False)
    view: View = _variable(buffer, lanes)
    return view


def declare_view(buffer: Tir, data: Pointer, lanes: Lanes, has_true_shape: bool) -> View:
    shape = evaluate_indices(buffer.shape, lanes)
    strides = evaluate_indices(buffer.strides, lanes) or packed_strides(shape)
    (offset,) = evaluate_indices([buffer.elem_offset], lanes)
    return View(buffer, data, shape, strides, offset.astype("int64"), has_true_shape)


def under_predicate(access: Tir, lanes: Lanes) -> Lanes:
    """Switch off the elements of a vector that the predicate of a load or a store excludes."""
    if access.predicate is None:
        return lanes
    inner = lanes.copy()
    inner.mask = lanes.active(evaluate(access.predicate, lanes))
    return inner


def check_hints(access: Tir, indices: Sequence[Any], lanes: Lanes) -> None:
    """Report an access that a block around it does not list. Lowering trusts those lists."""
    if not lanes.blocks:
        return
    buffer = access.buffer
    what = f"accesses {buffer.name} outside the T.reads and T.writes of its block"
    for block in lanes.blocks:
        if buffer in block.declared_buffers:
            break
        regions = block.writes if access.kind == "BufferStore" else [*block.reads, *block.writes]
        is_listed = np.False_
        for listed in regions:
            if listed.buffer is buffer:
                is_listed = is_listed | _is_within(listed.region, indices, lanes)
        lanes.fault(Kind.INVALID, ~is_listed, lambda in_lane: what)


def _is_within(region: Sequence[Tir], indices: Sequence[Any], lanes: Lanes) -> Any:
    unchecked = lanes.copy()
    unchecked.blocks = ()
    is_within = np.True_
    for axis, index in zip(region, indices, strict=True):
        start, extent = evaluate_indices([axis.min, axis.extent], unchecked)
        is_within = is_within & (index >= start) & (index < start + extent)
    return is_within


def _constant(node: Tir, lanes: Lanes) -> Any:
    return node.constant


def _string(node: Tir, lanes: Lanes) -> Any:
    return node.value


def _variable(node: Tir, lanes: Lanes) -> Any:
    if node not in lanes.variables:
        where = f", in `{lanes.run.statement.text}`" if lanes.run.statement else ""
        raise Undefined(f"uses the variable {node.name} before it is bound{where}")
    return lanes.variables[node]


def _operator(node: Tir, lanes: Lanes) -> Any:
    operands = [evaluate(child, lanes) for child in node.children]
    return OPERATIONS[node.kind](lanes, node, *operands)


def _load(node: Tir, lanes: Lanes) -> Any:
    indices = evaluate_indices(node.indices, lanes)
    check_hints(node, indices, lanes)
    return view_of(node.buffer, lanes).load(under_predicate(node, lanes), node, indices)


def _where(condition: Any, node: Tir, lanes: Lanes) -> Any:
    """Evaluate a node only for the lanes in which a condition holds."""
    inner = lanes.where(condition)
    return node.dtype.type(0) if inner is None else evaluate(node, inner)


def evaluate_choice(condition: Tir, if_true: Tir, if_false: Tir, lanes: Lanes) -> Any:
    """Evaluate each side only in the lanes that take it."""
    if if_true.dtype is None:
        raise CannotInterpret("the interpreter does not know a choice between pointers")
    holds = evaluate(condition, lanes)
    return np.where(holds, _where(holds, if_true, lanes), _where(~holds, if_false, lanes))


def _select(node: Tir, lanes: Lanes) -> Any:
    # A target evaluates both sides. Only if one reads memory does the build add a branch.
    sides = node.true_value, node.false_value
    if any(side.accesses or side.dtype is None for side in sides):
        return evaluate_choice(node.condition, *sides, lanes)
    return np.where(evaluate(node.condition, lanes), *(evaluate(side, lanes) for side in sides))


def _let(node: Tir, lanes: Lanes) -> Any:
    inner = lanes.scope()
    inner.variables[node.var] = evaluate(node.value, lanes)
    return evaluate(node.body, inner)


def evaluate_vector(node: Tir, lanes: Lanes) -> Any:
    """Evaluate a vector, with each of its elements spelled out."""
    value = evaluate(node, lanes)
    return np.broadcast_to(value, (*value.shape[:-1], node.lanes))


def join_vectors(parts: Sequence[Any]) -> Any:
    shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(p, (*shape, p.shape[-1])) for p in parts], axis=-1)


def _ramp(node: Tir, lanes: Lanes) -> Any:
    base, stride = evaluate_vector(node.base, lanes), evaluate(node.stride, lanes)
    steps = np.arange(node.lanes // node.base.lanes, dtype=node.dtype)
    return join_vectors([base + step * stride for step in steps])


def _broadcast(node: Tir, lanes: Lanes) -> Any:
    return join_vectors([evaluate_vector(node.value, lanes)] * (node.lanes // node.value.lanes))


def _shuffle(node: Tir, lanes: Lanes) -> Any:
    if any(index.kind != "IntImm" for index in node.indices):
        raise CannotInterpret("the interpreter does not know a shuffle whose indices vary")
    elements = join_vectors([evaluate_vector(vector, lanes) for vector in node.vectors])
    return elements[..., [index.value for index in node.indices]]


def _call(node: Tir, lanes: Lanes) -> Any:
    name = "GlobalVar" if node.op.kind == "GlobalVar" else node.op.name
    intrinsics = lanes.run.code.intrinsics
    if name not in intrinsics:
        raise CannotInterpret(f"the interpreter does not know the intrinsic {name}")
    return intrinsics[name](node, lanes)


_EXPRESSIONS: dict[str, Evaluation] = {
    **dict.fromkeys(OPERATIONS, _operator),
    "IntImm": _constant,
    "FloatImm": _constant,
    "StringImm": _string,
    "Var": _variable,
    "BufferLoad": _load,
    "Select": _select,
    "Let": _let,
    "Ramp": _ramp,
    "Broadcast": _broadcast,
    "Shuffle": _shuffle,
    "Call": _call,
}
