"""Print primitive expressions, and the tuples and operator calls that Relax and Relay share."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, kind_of, scalar_dtype
from pytest_tvmir.printer.base import Printer, call, listed, quoted, short_dtype, tupled


class _Infix(NamedTuple):
    symbol: str
    precedence: int
    """The higher binds more tightly, in the same order as in Python."""


_COMPARISON = 3  # Python would read `a < b < c` as a chain, so nested ones get parentheses.
_ATOM = 9  # Names and calls bind more tightly than any operator.
_INFIX = {
    "Or": _Infix("or", 1),
    "And": _Infix("and", 2),
    "EQ": _Infix("==", _COMPARISON),
    "NE": _Infix("!=", _COMPARISON),
    "LT": _Infix("<", _COMPARISON),
    "LE": _Infix("<=", _COMPARISON),
    "GT": _Infix(">", _COMPARISON),
    "GE": _Infix(">=", _COMPARISON),
    "Add": _Infix("+", 4),
    "Sub": _Infix("-", 4),
    "Mul": _Infix("*", 5),
    "Div": _Infix("/", 5),
    "FloorDiv": _Infix("//", 5),
    "FloorMod": _Infix("%", 5),
}
# These nodes print as calls. Each has the function's name, and then the fields that it is given.
# The bit operations are intrinsics of these names in releases that have no nodes for them.
_PREFIX = {
    "Min": ("T.min", "a", "b"),
    "Max": ("T.max", "a", "b"),
    "Mod": ("T.truncmod", "a", "b"),
    "Not": ("T.Not", "a"),
    "LShift": ("T.shift_left", "a", "b"),
    "RShift": ("T.shift_right", "a", "b"),
    "BitwiseAnd": ("T.bitwise_and", "a", "b"),
    "BitwiseOr": ("T.bitwise_or", "a", "b"),
    "BitwiseXor": ("T.bitwise_xor", "a", "b"),
    "BitwiseNot": ("T.bitwise_not", "a"),
    "Select": ("T.Select", "condition", "true_value", "false_value"),
    "Ramp": ("T.Ramp", "base", "stride", "lanes"),
    "Broadcast": ("T.Broadcast", "value", "lanes"),
    "Shuffle": ("T.Shuffle", "vectors", "indices"),
    "Range": ("T.Range", "min", "extent"),
}
OUTPUT_STEM = "out"  # It names the values that leave a dataflow block.
# A value with one of these names would read as an output, a symbolic size or a literal.
_RESERVED_STEM = re.compile(rf"({OUTPUT_STEM}(_\d+)*|s\d+|True|False|None|nan|inf|\d.*|)")


class ScalarPrinter(Printer):
    index_dtype = "int64"
    """The dtype of a bare integer, and of a variable whose name does not give one."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.symbols: list[tuple[str, str]] = []
        """TVM's name and ours for each symbolic size, in order of appearance."""

    def show(self, value: Any) -> str:
        kind = kind_of(value)
        if kind in _INFIX:
            return self._infix(value)
        if kind in _PREFIX:
            node = Node(value)
            function, *operands = _PREFIX[kind]
            return self.with_unread(call(function, *(self.show(node[o]) for o in operands)), node)
        return super().show(value)

    def with_unread(self, text: str, *nodes: Node) -> str:
        for node in nodes:
            node.skip("dtype")  # Older releases keep a scalar's type here.
        return super().with_unread(text, *nodes)

    def _infix(self, expr: Any) -> str:
        # Long sums nest on the left, too deeply for recursion.
        spine = []
        while kind_of(expr) in _INFIX:
            spine.append(Node(expr))
            expr = spine[-1]["a"]
        parts = [self.show(expr)]
        left_precedence = _ATOM
        opened = 0
        for node in reversed(spine):
            symbol, precedence = _INFIX[node.kind]
            if left_precedence < precedence or left_precedence == precedence == _COMPARISON:
                opened += 1
                parts.append(")")
            text = self.show(node["b"])
            right_kind = kind_of(node["b"])
            if right_kind in _INFIX and _INFIX[right_kind].precedence <= precedence:
                text = f"({text})"
            parts.append(f" {symbol} {text}")
            left_precedence = precedence
        return self.with_unread("(" * opened + "".join(parts), *spine)

    def print_IntImm(self, node: Node) -> str:
        return self._integer(int(node["value"]), str(scalar_dtype(node.obj)))

    def _integer(self, value: int, dtype: str) -> str:
        if dtype == "bool":
            return str(bool(value))
        return str(value) if dtype == self.index_dtype else f"{short_dtype(dtype)}({value})"

    def print_FloatImm(self, node: Node) -> str:
        text, dtype = repr(float(node["value"])), str(scalar_dtype(node.obj))
        return text if dtype == "float64" else f"{short_dtype(dtype)}({text})"

    def print_StringImm(self, node: Node) -> str:
        return quoted(node["value"])

    def print_Cast(self, node: Node) -> str:
        return call("T.Cast", short_dtype(str(scalar_dtype(node.obj))), self.show(node["value"]))

    def print_Let(self, node: Node) -> str:
        value = self.show(node["value"])
        name = self.define_scalar(node["var"], "t")
        return call("T.Let", f"{name}={value}", f"body={self.show(node['body'])}")

    def print_IndexMap(self, node: Node) -> str:
        indices = [self.define_scalar(index, "i") for index in node["initial_indices"]]
        return f"(lambda {', '.join(indices)}: {tupled(map(self.show, node['final_indices']))})"

    def print_PrimType(self, node: Node) -> str:
        return short_dtype(releases.dtype_name(node["dtype"]) or "void")

    def print_PointerType(self, node: Node) -> str:
        arguments = [self.show(node["element_type"])]
        if node["storage_scope"] not in ("", "global"):
            arguments.append(quoted(node["storage_scope"]))
        return call("T.handle", *arguments)

    def print_TupleType(self, node: Node) -> str:
        return tupled(map(self.show, node["fields"]))

    def print_Var(self, node: Node) -> str:
        node.skip("name", "vid", "type_annotation")
        name = self.names.get(identity(node.obj))
        return name or self.free_variable(node.obj)

    def free_variable(self, var: Any) -> str:
        """Name a variable that nothing binds, which is a symbolic size."""
        name = self.define_scalar(var, "s")
        self.symbols.append((releases.name_of(var), name))
        return name

    def define_scalar(self, var: Any, prefix: str) -> str:
        name = self.names[identity(var)] = self.numbered(prefix, self.dtype_suffix(var))
        return name

    def dtype_suffix(self, var: Any) -> str:
        dtype = scalar_dtype(var)
        return "" if dtype == self.index_dtype else f"_{short_dtype(str(dtype))}"

    def print_Call(self, node: Node) -> str:
        callee, operands, dtype = node["op"], list(node["args"]), scalar_dtype(node.obj)
        if kind_of(callee) != "Op":
            function = self.show(callee)
        else:
            function = "T." + releases.tir_name(callee.name).removeprefix("tir.")
        if function == "T.large_uint_imm":  # It takes the low and the high 32 bits.
            return self._integer(operands[0].value + (operands[1].value << 32), str(dtype))
        arguments = [self.show(operand) for operand in operands]
        if function == "T.buffer_data":
            node.skip("ty_args")
            return f"{arguments[0]}.data"
        if not operands or scalar_dtype(operands[-1]) != dtype:
            arguments.append(f"dtype={short_dtype(dtype or 'void')}")
        if type_arguments := node["ty_args"]:
            arguments.append(f"ty_args={self.show(type_arguments)}")
        attrs = self.show(node["attrs"])
        if attrs not in ("None", "{}"):
            arguments.append(f"attrs={attrs}")
        return call(function, *arguments)


class OperatorPrinter(ScalarPrinter):
    def print_Tuple(self, node: Node) -> str:
        return tupled(map(self.show, node["fields"]))

    def print_TupleGetItem(self, node: Node) -> str:
        return f"{self.show(node['tuple_value'])}[{node['index']}]"

    print_relay_Tuple = print_Tuple
    print_relay_TupleGetItem = print_TupleGetItem

    def operator_attributes(self, op: str, attrs: Any) -> list[str]:
        """Return a keyword for each attribute that does not have its default value."""
        defaults = _DEFAULTS.get(op, {})
        if attrs is None:
            return []
        if kind_of(attrs) == "DictAttrs":
            return [f"attrs={self.show(attrs)}"]
        keywords = []
        for name, value in Node(attrs).unread():
            is_void = name.endswith("dtype") and releases.dtype_name(value) is None
            text = "None" if is_void else self._operator_attribute(value)
            if text != defaults.get(name, "None"):
                keywords.append(f"{name}={text}")
        return keywords

    def _operator_attribute(self, value: Any) -> str:
        if isinstance(value, releases.Array | list):
            return listed(map(self._operator_attribute, value))
        return self.show(releases.unboxed(value))


def stem_for(name: str) -> str:
    """Return the name for a value that is made by the operator or function of this name."""
    stem = re.sub(r"\W", "_", name.rpartition(".")[2], flags=re.ASCII)
    return f"call_{stem}" if _RESERVED_STEM.fullmatch(stem) else stem


def _windowed_ops() -> dict[str, dict[str, str]]:
    """Return the default attributes of the convolutions and the pools."""
    table = {}
    for rank, axes in ((1, "W"), (2, "HW"), (3, "DHW")):
        ones, zeros = str([1] * rank), str([0] * rank)
        layout = f'"NC{axes}"'
        window = {"strides": ones, "dilation": ones, "padding": str([0] * 2 * rank)}
        conv = {**window, "groups": "1", "data_layout": layout, "out_layout": layout}
        layouts = {"layout": layout, "out_layout": layout}
        pool = {**window, **layouts, "ceil_mode": "False", "count_include_pad": "False"}
        table[f"nn.conv{rank}d"] = {**conv, "kernel_layout": f'"OI{axes}"'}
        table[f"nn.conv{rank}d_transpose"] = {
            **conv,
            "kernel_layout": f'"IO{axes}"',
            "output_padding": zeros,
        }
        table[f"nn.max_pool{rank}d"] = table[f"nn.avg_pool{rank}d"] = pool
        table[f"nn.adaptive_avg_pool{rank}d"] = layouts
    return table


_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "variance", "median", "argmax", "argmin")
_NORMS = ("nn.batch_norm", "nn.layer_norm", "nn.group_norm", "nn.instance_norm")
# An attribute is left out if it prints as it does in these tables, which are part of the snapshot
# format. They do not follow TVM's own defaults, which drift between releases, and changing an entry
# rewrites users' snapshots.
_RELAX = {
    **_windowed_ops(),
    **{op: {"keepdims": "False"} for op in _REDUCTIONS},
    **{op: {"center": "True", "scale": "True"} for op in _NORMS},
    "cumsum": {"exclusive": "False"},
    "cumprod": {"exclusive": "False"},
    "strided_slice": {"assume_inbound": "False"},
    "image.resize2d": {"cubic_exclude": "0", "extrapolation_value": "0.0", "layout": '"NCHW"'},
    # Releases from before these attributes behave as if they had these values.
    "image.affine_grid": {"align_corners": "True"},
    "vision.multibox_transform_loc": {"apply_softmax": "True"},
    "layout_transform": {"axis_separators": "[]", "input_axis_separators": "[]"},
}
_RELAY = {
    # Relay's empty out_layout means that of the input.
    **{op: {**attrs, "out_layout": '""'} for op, attrs in _windowed_ops().items()},
    "nn.global_avg_pool2d": {"layout": '"NCHW"', "out_layout": '""'},
    "nn.global_max_pool2d": {"layout": '"NCHW"', "out_layout": '""'},
    **{op: {"keepdims": "False", "exclude": "False"} for op in _REDUCTIONS},
    **{op: {"center": "True", "scale": "True"} for op in _NORMS},
    "reshape": {"allowzero": "False"},
}
_DEFAULTS = {**_RELAY, **{f"relax.{op}": attrs for op, attrs in _RELAX.items()}}
