"""What a module contains, in any dialect, and what it needs from outside itself."""

from __future__ import annotations

import ctypes
import math
import platform
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import tvm

from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.programs.base import sizes_of
from pytest_tvmir.ir.releases import (
    Node,
    attrs_dict,
    dtype_name,
    is_buffer,
    is_node,
    kind_of,
    scalar_dtype,
)
from pytest_tvmir.ir.walking import children, dtypes_in, op_name, walk
from pytest_tvmir.tensors.signatures import Size

Sizes = tuple[Size, ...]
# The elements of a constant up to this size count as literals. A larger one is taken for weights.
_SMALL_TENSOR = 4
_REDUCTION_AXIS = 2  # This is kCommReduce in TVM's IterVarType.
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "LShift"}
_COMPARISONS = {"Min", "Max", "EQ", "NE", "LT", "LE", "GT", "GE"}
_COMPARING_OP = re.compile("clip|imum|equal|less|greater")
# These choose, compare, cast or move values, so they neither round nor overflow.
MOVES = {
    *("abs", "negative", "sign", "round", "floor", "ceil", "trunc", "astype", "cast"),
    *("argmax", "argmin", "max", "min", "maximum", "minimum", "clip", "nn.relu", "where"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "isfinite", "isinf", "isnan"),
    *("logical_and", "logical_not", "logical_or", "logical_xor"),
    *("reshape", "permute_dims", "transpose", "concat", "concatenate", "split", "squeeze"),
    *("expand_dims", "flatten", "flip", "take", "broadcast_to", "strided_slice", "call_tir"),
    *("tir.if_then_else", "tir.likely", "tir.fabs", "tir.round", "tir.nearbyint", "tir.floor"),
    *("tir.ceil", "tir.trunc", "tir.bitwise_and", "tir.bitwise_not", "tir.bitwise_or"),
    "tir.bitwise_xor",
}
_PACKED_CALLS = ("tir.tvm_call_packed", "tir.tvm_call_cpacked", "tir.tvm_call_packed_lowered")
_C_CALLS = ("tir.call_extern", "tir.call_pure_extern")
_DEVICE_ONLY = ("vm.builtin.cuda_graph", "runtime.disco.")


class Sum(NamedTuple):
    """Each result has as many terms as `terms` has elements for each element of `results`."""

    terms: Sizes
    results: Sizes = ()


class Contents:
    """The numbers, dtypes, operators, shapes and sums that a module has."""

    def __init__(self, module: Any) -> None:
        self.operands: set[float] = set()
        """The numbers that data meets."""
        self.thresholds: set[float] = set()
        """Those of them that data is compared with, or clipped to."""
        self.integers: set[int] = set()
        """Every whole number, with the extents, factors and attributes."""
        self.dtypes = dtypes_in(module)
        self.ops: set[str] = set()
        self.shapes: set[Sizes] = set()
        self.sums: set[Sum] = set()
        self.loops: list[Sizes] = []
        """For each op or loop nest, the extents whose product is its count of steps."""
        self.cast_counts: Counter[str] = Counter()
        self.can_overflow = False
        for node in walk(list(module.functions.values())):
            self._read(node)
        for function in module.functions.values():
            if kind_of(function) == "PrimFunc":
                self._read_loops(function.body, ())
        self.casts = set(self.cast_counts)
        """The dtypes that data is cast to."""
        has_floats = any("float" in dtype for dtype in self.dtypes)
        self.can_overflow |= has_floats and any("int" in dtype for dtype in self.casts)

    def _read(self, node: Node) -> None:
        if shape := shape_of(node.obj):
            self.shapes.add(shape)
            self.integers.update(size for size in shape if isinstance(size, int))
        if node.kind == "IntImm":
            self.integers.add(int(node["value"]))
        elif node.kind in ("FloatImm", "Constant", "relay.Constant"):
            self.operands.update(numbers_in(node.obj))
        elif node.kind == "SBlock":
            axes = (axis for axis in node["iter_vars"] if int(axis.iter_type) == _REDUCTION_AXIS)
            self.sums.add(Sum(sizes_of([axis.dom.extent for axis in axes]) or ()))
        elif node.kind == "Cast" and _reads_data(node):
            self.cast_counts[str(scalar_dtype(node.obj)).partition("x")[0]] += 1
        elif node.kind in {*_ARITHMETIC, *_COMPARISONS, "Select"} and _reads_data(node):
            self.can_overflow |= node.kind in _ARITHMETIC
            self._add_operands(list(children(node)), node.kind in _COMPARISONS)
        elif name := op_name(node):
            if not name.startswith("tir.") or _reads_data(node):
                self._read_call(name, node)
        elif node.kind == "ExternFunc":
            self.can_overflow = True

    def _read_loops(self, body: Any, outer: Sizes) -> None:
        loops = [n for n in walk(body, lambda node: node.kind != "For") if n.kind == "For"]
        for loop in loops:
            self._read_loops(loop["body"], (*outer, *(sizes_of([loop["extent"]]) or ())))
        if not loops:
            self.loops.append(outer)

    def _add_operands(self, operands: Any, are_thresholds: bool) -> None:
        numbers = numbers_in(operands)
        self.operands.update(numbers)
        if are_thresholds:
            self.thresholds.update(numbers)

    def _read_call(self, name: str, call: Node) -> None:
        self.ops.add(name)
        self.can_overflow |= name not in MOVES
        self._add_operands(call["args"], bool(_COMPARING_OP.search(name)))
        attrs = dict(Node(call["attrs"]).unread()) if is_node(call["attrs"]) else {}
        for number in numbers_in(list(attrs.values())):
            if isinstance(number, int):
                self.integers.add(number)
            else:
                self.operands.add(number)
        if name in ("astype", "cast"):
            self.cast_counts[str(dtype_name(attrs["dtype"]))] += 1
        result = shape_of(call.obj)
        inner_loops: Sizes = ()
        if found := _sum_in(name, list(map(shape_of, call["args"])), result, attrs):
            self.sums.add(found)
            if name.startswith(("matmul", "nn.conv", "nn.attention")):
                inner_loops = found.terms
        if result is not None:
            self.loops.append(result + inner_loops)


def numbers_in(value: Any) -> list[Any]:
    """Give the finite numbers that a literal, a small constant or a list of those holds."""
    kind = kind_of(value)
    if isinstance(value, releases.Array | list | tuple):
        return [number for item in value for number in numbers_in(item)]
    if kind in ("IntImm", "FloatImm", "PrimValue"):
        return numbers_in(value.value)
    if kind in ("Constant", "relay.Constant"):
        tensor = Node(value)["value" if kind == "Constant" else "data"]
        is_small = isinstance(tensor, releases.Tensor) and math.prod(tensor.shape) <= _SMALL_TENSOR
        return numbers_in(arrays.host_view(tensor).ravel().tolist()) if is_small else []
    return [value] if type(value) in (int, float) and math.isfinite(value) else []


def _reads_data(node: Node) -> bool:
    """Tell an expression that computes with a buffer's elements from one that makes an index."""
    return any(inner.kind == "BufferLoad" for inner in walk(node.obj))


def shape_of(value: Any) -> Sizes | None:
    if is_buffer(value):
        return sizes_of(releases.buffer_fields(value)["shape"])
    ty: Any = Node(value)["ty"] if is_node(value) else None
    has_shape = kind_of(ty) == "TensorType" and kind_of(ty.shape) == "ShapeExpr"
    return sizes_of(ty.shape.values) if has_shape else None


def _sum_in(
    op: str, operands: list[Sizes | None], result: Sizes | None, attrs: dict[str, Any]
) -> Sum | None:
    """Guess from an operator's name which terms it adds up."""
    first, second, *_ = *operands, None, None
    axes = numbers_in(attrs.get("axes"))
    if first and axes and "norm" in op:
        if "num_groups" in attrs:  # A group has some of the channels too.
            axes.append(attrs["channel_axis"])
        return Sum(tuple(first[axis] for axis in axes if axis < len(first)))
    if first and re.search("matmul|linear|softmax|norm|attention|cumsum|cumprod", op):
        return Sum(first[-1:])
    if op.startswith("image."):  # An interpolation adds up the neighbours of a point.
        return Sum((4,))
    if second and "conv" in op:
        return Sum(second[1:])
    if first and result is not None and re.search("sum|prod|mean|variance|std|avg_pool", op):
        return Sum(first, result)
    return None


def missing_functions(module: Any) -> list[str]:
    """Name the functions that a module calls, and that neither it nor this process has."""
    own = set(releases.functions_of(module))
    own |= {str(attrs_dict(f.attrs).get("global_symbol")) for f in module.functions.values()}
    libraries = attrs_dict(module.attrs).get("external_mods", ())
    packed, native = set(), set()
    for node in walk(list(module.functions.values())):
        op = op_name(node)
        if node.kind == "ExternFunc" and not libraries:
            packed.add(str(node["global_symbol"]))
        elif op in _PACKED_CALLS and kind_of(node["args"][0]) == "StringImm":
            packed.add(str(node["args"][0].value))
        elif op in _C_CALLS and kind_of(node["args"][0]) == "StringImm":
            native.add(str(node["args"][0].value))
    missing = {name for name in packed if tvm.get_global_func(name, allow_missing=True) is None}
    missing |= {n for n in native if not n.startswith("TVM") and not hasattr(ctypes.pythonapi, n)}
    return sorted(missing - own)


def has_packed_calls(module: Any) -> bool:
    nodes = walk(list(module.functions.values()))
    return any(node.kind == "ExternFunc" or op_name(node) in _PACKED_CALLS for node in nodes)


def other_devices(module: Any, kind: str) -> list[str]:
    """Return the kinds of target that a module names, other than the host's and this one."""
    return sorted(set(_devices(module)) - {"llvm", kind})


def _devices(module: Any) -> Iterator[str]:
    for device in dict(module.global_infos or {}).get("vdevice", ()):
        kind = str(device.target.kind.name)
        is_second = int(device.vdevice_id) > 0 and kind != "llvm"
        yield f"a second {kind}" if is_second else kind
    for function in module.functions.values():
        attrs = attrs_dict(function.attrs)
        if compiler := attrs.get("Compiler"):  # Relay marks an offloaded function in this way.
            yield f"the external compiler {compiler}"
        target = attrs.get("target")
        if target is not None:
            machine = str(target.attrs.get("mtriple", "")).partition("-")[0]
            yield str(target.kind.name) if machine in ("", platform.machine()) else machine
    for node in walk(list(module.functions.values())):
        name = str(node["global_symbol"]) if node.kind == "ExternFunc" else op_name(node)
        if name and name.startswith(_DEVICE_ONLY):
            yield "CUDA graphs" if "cuda_graph" in name else "several GPUs"
