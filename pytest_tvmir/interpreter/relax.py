"""Run a Relax function, at any stage from its operators to the calls of the virtual machine.

A value is a Tensor, a Shape, a tuple, a number, a string, a closure or an object of TVM's runtime.
Only a Tensor may differ between the sets of inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_tvmir.interpreter import buffers, operators
from pytest_tvmir.interpreter.buffers import Tensor, call_packed, from_host
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, Undefined
from pytest_tvmir.interpreter.expressions import evaluate
from pytest_tvmir.interpreter.lanes import Lanes, Run
from pytest_tvmir.interpreter.memory import Memory, Pointer
from pytest_tvmir.interpreter.reading import Tir, parse_dtype
from pytest_tvmir.interpreter.statements import call_prim_func
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, kind_of
from pytest_tvmir.tensors.comparison import Shape

_COST_OF_A_CALL = 1000  # This counts iterations. It ends a recursion that does not end itself.


def call_function(run: Run, name: str, *arguments: Any) -> Any:
    """Call a function of the module, whether it is of Relax, of TIR or external."""
    function: Any = run.code.functions.get(name)
    if kind_of(function) == "Function":
        return _apply(function, Lanes(run), *arguments)
    if kind_of(function) == "ExternFunc":
        return _call_packed(Lanes(run), str(function.global_symbol), *arguments)
    return call_prim_func(run, name, arguments)


def _apply(function: Any, outer: Lanes, *arguments: Any) -> Any:
    lanes = outer.scope()
    lanes.run.spend(_COST_OF_A_CALL)
    if len(function.params) != len(arguments):
        raise Undefined(f"passes {len(arguments)} arguments for {len(function.params)} parameters")
    sizes = []
    for parameter, argument in zip(function.params, arguments, strict=True):
        _bind(parameter, argument, lanes)
        sizes += _sizes(Node(parameter)["ty"], argument, lanes)
    buffers.match_sizes(sizes, lanes)
    return _value(function.body, lanes)


def _bind(variable: Any, value: Any, lanes: Lanes) -> None:
    # Sizes and Relax's variables are one kind of node in newer releases.
    node = lanes.run.code.reader.read(variable)
    lanes.variables[node] = value if node.dtype is None else node.dtype.type(value)


def _sizes(ty: Any, value: Any, lanes: Lanes) -> list[tuple[Tir, Any]]:
    """Pair the sizes that a type states with those that a value has."""
    kind = kind_of(ty)
    if kind == "TupleType" and isinstance(value, tuple):
        pairs = []
        for field, item in zip(ty.fields, value, strict=False):
            pairs += _sizes(field, item, lanes)
        return pairs
    if kind == "TensorType" and isinstance(value, Tensor) and kind_of(ty.shape) == "ShapeExpr":
        stated, actual = ty.shape.values, list(value.shape)
    elif kind == "ShapeType" and isinstance(value, Shape):
        stated, actual = ty.values, list(value)
    elif kind == "PrimType" and Node(ty)["value"] is not None:
        stated, actual = [ty.value], [value]
    else:
        return []
    if stated is None:  # The type has only a rank.
        return []
    if len(stated) != len(actual):
        raise Undefined(f"gives the shape {actual} where {len(stated)} axes are declared")
    return list(zip(lanes.run.code.reader.read(list(stated)), actual, strict=True))


def _value(expression: Any, lanes: Lanes) -> Any:
    node = Node(expression)
    if node.kind in _EXPRESSIONS and not _is_scalar_call(node):
        return _EXPRESSIONS[node.kind](node, lanes)
    # Any other node is a scalar expression of TIR.
    lanes.run.statement = None
    value = evaluate(lanes.run.code.reader.read(expression), lanes)
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _is_scalar_call(node: Node) -> bool:
    is_of_an_op = node.kind == "Call" and kind_of(node["op"]) == "Op"
    return is_of_an_op and not str(node["op"].name).startswith("relax.")


def _variable(node: Node, lanes: Lanes) -> Any:
    variable = lanes.run.code.reader.read(node.obj)
    if variable not in lanes.variables:
        raise Undefined(f"uses the variable {variable.name} before it is bound")
    value = lanes.variables[variable]
    return value.item() if isinstance(value, np.generic) else value


def _sequence(node: Node, outer: Lanes) -> Any:
    lanes = outer.scope()
    for block in node["blocks"]:
        for binding in map(Node, block.bindings):
            value = _value(binding["value"], lanes)
            _bind(binding["var"], value, lanes)
            if binding.kind == "MatchCast":
                buffers.match_sizes(_sizes(binding["ty"], value, lanes), lanes)
    return _value(node["body"], lanes)


def _if(node: Node, lanes: Lanes) -> Any:
    condition = _value(node["cond"], lanes)
    if isinstance(condition, Tensor):
        condition = _same_for_all_inputs(condition, node, lanes).item()
    return _value(node["true_branch" if condition else "false_branch"], lanes)


def _same_for_all_inputs(tensor: Tensor, node: Node, lanes: Lanes) -> Any:
    values = tensor.values(lanes, identity(node.obj), "takes a shape or a condition from a tensor")
    if (values != values[0]).any():
        raise InputsDiverge
    return values[0]


def _constant(node: Node, lanes: Lanes) -> Any:
    return from_host(lanes, [node["value"]])


def _call(node: Node, lanes: Lanes) -> Any:
    callee = node["op"]
    if kind_of(callee) != "Op":
        function = _value(callee, lanes)
        if not callable(function):
            raise CannotInterpret("it calls an input that is no function")
        return function(*_operands(node, lanes))
    name = str(callee.name).removeprefix("relax.")
    if name in _CALLS:
        return _CALLS[name](node, lanes, *_operands(node, lanes))
    return operators.apply(name, node, lanes, _operands(node, lanes))


def _operands(node: Node, lanes: Lanes) -> list[Any]:
    return [_value(operand, lanes) for operand in node["args"]]


def _dtype(name: Any) -> Any:
    dtype, width = parse_dtype(releases.dtype_name(name))
    if dtype is None or width > 1:
        raise CannotInterpret(f"the interpreter does not know tensors of {name}")
    return dtype


def _outputs(ty: Any, lanes: Lanes) -> Any:
    if kind_of(ty) == "TupleType":
        return tuple(_outputs(field, lanes) for field in ty.fields)
    return Tensor.empty(lanes, _value(ty.shape, lanes), _dtype(ty.dtype))


def _call_tir(node: Node, lanes: Lanes, function: Any, inputs: Any, sizes: Any = ()) -> Any:
    outputs = _outputs(node["ty_args"][0], lanes)
    tensors = outputs if isinstance(outputs, tuple) else [outputs]
    function(*inputs, *tensors, *sizes)
    return outputs


def _call_tir_inplace(node: Node, lanes: Lanes, function: Any, inputs: Any, sizes: Any = ()) -> Any:
    ty = node["ty_args"][0]
    types = ty.fields if kind_of(ty) == "TupleType" else [ty]
    outputs, fresh = [], []
    for field, place in zip(types, map(int, node["attrs"].inplace_indices), strict=True):
        if place < 0:
            fresh.append(_outputs(field, lanes))
            outputs.append(fresh[-1])
        else:
            outputs.append(inputs[place])
    function(*inputs, *fresh, *sizes)
    return tuple(outputs) if kind_of(ty) == "TupleType" else outputs[0]


def _call_tir_dyn(node: Node, lanes: Lanes, function: Any, operands: Any) -> Any:
    *tensors, sizes = operands
    return function(*tensors, *sizes)


def _call_operand(node: Node, lanes: Lanes, function: Any, *operands: Any) -> Any:
    return function(*operands)


def _invoke(node: Node, lanes: Lanes, closure: Any, operands: Any) -> Any:
    return closure(*operands)


def _make_closure(node: Node, lanes: Lanes, function: Any, captured: Any) -> Any:
    return lambda *operands: function(*operands, *captured)


def _alloc_tensor(node: Node, lanes: Lanes, shape: Shape, dtype: Any, *device: Any) -> Tensor:
    return Tensor.empty(lanes, shape, _dtype(dtype))


def _alloc_storage(node: Node, lanes: Lanes, size: Shape, *device: Any) -> Memory:
    if len(size) != 1:
        raise CannotInterpret("the interpreter does not know storage with several axes")
    return Memory(lanes, size[0], unit=8)  # A tensor of a narrower dtype divides the units.


def _tensor_in_storage(
    node: Node, lanes: Lanes, storage: Memory, offset: int, shape: Shape, dtype: Any, *device: Any
) -> Tensor:
    return _within_its_memory(Tensor(Pointer(storage, offset), tuple(shape), _dtype(dtype)))


def _view(node: Node, lanes: Lanes, tensor: Tensor, shape: Any, dtype: Any, offset: Any) -> Tensor:
    # An empty tuple, or None, stands for an operand that stays as it is.
    shape = tuple(shape) if isinstance(shape, Shape) else tensor.shape
    dtype = _dtype(dtype) if dtype and releases.dtype_name(dtype) else tensor.dtype
    start = Pointer(tensor.data.memory, tensor.data.offset + (offset or 0))
    return _within_its_memory(Tensor(start, shape, dtype))


def _within_its_memory(tensor: Tensor) -> Tensor:
    size = tensor.data.memory.size
    if tensor.data.offset + tensor.size_in_bytes > size:
        raise Undefined(f"puts {tensor.dtype}{list(tensor.shape)} in a storage of {size} bytes")
    return tensor


def _reshape(node: Node, lanes: Lanes, tensor: Tensor, shape: Shape) -> Tensor:
    return _within_its_memory(Tensor(tensor.data, tuple(shape), tensor.dtype))


def _tensor_to_shape(node: Node, lanes: Lanes, tensor: Tensor) -> Shape:
    return Shape(_same_for_all_inputs(tensor, node, lanes).tolist())


def _shape_to_tensor(node: Node, lanes: Lanes, shape: Shape) -> Tensor:
    return Tensor.of(lanes, [np.array(shape, "int64")])


def _first_operand(node: Node, lanes: Lanes, value: Any) -> Any:
    return value


def _nothing(node: Node, lanes: Lanes, *operands: Any) -> Any:
    return ()


def _with_context(node: Node, lanes: Lanes, function: Any, operands: Any) -> Any:
    name = str(node["args"][0].global_symbol)
    if name != "vm.builtin.alloc_shape_heap":
        raise CannotInterpret(f"the interpreter does not know {name}")
    return Tensor.of(lanes, [np.zeros(operands[0], "int64")])


def _call_packed(lanes: Lanes, name: str, *operands: Any) -> Any:
    # A reshape shares its operand's memory, which a call of the runtime on a copy would lose.
    if name == "vm.builtin.reshape":
        tensor, shape = operands
        return _within_its_memory(Tensor(tensor.data, tuple(shape), tensor.dtype))
    if name in lanes.run.code.functions and kind_of(lanes.run.code.functions[name]) != "ExternFunc":
        return call_function(lanes.run, name, *operands)
    if any(isinstance(operand, Memory) or callable(operand) for operand in operands):
        raise CannotInterpret(f"the interpreter cannot pass {name} a function or a storage")
    return call_packed(lanes, name, operands)


_EXPRESSIONS: dict[str, Callable[[Node, Lanes], Any]] = {
    "Var": _variable,
    "DataflowVar": _variable,
    "SeqExpr": _sequence,
    "If": _if,
    "Call": _call,
    "Constant": _constant,
    "Tuple": lambda node, lanes: tuple(_value(field, lanes) for field in node["fields"]),
    "TupleGetItem": lambda node, lanes: _value(node["tuple_value"], lanes)[node["index"]],
    "ShapeExpr": lambda node, lanes: Shape(_value(size, lanes) for size in node["values"]),
    "PrimValue": lambda node, lanes: _value(node["value"], lanes),
    "StringImm": lambda node, lanes: str(node["value"]),
    "DataTypeImm": lambda node, lanes: node["value"],
    "Function": lambda node, lanes: functools.partial(_apply, node.obj, lanes),
    "GlobalVar": lambda node, lanes: functools.partial(
        call_function, lanes.run, str(node["name_hint"])
    ),
    "ExternFunc": lambda node, lanes: functools.partial(
        _call_packed, lanes, str(node["global_symbol"])
    ),
}

# The ops that a legalizer does not turn into a kernel. `operators` has some of the others.
_CALLS: dict[str, Callable[..., Any]] = {
    "call_tir": _call_tir,
    "call_tir_with_grad": _call_tir,
    "call_dps_packed": _call_tir,
    "call_tir_inplace": _call_tir_inplace,
    "vm.call_tir_dyn": _call_tir_dyn,
    "call_pure_packed": _call_operand,
    "call_inplace_packed": _call_operand,
    "call_builtin_with_ctx": _with_context,
    "make_closure": _make_closure,
    "invoke_closure": _invoke,
    "invoke_pure_closure": _invoke,
    "builtin.alloc_tensor": _alloc_tensor,
    "memory.alloc_storage": _alloc_storage,
    "vm.alloc_storage": _alloc_storage,
    "memory.alloc_tensor": _tensor_in_storage,
    "vm.alloc_tensor": _tensor_in_storage,
    "memory.view": _view,
    "memory.ensure_zero_offset": _first_operand,
    "memory.kill_tensor": _nothing,
    "memory.kill_storage": _nothing,
    "vm.kill_object": _nothing,
    "reshape": _reshape,
    "shape_of": lambda node, lanes, tensor: Shape(tensor.shape),
    "tensor_to_shape": _tensor_to_shape,
    "shape_to_tensor": _shape_to_tensor,
    "builtin.stop_lift_params": _first_operand,
    "null_value": lambda node, lanes: None,
    "print": _nothing,
}
