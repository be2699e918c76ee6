"""Find the inputs that end up as indices or divisors, by following values back to them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Flag, auto
from typing import Any

from pytest_tvmir.core.signature import InputUses, Size
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.sizes import sizes_of
from pytest_tvmir.ir.releases import Node, dtype_name, is_buffer, is_node, kind_of, scalar_dtype
from pytest_tvmir.ir.walking import is_variable, op_name, storage_of, views, walk


class _Need(Flag):
    NARROW_INTEGERS = auto()
    NARROW_FLOATS = auto()
    NOT_ZERO = auto()
    PART_OF_A_DIVISOR = auto()
    INDEX = auto()
    """It is used as it is, on an axis whose length is known."""
    NARROW = NARROW_INTEGERS | NARROW_FLOATS


_ALL, _FIRST, _SECOND, _REST = slice(None), slice(1), slice(1, 2), slice(1, None)
# By the names of Relax and Relay: the operands that are indices, sizes or the like.
_INDICES = {
    **dict.fromkeys(
        ("gather", "gather_elements", "gather_nd", "index_put", "index_tensor"), _SECOND
    ),
    **dict.fromkeys(("scatter", "scatter_elements", "scatter_nd", "take"), _SECOND),
    **dict.fromkeys(
        ("image.grid_sample", "nn.nll_loss", "reverse_sequence", "sequence_mask"), _SECOND
    ),
    **dict.fromkeys(("dynamic_strided_slice", "memory.view", "reshape", "strided_slice"), _REST),
    **dict.fromkeys(("dequantize", "quantize"), _REST),
    **dict.fromkeys(("invert_permutation", "one_hot", "tensor_to_shape"), _FIRST),
    **dict.fromkeys(("adv_index", "arange", "multinomial_from_uniform", "unravel_index"), _ALL),
    **dict.fromkeys(("grad.nll_loss_backward", "grad.take_backward"), slice(2, None)),
    **dict.fromkeys(("slice_scatter", "strided_set"), slice(2, None)),
    "nn.attention_var_len": slice(3, None),
}
# Nothing is known of what these do with their operands.
_OPAQUE = (
    *("call_builtin", "call_dps_packed", "call_inplace_packed", "call_pure_packed", "call_py_func"),
    *("invoke_", "make_closure", "dyn.", "qnn.", "sparse_", "nn.sparse_", "vision."),
    *("tir.call_", "tir.tvm_call_"),
)
_DIVISIONS = {"divide", "floor_divide", "floor_mod", "mod", "trunc_divide", "trunc_mod"}
_POWERS = {"left_shift", "right_shift", "power", "tir.shift_left", "tir.shift_right"}
# Their results are in range whatever their operands are.
_BOUNDED = {
    *("argmax", "argmin", "argsort", "nonzero", "shape_of", "size"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("EQ", "NE", "LT", "LE", "GT", "GE"),
}
_KEEP_ZERO = {
    "abs",
    "broadcast_to",
    "expand_dims",
    "negative",
    "permute_dims",
    "reshape",
    "squeeze",
}
_BOUNDING_FIELDS = {
    "BufferRegion": ("region",),
    "For": ("min", "extent"),
    "SBlockRealize": ("iter_values",),
}


def input_uses(module: Any, parameters: Sequence[Any]) -> InputUses:
    """`parameters` are the variables or buffers of the function that runs."""
    flow = _Flow(module)
    needs = [flow.needs[storage_of(parameter)] for parameter in parameters]

    def having(need: _Need) -> frozenset[int]:
        return frozenset(position for position, found in enumerate(needs) if need in found)

    return InputUses(
        having(_Need.NARROW_INTEGERS),
        having(_Need.NARROW_FLOATS),
        having(_Need.NOT_ZERO),
        having(_Need.PART_OF_A_DIVISOR),
        {n: flow.lengths[storage_of(parameters[n])] for n in having(_Need.INDEX)},
        any(kind_of(function) == "PrimFunc" for function in module.functions.values()),
    )


class _Flow:
    def __init__(self, module: Any) -> None:
        self.needs: dict[int, _Need] = defaultdict(lambda: _Need(0))
        self.lengths: dict[int, int] = {}
        """For each index, that of the shortest axis that it is used on."""
        self._functions = {str(var.name_hint): f for var, f in module.functions.items()}
        self._sources: dict[int, list[Any]] = defaultdict(list)
        """For each variable, the expressions that give it its value."""
        self._pending: list[tuple[Any, _Need]] = []
        self._indices: list[tuple[Any, int]] = []
        for node in walk(list(self._functions.values())):
            self._read(node)
        while self._indices:
            self._trace_index(*self._indices.pop())
        while self._pending:
            self._trace(*self._pending.pop())

    def _trace(self, expr: Any, need: _Need) -> None:
        while need is _Need.NOT_ZERO and is_node(expr) and op_name(Node(expr)) in _KEEP_ZERO:
            expr = expr.args[0]
        expr = _loaded(expr)
        if need is _Need.NOT_ZERO and not is_variable(expr):  # Other values may add up to zero.
            need = _Need.PART_OF_A_DIVISOR
        for node in walk(expr, lambda node: (op_name(node) or node.kind) not in _BOUNDED):
            if is_variable(node.obj) and need not in self.needs[key := storage_of(node.obj)]:
                self.needs[key] |= need
                self._pending += ((source, need) for source in self._sources[key])

    def _trace_index(self, expr: Any, length: int) -> None:
        if not is_variable(expr := _loaded(expr)):
            self._pending.append((expr, _Need.NARROW))
        elif length < self.lengths.get(key := storage_of(expr), math.inf):
            self.lengths[key] = length
            self.needs[key] |= _Need.INDEX
            self._indices += ((source, length) for source in self._sources[key])

    def _index(self, expr: Any, size: Size) -> None:
        if isinstance(size, int):
            self._indices.append((expr, size))
        else:
            self._pending.append((expr, _Need.NARROW))

    def _define(self, variable: Any, value: Any) -> None:
        self._sources[storage_of(variable)].append(value)

    def _read(self, node: Node) -> None:
        self._pending += (
            (node[name], _Need.NARROW) for name in _BOUNDING_FIELDS.get(node.kind, ())
        )
        if node.kind in ("BufferLoad", "BufferStore") and is_buffer(node["buffer"]):
            shape = sizes_of(releases.buffer_fields(node["buffer"])["shape"]) or ()
            for index, size in itertools.zip_longest(node["indices"], shape):
                self._index(index, size)
        elif node.kind in ("AssertStmt", "While"):  # What they compare counts too.
            variables = [inner.obj for inner in walk(node["condition"]) if is_variable(inner.obj)]
            self._pending.append((variables, _Need.NARROW))
        for view, whole in views(node):
            self._define(view, whole)
            self._define(whole, view)
        if "var" in node and "value" in node:  # A binding, in any dialect.
            self._define(node["var"], node["value"])
        elif node.kind == "BufferStore":
            self._define(node["buffer"], node["value"])
        elif node.kind in ("Div", "FloorDiv", "Mod", "FloorMod"):
            self._pending.append((node["b"], _Need.NOT_ZERO))
        elif node.kind in ("LShift", "RShift"):
            self._pending.append((node["b"], _Need.NARROW_INTEGERS))
        elif node.kind == "Cast":
            self._read_cast(node["value"], scalar_dtype(node.obj))
        elif node.kind in ("Call", "relay.Call"):
            self._read_call(op_name(node), node["op"], list(node["args"]), node["attrs"])

    def _read_cast(self, value: Any, dtype: str | None) -> None:
        if "int" in str(dtype):  # Undefined for a float that is out of range.
            self._pending.append((value, _Need.NARROW_FLOATS))

    def _read_call(self, name: str | None, callee: Any, operands: list[Any], attrs: Any) -> None:
        if name is None:
            self._pass(callee, operands)
        elif name.startswith("call_tir") and hasattr(operands[1], "fields"):
            self._pass(operands[0], list(operands[1].fields))
            self._pending.append((operands[2:], _Need.NARROW))
        elif name in ("take", "gather_elements") and (size := _axis_size(operands[0], attrs)):
            self._index(operands[1], size)
        elif name in ("assert_op", "tir.assume"):
            self._pending.append(
                ([n.obj for n in walk(operands) if is_variable(n.obj)], _Need.NARROW)
            )
        elif name in _INDICES or name.startswith((*_OPAQUE, "call_tir")):
            self._pending.append((operands[_INDICES.get(name, _ALL)], _Need.NARROW))
        elif name in _DIVISIONS:
            self._pending.append((operands[1], _Need.NOT_ZERO))
        elif name in _POWERS:
            self._pending.append((operands[1], _Need.NARROW_INTEGERS))
        elif name in ("astype", "cast"):
            self._read_cast(operands[0], dtype_name(attrs.dtype))

    def _pass(self, callee: Any, operands: list[Any]) -> None:
        if kind_of(callee) == "GlobalVar":
            callee = self._functions.get(str(callee.name_hint))
        if kind_of(callee) not in ("Function", "relay.Function", "PrimFunc"):
            self._pending.append((operands, _Need.NARROW))
            return
        is_tir = kind_of(callee) == "PrimFunc"
        parameters = releases.prim_func_parameters(callee) if is_tir else callee.params
        for parameter, operand in zip(parameters, operands, strict=False):
            self._define(parameter, operand)


def _loaded(expr: Any) -> Any:
    return Node(expr)["buffer"] if kind_of(expr) == "BufferLoad" else expr


def _axis_size(tensor: Any, attrs: Any) -> Size:
    shape: Any = getattr(Node(tensor)["ty"], "shape", None)
    sizes = sizes_of(shape.values) if kind_of(shape) == "ShapeExpr" else None
    return sizes[int(attrs.axis or 0)] if sizes else None
