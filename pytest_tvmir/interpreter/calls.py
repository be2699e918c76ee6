"""Call a PrimFunc, from outside or from another one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.interpreter import buffers
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, StartAgain
from pytest_tvmir.interpreter.expressions import SPECIAL_CALLS, evaluate, pointer
from pytest_tvmir.interpreter.lanes import Lanes, Run
from pytest_tvmir.interpreter.memory import Pointer
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.interpreter.statements import Returned, execute
from pytest_tvmir.interpreter.tensors import Tensor, call_packed
from pytest_tvmir.ir.releases import attrs_dict, kind_of
from pytest_tvmir.tensors.comparison import Shape

_PACKED_CALLING_CONVENTION = 1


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
