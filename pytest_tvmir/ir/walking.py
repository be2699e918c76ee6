"""Go over the nodes of any IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, is_buffer, is_node, kind_of

# Types and attributes hold no computation, and a block's regions only repeat its body.
_NOT_FOLLOWED = {"ty", "ret_ty", "ty_args", "attrs", "type_annotation", "reads", "writes"}
_VARIABLES = {"Var", "DataflowVar", "relay.Var", "Buffer"}
_LEAVES = {*_VARIABLES, "Op", "GlobalVar", "IntImm", "FloatImm", "Constant", "relay.Constant"}


def is_variable(value: Any) -> bool:
    return kind_of(value) in _VARIABLES


def walk(root: Any, enters: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """Yield each node once, without recursion, and go into those that `enters` accepts."""
    seen, pending = set(), [root]
    while pending:
        value = pending.pop()
        if isinstance(value, releases.Array | list | tuple):
            pending.extend(value)
        elif is_node(value) and identity(value) not in seen:
            seen.add(identity(value))
            yield Node(value)
            if enters(Node(value)):
                pending += children(Node(value))


def children(node: Node) -> Iterator[Any]:
    if node.kind not in _LEAVES:
        fresh = Node(node.obj)
        fresh.skip(*_NOT_FOLLOWED)
        yield from (child for _, child in fresh.unread())


def definitions_in(function: Any) -> dict[int, Any]:
    """Return the value that each variable is bound to, by the identity of the variable."""
    bindings = (node for node in walk(function) if "var" in node and "value" in node)
    return {identity(node["var"]): node["value"] for node in bindings}


def op_name(node: Node) -> str | None:
    """Name the operator that a node calls, less the prefix of Relax."""
    if node.kind not in ("Call", "relay.Call") or kind_of(node["op"]) != "Op":
        return None
    return releases.tir_name(str(node["op"].name)).removeprefix("relax.")


def storage_of(variable: Any) -> int:
    """Return a key for a buffer's memory. In older releases, its views have the same pointer."""
    data = Node(variable)["data"] if kind_of(variable) == "Buffer" else None
    return identity(variable if data is None else data)


def views(node: Node) -> Iterator[tuple[Any, Any]]:
    """Yield each buffer that a node declares over another's memory, with that other."""
    if node.kind == "MatchBufferRegion":
        yield node["buffer"], Node(node["source"])["buffer"]
    elif node.kind == "DeclBuffer":
        yield from ((node["buffer"], n.obj) for n in walk(node["data"]) if is_buffer(n.obj))


def dtypes_in(module: Any) -> set[str]:
    """Return the dtypes of a module's values, in any dialect. A vector counts as its elements."""
    found: list[Any] = []
    for node in walk(list(module.functions.values())):
        holders = [node["ty"], node["type_annotation"], node["attrs"]]
        found += (node["dtype"], *(getattr(holder, "dtype", None) for holder in holders))
    return {(releases.dtype_name(dtype) or "").partition("x")[0] for dtype in found}
