"""Work out the indices of a PrimFunc's accesses for all iterations, without running it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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


def known_sizes(function: Any, arguments: Sequence[Any]) -> dict[int, Any]:
    """Give the values of the sizes and scalars that these arguments bind."""
    known: dict[int, Any] = {}
    for parameter, argument in zip(releases.prim_func_parameters(function), arguments, strict=True):
        if is_buffer(parameter):
            sizes = zip(
                releases.buffer_fields(parameter)["shape"], np.shape(argument), strict=False
            )
            known |= {identity(size): length for size, length in sizes if kind_of(size) == "Var"}
        elif isinstance(argument, int):
            known[identity(parameter)] = argument
    return known


@dataclass(frozen=True)
class Points:
    """Some iterations. Each variable is a number or has an element for each, as `reached` does."""

    known: dict[int, Any]
    reached: Any
    loops: tuple[Node, ...] = ()
    """The loops around them, the outermost first."""
    longest_loop: int | None = None
    """Only this many iterations of each loop are tried."""
    data: dict[int, Any] | None = None
    """The integer buffers whose content is known."""
    is_complete: bool = True

    def accesses(self, part: Any) -> Iterator[tuple[Node, Points]]:
        """Yield each load, store and assumption. What unknown data decides is passed over."""
        if isinstance(part, releases.Array | list | tuple):
            for item in part:
                yield from self.accesses(item)
        elif is_node(part) and self.reached.any():
            yield from self._accesses(Node(part))

    def value(self, expr: Any) -> Any:
        kind = kind_of(expr)
        if kind in (None, "IntImm"):
            return int(getattr(expr, "value", expr))
        if kind == "Cast" or op_name(Node(expr)) == "tir.likely":
            return self.value(expr.value if kind == "Cast" else expr.args[0])
        if kind in _OPERATIONS:
            a, b = self.value(expr.a), self.value(expr.b)
            with np.errstate(all="ignore"):
                return None if a is None or b is None else _OPERATIONS[kind](a, b)
        if kind == "BufferLoad" and self.data and identity(Node(expr)["buffer"]) in self.data:
            array = self.data[identity(Node(expr)["buffer"])]
            places = list(map(self.value, Node(expr)["indices"]))
            if all(place is not None for place in places):
                return array.ravel()[np.ravel_multi_index(places, array.shape, "clip")]
        return self.known.get(identity(expr))

    def _accesses(self, node: Node) -> Iterator[tuple[Node, Points]]:
        is_attribute = node.kind == "AttrStmt" and kind_of(node["node"]) == "IterVar"
        if node.kind == "For" and node["step"] is None:
            yield from self._loop(node, node["loop_var"], node["min"], node["extent"])
        elif is_attribute and "thread" in str(node["attr_key"]):
            yield from self._loop(node, node["node"].var, 0, node["value"])
        elif node.kind == "SBlockRealize":
            for axis, value in zip(node["block"].iter_vars, node["iter_values"], strict=True):
                self.known[identity(axis.var)] = self.value(value)
            yield from self._branch(node["predicate"], node["block"].body)
        elif node.kind == "IfThenElse":
            yield from self._branch(node["condition"], node["then_case"], node["else_case"])
        elif op_name(node) == "tir.if_then_else":
            yield from self._branch(*node["args"])
        elif op_name(node) == "tir.assume":
            yield node, self
        elif node.kind == "Bind":
            self.known[identity(node["var"])] = self.value(node["value"])
            yield from self.accesses([node["value"], node["body"]])
        elif (
            node.kind not in ("For", "While", "Select", "And", "Or")
            and op_name(node) != "tir.address_of"
        ):
            is_access = node.kind in ("BufferLoad", "BufferStore") and is_buffer(node["buffer"])
            if is_access and node["predicate"] is None:
                yield node, self
            yield from self.accesses(list(children(node)))

    def _branch(
        self, condition: Any, then: Any, otherwise: Any = None
    ) -> Iterator[tuple[Node, Points]]:
        if (holds := self.value(condition)) is not None:
            yield from replace(self, reached=self.reached & (holds != 0)).accesses(then)
            yield from replace(self, reached=self.reached & (holds == 0)).accesses(otherwise)

    def _loop(
        self, loop: Node, variable: Any, start: Any, extent: Any
    ) -> Iterator[tuple[Node, Points]]:
        first, count, outer = self.value(start), self.value(extent), self.reached.size
        if first is None or count is None or outer > _MOST_POINTS:
            return
        whole = max(int(np.max(count)), 0)
        most = min(whole, self.longest_loop or whole)
        steps = np.arange(most) if most * outer <= _MOST_POINTS else np.unique([0, most - 1])

        def spread(value: Any) -> Any:
            return np.repeat(value, len(steps)) if np.ndim(value) else value

        known, step = {key: spread(v) for key, v in self.known.items()}, np.tile(steps, outer)
        known[identity(variable)] = spread(first) + step
        yield from replace(
            self,
            known=known,
            reached=spread(self.reached) & (step < spread(count)),
            loops=(*self.loops, loop),
            is_complete=self.is_complete and len(steps) == whole,
        ).accesses(loop["body"])
