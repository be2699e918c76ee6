"""Lay Relay's expression graph out as lists of bindings, without recursion."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.ir.releases import identity, kind_of

_ATOMS = {"relay.Var", "relay.Constant", "relay.Constructor", "GlobalVar", "Op"}
_OPERAND_FIELDS = {
    "relay.TupleGetItem": ("tuple_value",),
    "relay.RefCreate": ("value",),
    "relay.RefRead": ("ref",),
    "relay.RefWrite": ("ref", "value"),
    "relay.If": ("cond",),
    "relay.Match": ("data",),
    "relay.Let": ("value", "body"),
}


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    depth: int = 0
    members: list[Any] = field(default_factory=list)
    """Expressions to bind, and a Declaration for each `let`, in order."""

    def child(self) -> Scope:
        return Scope(self, self.depth + 1)


@dataclass(frozen=True)
class Declaration:
    """The point between a `let`'s value and its body."""

    let: Any


class Layout:
    """Puts each expression in the innermost scope that holds all of its uses."""

    def __init__(self, root: Any) -> None:
        self.top = Scope()
        self.inner: dict[int, list[Scope]] = {}
        """The scopes that an expression opens. A `let` opens none where it ends a scope."""
        self.uses: dict[int, int] = defaultdict(int)
        self._homes: dict[int, Scope] = {}
        self._tails: set[int] = set()
        order = _walk(root)
        self._use(root, self.top, is_tail=True)
        for item in reversed(order):
            if not isinstance(item, Declaration):
                self._place_parts(item)
        for item in order:
            if isinstance(item, Declaration):
                self._scope_of_let(item.let).members.append(item)
            else:
                self._homes[identity(item)].members.append(item)

    def _scope_of_let(self, let: Any) -> Scope:
        inner = self.inner[identity(let)]
        return inner[0] if inner else self._homes[identity(let)]

    def _place_parts(self, expr: Any) -> None:
        key = identity(expr)
        home = self._homes[key]
        if kind_of(expr) == "relay.Let":
            self.inner[key] = [] if key in self._tails and self.uses[key] == 1 else [home.child()]
            scope = self._scope_of_let(expr)
            self._use(expr.value, scope)
            self._use(expr.body, scope, is_tail=True)
            return
        for operand in _operands(expr):
            self._use(operand, home)
        self.inner[key] = [home.child() for _ in _bodies(expr)]
        for body, scope in zip(_bodies(expr), self.inner[key], strict=True):
            self._use(body, scope, is_tail=True)

    def _use(self, expr: Any, scope: Scope, is_tail: bool = False) -> None:
        """Count a use, and move the expression out to a scope that also holds this one."""
        key = identity(expr)
        self.uses[key] += 1
        if is_tail:
            self._tails.add(key)
        other = self._homes.get(key, scope)
        while other is not scope:
            if other.depth < scope.depth:
                other, scope = scope, other
            other = other.parent or self.top
        self._homes[key] = scope


def post_order(root: Any) -> list[Any]:
    """Return each compound expression once, after its parts."""
    return [item for item in _walk(root) if not isinstance(item, Declaration)]


def is_atom(expr: Any) -> bool:
    kind = kind_of(expr)
    return kind in _ATOMS or (kind == "relay.Tuple" and not expr.fields)


def _operands(expr: Any) -> list[Any]:
    kind = kind_of(expr)
    if kind == "relay.Call":
        return [expr.op, *expr.args]
    if kind == "relay.Tuple":
        return list(expr.fields)
    return [getattr(expr, name) for name in _OPERAND_FIELDS.get(kind or "", ())]


def _bodies(expr: Any) -> list[Any]:
    """Return the subexpressions that are evaluated later or not at all."""
    kind = kind_of(expr)
    if kind == "relay.If":
        return [expr.true_branch, expr.false_branch]
    if kind == "relay.Match":
        return [clause.rhs for clause in expr.clauses]
    return [expr.body] if kind == "relay.Function" else []


def _walk(root: Any) -> list[Any]:
    """Return the post order, with a Declaration between each `let`'s value and its body."""
    order = []
    seen, pending = set(), [(root, False)]
    while pending:
        item, is_ready = pending.pop()
        if is_ready or isinstance(item, Declaration):
            order.append(item)
        elif not is_atom(item) and identity(item) not in seen:
            seen.add(identity(item))
            children = [*_operands(item), *_bodies(item)]
            if kind_of(item) == "relay.Let":
                children.insert(1, Declaration(item))
            pending += [(item, True), *((child, False) for child in reversed(children))]
    return order
