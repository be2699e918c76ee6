"""What a program contains, and what it does with each input.

As a fuzzer's dictionary does, this tells which inputs are worth trying.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Flag, auto
from functools import cached_property
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.contents import MOVES, Contents, Sizes, shape_of
from pytest_tvmir.ir.orderings import SORTS
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.releases import Node, dtype_name, is_buffer, is_node, kind_of, scalar_dtype
from pytest_tvmir.ir.walking import is_variable, op_name, storage_of, views, walk
from pytest_tvmir.tensors.signatures import Formula, Size, Symbol, evaluate_size, symbol_values

# The tables have the names of Relax, Relay and TIR. The second operand of these ops holds indices.
_INDEXING = {
    "gather", "gather_elements", "gather_nd", "index_put", "index_tensor", "nn.nll_loss",
    "scatter", "scatter_elements", "scatter_nd", "take",
}  # fmt: skip
_ALL = slice(None)
# These operands are sizes, or have a precondition of their own.
_FIXED_OPERANDS = {
    **dict.fromkeys(("adv_index", "arange", "multinomial_from_uniform", "unravel_index"), _ALL),
    **dict.fromkeys(("invert_permutation", "searchsorted", "tensor_to_shape"), slice(0, 1)),
    **dict.fromkeys(("bucketize", "reverse_sequence", "sequence_mask"), slice(1, 2)),
    **dict.fromkeys(("dequantize", "quantize"), slice(1, 2)),
    **dict.fromkeys(("dynamic_strided_slice", "strided_slice"), slice(1, None)),
    **dict.fromkeys(("memory.view", "reshape"), slice(1, None)),
    **dict.fromkeys(("grad.nll_loss_backward", "grad.take_backward"), slice(2, None)),
    **dict.fromkeys(("slice_scatter", "strided_set"), slice(2, None)),
    "nn.attention_var_len": slice(3, None),
}
# Nothing is known of what the ops with these prefixes do with their operands.
_OPAQUE = (
    "call_builtin", "call_dps_packed", "call_inplace_packed", "call_pure_packed", "call_py_func",
    "invoke_", "make_closure", "dyn.", "qnn.", "sparse_", "nn.sparse_", "vision.",
    "tir.call_", "tir.tvm_call_", "call_tir",
)  # fmt: skip
_REMAINDERS = {"floor_divide", "floor_mod", "mod", "trunc_divide", "trunc_mod", "tir.fmod"}
_DIVISIONS = {"divide", "Div", "FloorDiv", "Mod", "FloorMod", *_REMAINDERS}
_SHIFTS = {"left_shift", "right_shift", "tir.shift_left", "tir.shift_right", "LShift", "RShift"}
_COMPARISONS = {
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "EQ", "NE", "LT", "LE", "GT", "GE",
}  # fmt: skip
_RANKINGS = {"argmax", "argmin", *SORTS}
# These promise nothing for NaN.
_ORDERINGS = {
    "bucketize", "clip", "max", "maximum", "min", "minimum", "quantize", "sign", "sort", "unique",
    "nn.relu", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d", "Max", "Min", *_RANKINGS,
}  # fmt: skip
# A small change of an operand can change their result by a whole step.
_JUMPS = {
    "bucketize", "ceil", "floor", "nonzero", "quantize", "round", "sign", "trunc", "unique",
    "tir.ceil", "tir.floor", "tir.nearbyint", "tir.round", "tir.trunc",
    *_COMPARISONS, *_RANKINGS, *_REMAINDERS,
}  # fmt: skip
# IEEE 754 says how these round, so TVM and the reference agree on them to the last bit.
_EXACT = {"add", "subtract", "multiply", "divide", "dequantize", *_JUMPS, *MOVES}
# Their results are in range whatever their operands are.
_BOUNDED = {"argmax", "argmin", "argsort", "nonzero", "shape_of", "size", *_COMPARISONS}
# Their result has a zero only if their operand has one.
_KEEP_ZERO = {
    "abs", "broadcast_to", "expand_dims", "negative", "permute_dims", "reshape", "squeeze",
}  # fmt: skip
# These fields of TIR's nodes hold sizes or bounds.
_FIXED_FIELDS = {
    "BufferRegion": ("region",),
    "For": ("min", "extent"),
    "SBlockRealize": ("iter_values",),
}

# Making a call, and passing and comparing one element, cost about this many multiplications.
_WORK_OF_A_RUN = 2**20
_WORK_OF_AN_ELEMENT = 2**7


class Dictionary:
    """What is known of a subject and of its source, without running either."""

    def __init__(self, program: Program, source: Program) -> None:
        self.program = program
        self.source_program = source
        """It takes the inputs. It is the function before the passes, or else `program`."""

    @cached_property
    def subject(self) -> Contents:
        return Contents(self.program.module)

    @cached_property
    def source(self) -> Contents:
        is_the_same = self.source_program.module is self.program.module
        return self.subject if is_the_same else Contents(self.source_program.module)

    @cached_property
    def uses(self) -> InputUses:
        return InputUses(self.source_program.module, self.source_program.variables())

    def work(self, arguments: Sequence[Any]) -> int:
        """Estimate the cost of one run and of judging it, in multiplications."""
        steps = sum(map(math.prod, self._evaluated(self.subject.loops, arguments)))
        tensors = map(math.prod, self.varying_shapes(arguments))
        elements = max([_elements_in(arguments), *tensors])
        return _WORK_OF_A_RUN + max(steps, 0) + _WORK_OF_AN_ELEMENT * elements

    def indexed_shapes(self, arguments: Sequence[Any]) -> list[list[int]]:
        return self._evaluated(list(self.uses.indexed_shapes), arguments)

    def varying_shapes(self, arguments: Sequence[Any]) -> list[list[int]]:
        """Work out the shapes that depend on the inputs. The order is the same for any inputs."""
        shapes = self.source.shapes | self.subject.shapes
        varying = [shape for shape in shapes if not all(isinstance(s, int) for s in shape)]
        return self._evaluated(varying, arguments)

    def longest_sum(self, arguments: Sequence[Any]) -> int:
        """Estimate the most terms that are added up for one result."""
        sums = (self._evaluated(each, arguments) for each in self.source.sums)
        terms = (math.prod(a) // max(math.prod(b), 1) for a, b in sums)
        return max(terms, default=1) or 1

    def _evaluated(self, shapes: Sequence[Sizes], arguments: Sequence[Any]) -> list[list[int]]:
        known = symbol_values(self.source_program.parameters(), arguments)
        by_name = {symbol.name: value for symbol, value in known.items()}
        largest = max((n for n in known.values() if isinstance(n, int)), default=1)

        def value_of(symbol: Symbol | None) -> int:
            if not symbol:
                return largest
            # A function that is called has symbols of its own, often with the caller's names.
            return known.get(symbol, by_name.get(symbol.name, largest))

        def evaluated(size: Size) -> int:
            if not isinstance(size, Formula):
                return evaluate_size(size, value_of)
            try:
                return size.operation(*map(evaluated, size.operands)) if size.operation else largest
            except ZeroDivisionError:
                return 0

        return [list(map(evaluated, shape)) for shape in shapes]


def _elements_in(nest: Any) -> int:
    if isinstance(nest, list | tuple):
        return sum(map(_elements_in, nest))
    return math.prod(getattr(nest, "shape", ()))


class Use(Flag):
    """What becomes of a value."""

    FIXED = auto()
    """It is a size, it ends a loop, it is asserted on, or it goes where it cannot be followed."""
    EXPONENT = auto()
    SHIFT = auto()
    """It is a count of bits as it is."""
    PART_OF_A_SHIFT = auto()
    CAST_TO_INTEGER = auto()
    DIVISOR = auto()
    """It is divided by as it is, so any value but zero will do."""
    PART_OF_A_DIVISOR = auto()
    INDEX = auto()
    """It is used as it is, on an axis whose length is known."""
    PART_OF_AN_INDEX = auto()
    GUARDED_INDEX = auto()
    """It is clamped or wrapped before it is used as an index."""
    ORDERED = auto()
    """It goes into a maximum or a sort, which promise nothing for NaN."""
    AT_A_JUMP = auto()
    """A small change of it can change a result by a whole step."""
    RANKED = auto()
    """It decides which index a result holds."""


_AS_A_PART = {Use.DIVISOR: Use.PART_OF_A_DIVISOR, Use.SHIFT: Use.PART_OF_A_SHIFT}


class InputUses:
    """What a module does with each input.

    One walk over the module notes each place that uses a value in a special way, such as a divisor.
    Each such use is then traced back, through the bindings, to the parameters that it depends on.
    """

    def __init__(self, module: Any, parameters: Sequence[Any]) -> None:
        self._parameters = parameters
        """The variables or buffers of the function that runs."""
        self._functions = releases.functions_of(module)
        self.has_kernels = any(kind_of(f) == "PrimFunc" for f in self._functions.values())
        self.indexed_shapes: set[Sizes] = set()
        self.sorts = self.has_jumps = self.orders = self.casts = self.calls_externals = False
        self.of_rounded_values = Use(0)
        """What becomes of the values that two right implementations may round differently."""
        self._uses: dict[int, Use] = defaultdict(lambda: Use(0))
        self._lengths: dict[int, int] = {}
        """For each index, this is the length of the shortest axis that it is used on."""
        self._sources: dict[int, list[Any]] = defaultdict(list)
        """For each variable, these are the expressions that give it its value."""
        self._pending: list[tuple[Any, Use]] = []
        self._indices: list[tuple[Any, int]] = []
        for name, function in self._functions.items():
            self._read_function(name, function)
        while self._indices:
            self._trace_index(*self._indices.pop())
        while self._pending:
            self._trace(*self._pending.pop())

    def of_parameter(self, position: int) -> tuple[Use, int | None]:
        """Return a parameter's uses, and the length of the axis that it indexes."""
        if position >= len(self._parameters):
            return Use.FIXED, None
        key = storage_of(self._parameters[position])
        return self._uses[key], self._lengths.get(key)

    def _trace(self, expr: Any, use: Use) -> None:
        """Give a use to each variable in an expression, and queue the sources of those."""
        while use in _AS_A_PART and is_node(expr) and op_name(Node(expr)) in _KEEP_ZERO:
            expr = expr.args[0]
        expr = _loaded(expr)
        if not is_variable(expr):  # Other values may add up to one that is not valid.
            use = _AS_A_PART.get(use, use)

        def enters(node: Node) -> bool:
            if use in (Use.CAST_TO_INTEGER, Use.PART_OF_AN_INDEX) and _is_a_clamp(node):
                if use is Use.PART_OF_AN_INDEX:
                    self._pending.append((node.obj, Use.GUARDED_INDEX))
                return False
            return (op_name(node) or node.kind) not in _BOUNDED

        for node in walk(expr, enters):
            name = op_name(node)
            if name and name not in _EXACT:
                self.of_rounded_values |= use
            if not is_variable(node.obj):
                continue
            key = storage_of(node.obj)
            if use not in self._uses[key]:
                self._uses[key] |= use
                self._pending += ((source, use) for source in self._sources[key])

    def _trace_index(self, expr: Any, length: int) -> None:
        expr = _loaded(expr)
        if not is_variable(expr):
            self._pending.append((expr, Use.PART_OF_AN_INDEX))
            return
        key = storage_of(expr)
        if length < self._lengths.get(key, math.inf):
            self._lengths[key] = length
            self._uses[key] |= Use.INDEX
            self._indices += ((source, length) for source in self._sources[key])

    def _index(self, expr: Any, size: Size) -> None:
        if isinstance(size, int):
            self._indices.append((expr, size))
        else:
            self._pending.append((expr, Use.PART_OF_AN_INDEX))

    def _define(self, variable: Any, value: Any) -> None:
        self._sources[storage_of(variable)].append(value)

    def _fix_all_in(self, expr: Any) -> None:
        """Mark each variable in an expression as fixed, even one that is only compared."""
        variables = [node.obj for node in walk(expr) if is_variable(node.obj)]
        self._pending.append((variables, Use.FIXED))

    def _read_function(self, name: str, function: Any) -> None:
        nodes = list(walk(function))
        for node in nodes:
            self._read(node)
        # Relax loops by recursion, which other inputs might never let end.
        if any(node.kind == "GlobalVar" and node.obj.name_hint == name for node in nodes):
            self._fix_all_in(function)

    def _read(self, node: Node) -> None:
        self._pending += ((node[name], Use.FIXED) for name in _FIXED_FIELDS.get(node.kind, ()))
        if node.kind in ("BufferLoad", "BufferStore") and is_buffer(node["buffer"]):
            shape = shape_of(node["buffer"]) or ()
            self.indexed_shapes.add(shape)
            for index, size in itertools.zip_longest(node["indices"], shape):
                self._index(index, size)
        elif node.kind in ("AssertStmt", "While"):
            self._fix_all_in(node["condition"])
        self.calls_externals |= node.kind == "ExternFunc"
        for view, whole in views(node):
            self._define(view, whole)
            self._define(whole, view)
        if "var" in node and "value" in node:  # A binding, in any dialect.
            self._define(node["var"], node["value"])
        elif node.kind == "BufferStore":
            self._define(node["buffer"], node["value"])
        elif node.kind == "Cast":
            self._read_cast(node["value"], scalar_dtype(node.obj))
        elif node.kind in ("Call", "relay.Call"):
            self._read_call(op_name(node), node["op"], list(node["args"]), node["attrs"])
        elif "a" in node and "b" in node:
            self._read_operator(node.kind, [node["a"], node["b"]])

    def _read_cast(self, value: Any, dtype: str | None) -> None:
        if "int" in str(dtype):  # It is undefined for a float that is out of range.
            self._pending += [(value, Use.CAST_TO_INTEGER), (value, Use.AT_A_JUMP)]
            self.has_jumps = self.casts = True

    def _read_call(self, name: str | None, callee: Any, operands: list[Any], attrs: Any) -> None:
        if name is None:
            self._bind_operands(callee, operands)
        elif name.startswith("call_tir") and hasattr(operands[1], "fields"):
            self._bind_operands(operands[0], list(operands[1].fields))
            self._pending.append((operands[2:], Use.FIXED))
        elif name in _INDEXING:
            self._read_indexing(name, operands, attrs)
        elif name == "one_hot":
            self.indexed_shapes.add((int(attrs.depth),))
            self._index(operands[0], int(attrs.depth))
        elif name in ("assert_op", "tir.assume"):
            self._fix_all_in(operands)
        elif name in ("astype", "cast"):
            self._read_cast(operands[0], dtype_name(attrs.dtype))
        else:
            if name in _FIXED_OPERANDS or name.startswith(_OPAQUE):
                self._pending.append((operands[_FIXED_OPERANDS.get(name, _ALL)], Use.FIXED))
            self._read_operator(name, operands)

    def _read_indexing(self, name: str, operands: list[Any], attrs: Any) -> None:
        shape = shape_of(operands[0])
        size = None
        if shape:
            self.indexed_shapes.add(shape)
            if name in ("take", "gather_elements", "scatter_elements"):
                size = shape[int(attrs.axis or 0)]
        if name == "take" and str(getattr(attrs, "mode", "")) in ("clip", "wrap"):
            self._pending.append((operands[1], Use.GUARDED_INDEX))
        else:
            self._index(operands[1], size)

    def _read_operator(self, name: str, operands: list[Any]) -> None:
        if name in _DIVISIONS:
            self._pending.append((operands[1], Use.DIVISOR))
        if name in _SHIFTS:
            self._pending.append((operands[1], Use.SHIFT))
        if name == "power":
            self._pending.append((operands[1], Use.EXPONENT))
        if name == "image.grid_sample":  # It scales the grid, and cuts that off to pixels.
            self._read_cast(operands[1], "int32")
            self.of_rounded_values |= Use.AT_A_JUMP
        if name in _ORDERINGS:
            self._pending.append((operands, Use.ORDERED))
            self.orders = True
        if name in _JUMPS:
            self._pending.append((operands, Use.AT_A_JUMP))
            self.has_jumps = True
        if name in _RANKINGS:
            self._pending.append((operands, Use.RANKED))
        if name in _REMAINDERS:  # These round a quotient, and then jump at it.
            self.of_rounded_values |= Use.AT_A_JUMP
        self.sorts |= name in SORTS

    def _bind_operands(self, callee: Any, operands: list[Any]) -> None:
        if kind_of(callee) == "GlobalVar":
            callee = self._functions.get(str(callee.name_hint))
        if kind_of(callee) not in ("Function", "relay.Function", "PrimFunc"):
            self._pending.append((operands, Use.FIXED))
            return
        is_tir = kind_of(callee) == "PrimFunc"
        parameters = releases.prim_func_parameters(callee) if is_tir else callee.params
        for parameter, operand in zip(parameters, operands, strict=False):
            self._define(parameter, operand)


def _is_a_clamp(node: Node) -> bool:
    if node.kind not in ("Min", "Max"):
        return op_name(node) == "clip"
    other = "Max" if node.kind == "Min" else "Min"
    return other in (kind_of(node["a"]), kind_of(node["b"]))


def _loaded(expr: Any) -> Any:
    return Node(expr)["buffer"] if kind_of(expr) == "BufferLoad" else expr
