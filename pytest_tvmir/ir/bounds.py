"""Find an access outside a buffer, by working out a PrimFunc's indices for all iterations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, is_buffer, is_node, kind_of
from pytest_tvmir.ir.walking import children, op_name

_MOST_POINTS = 2**18  # Past this, only the ends of a loop are tried.
_OPERATIONS: dict[str, Any] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum},
    **{"FloorDiv": np.floor_divide, "FloorMod": np.mod, "And": np.logical_and, "Or": np.logical_or},
    **{"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal},
    **{"GT": np.greater, "GE": np.greater_equal},
}


def buffer_overruns(function: Any, arguments: Sequence[Any]) -> list[Any]:
    """Those buffers. What depends on data is passed over, so there may be more."""
    known: dict[int, Any] = {}
    for parameter, argument in zip(releases.prim_func_parameters(function), arguments, strict=True):
        if is_buffer(parameter):
            sizes = zip(
                releases.buffer_fields(parameter)["shape"], np.shape(argument), strict=False
            )
            known |= {identity(size): length for size, length in sizes if kind_of(size) == "Var"}
        elif isinstance(argument, int):
            known[identity(parameter)] = argument
    found: list[Any] = []
    with np.errstate(all="ignore"):
        _Points(known, np.array([True]), found).visit(function.body)
    return found


class _Points:
    """Some iterations: each variable is a number or has an element for each, as `reached` does."""

    def __init__(self, known: dict[int, Any], reached: Any, found: list[Any]) -> None:
        self._known, self._reached, self._found = known, reached, found

    def visit(self, part: Any) -> None:
        if isinstance(part, releases.Array | list | tuple):
            for item in part:
                self.visit(item)
        elif is_node(part) and self._reached.any():
            self._visit(Node(part))

    def _visit(self, node: Node) -> None:
        if node.kind == "For" and node["step"] is None:
            self._loop(node["loop_var"], node["min"], node["extent"], node["body"])
        elif (
            node.kind == "AttrStmt"
            and "thread" in str(node["attr_key"])
            and kind_of(node["node"]) == "IterVar"
        ):
            self._loop(node["node"].var, 0, node["value"], node["body"])
        elif node.kind == "SBlockRealize":
            for axis, value in zip(node["block"].iter_vars, node["iter_values"], strict=True):
                self._known[identity(axis.var)] = self._value(value)
            self._branch(node["predicate"], node["block"].body)
        elif node.kind == "IfThenElse":
            self._branch(node["condition"], node["then_case"], node["else_case"])
        elif op_name(node) == "tir.if_then_else":
            self._branch(*node["args"])
        elif node.kind == "Bind":
            self._known[identity(node["var"])] = self._value(node["value"])
            self.visit([node["value"], node["body"]])
        elif (
            node.kind not in ("For", "While", "Select", "And", "Or")
            and op_name(node) != "tir.address_of"
        ):
            if (
                node.kind in ("BufferLoad", "BufferStore")
                and is_buffer(node["buffer"])
                and node["predicate"] is None
            ):
                self._access(node["buffer"], node["indices"])
            self.visit(list(children(node)))

    def _access(self, buffer: Any, indices: Any) -> None:
        for index, size in zip(indices, releases.buffer_fields(buffer)["shape"], strict=False):
            place, length = self._value(index), self._value(size)
            if (
                place is not None
                and length is not None
                and (self._reached & ((place < 0) | (place >= length))).any()
            ):
                self._found.append(buffer)

    def _branch(self, condition: Any, then: Any, otherwise: Any = None) -> None:
        if (holds := self._value(condition)) is not None:
            _Points(self._known, self._reached & (holds != 0), self._found).visit(then)
            _Points(self._known, self._reached & (holds == 0), self._found).visit(otherwise)

    def _loop(self, variable: Any, start: Any, extent: Any, body: Any) -> None:
        first, count, outer = self._value(start), self._value(extent), self._reached.size
        if first is None or count is None or outer > _MOST_POINTS:
            return
        most = max(int(np.max(count)), 0)
        steps = np.arange(most) if most * outer <= _MOST_POINTS else np.array([0, most - 1])

        def spread(value: Any) -> Any:
            return np.repeat(value, len(steps)) if np.ndim(value) else value

        known, step = {key: spread(v) for key, v in self._known.items()}, np.tile(steps, outer)
        known[identity(variable)] = spread(first) + step
        _Points(known, spread(self._reached) & (step < spread(count)), self._found).visit(body)

    def _value(self, expr: Any) -> Any:
        kind = kind_of(expr)
        if kind in (None, "IntImm"):
            return int(getattr(expr, "value", expr))
        if kind == "Cast" or op_name(Node(expr)) == "tir.likely":
            return self._value(expr.value if kind == "Cast" else expr.args[0])
        if kind in _OPERATIONS:
            a, b = self._value(expr.a), self._value(expr.b)
            return None if a is None or b is None else _OPERATIONS[kind](a, b)
        return self._known.get(identity(expr))
