"""The calls in a function that give the indices of sorted or selected elements."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, kind_of
from pytest_tvmir.ir.walking import definitions_in, op_name, walk

SORTS = {"argsort", "topk", "median"}
_ITEMS = ("TupleGetItem", "relay.TupleGetItem")


def may_order_ties(ops: Iterable[str]) -> bool:
    return any(op.removeprefix("relax.") in SORTS for op in ops)


def orderings(function: Any) -> list[tuple[Any, int | None]]:
    """Return the operand and the axis of each call that sorts or selects."""
    return [(call.args[0], _axis(call.attrs.axis)) for call in _sort_calls(function)]


def picks_by_loop_order(function: Any) -> bool:
    """Say whether a PrimFunc has a reduction like argmax that never asks if two values are equal.

    TVM may reorder any reduction, so which of several equal values it picks is then open.
    """
    for block in walk(function):
        if block["init"] is not None and len(block["writes"] or ()) > 1:
            kinds = {node.kind for node in walk(block["body"])}
            if "Select" in kinds and "EQ" not in kinds:
                return True
    return False


class Reliance(NamedTuple):
    """How an output depends on the order of ties."""

    depends: bool
    ordering: int | None = None
    """Its place in `orderings`, if the output is that call's indices."""


def reliances(function: Any) -> list[Reliance]:
    """Say for each flat output how it depends on the order of ties."""
    return _Dataflow(function).flat(function.body)


class _Dataflow:
    def __init__(self, function: Any) -> None:
        self._numbers = {
            identity(call): number for number, call in enumerate(_sort_calls(function))
        }
        self._definitions = definitions_in(function)

    def flat(self, expr: Any) -> list[Reliance]:
        value = self._resolved(expr)
        if kind_of(value) in ("Tuple", "relay.Tuple"):
            return [leaf for field in value.fields for leaf in self.flat(field)]
        call = self._picked_from(value)
        if call is not None:
            return [self.flat(call)[int(value.index)]]
        if self._has_indices(value):
            indices = Reliance(True, self._numbers[identity(value)])
            if _return_type(value) == "indices":
                return [indices]
            return [Reliance(self._depends(value.args[0])), indices]
        ty = Node(value)["ty"] or value.checked_type  # Relay's is not among its fields.
        return [Reliance(self._depends(value))] * _leaf_count(ty)

    def _depends(self, root: Any) -> bool:
        """Say whether an expression is computed from the indices that some call gives."""
        seen, pending = set(), [root]
        while pending:
            for node in walk(pending.pop(), lambda node: self._picked_from(node.obj) is None):
                key, call = identity(node.obj), self._picked_from(node.obj)
                if self._has_indices(node.obj) or (call is not None and int(node["index"])):
                    return True
                if key not in seen:  # The values that are picked are the same in any order.
                    seen.add(key)
                    pending.append(self._definitions.get(key) if call is None else call.args[0])
        return False

    def _has_indices(self, expr: Any) -> bool:
        return identity(expr) in self._numbers and _return_type(expr) != "values"

    def _picked_from(self, expr: Any) -> Any:
        """Return the call whose values or indices an expression is an item of, or None."""
        if kind_of(expr) not in _ITEMS:
            return None
        call = self._resolved(expr.tuple_value)
        return call if self._has_indices(call) else None

    def _resolved(self, expr: Any) -> Any:
        while True:
            if kind_of(expr) in ("SeqExpr", "relay.Let"):
                expr = expr.body
            elif identity(expr) in self._definitions:
                expr = self._definitions[identity(expr)]
            else:
                return expr


def _sort_calls(function: Any) -> list[Any]:
    return [node.obj for node in walk(function) if op_name(node) in SORTS]


def _return_type(call: Any) -> str:
    """Say what a call returns: "values", "indices" or "both"."""
    if op_name(Node(call)) == "median":
        return "values" if call.attrs.axis is None else "both"
    return str(getattr(call.attrs, "ret_type", "indices"))


def _leaf_count(ty: Any) -> int:
    return sum(map(_leaf_count, ty.fields)) if kind_of(ty) == "TupleType" else 1


def _axis(axis: Any) -> int | None:
    if isinstance(axis, releases.Array):
        return int(axis[0]) if len(axis) == 1 else None
    return None if axis is None else int(axis)
