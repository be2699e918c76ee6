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
    """Each node once, without recursion."""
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


def op_name(node: Node) -> str | None:
    """The operator that a node calls, less the prefix of Relax."""
    if node.kind not in ("Call", "relay.Call") or kind_of(node["op"]) != "Op":
        return None
    return releases.tir_name(str(node["op"].name)).removeprefix("relax.")


def storage_of(variable: Any) -> int:
    """In older releases, the views of a buffer have the same pointer."""
    data = Node(variable)["data"] if kind_of(variable) == "Buffer" else None
    return identity(variable if data is None else data)


def views(node: Node) -> Iterator[tuple[Any, Any]]:
    """Each buffer that a node declares over another's memory, with that other."""
    if node.kind == "MatchBufferRegion":
        yield node["buffer"], Node(node["source"])["buffer"]
    elif node.kind == "DeclBuffer":
        yield from ((node["buffer"], n.obj) for n in walk(node["data"]) if is_buffer(n.obj))


def dtypes_in(module: Any) -> set[str]:
    """Those of its values, in any dialect. A vector counts as its elements."""
    found: list[Any] = []
    for node in walk(list(module.functions.values())):
        holders = [node["ty"], node["type_annotation"], node["attrs"]]
        found += (node["dtype"], *(getattr(holder, "dtype", None) for holder in holders))
    return {(releases.dtype_name(dtype) or "").partition("x")[0] for dtype in found}
