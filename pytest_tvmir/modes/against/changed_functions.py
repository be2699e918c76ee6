"""Find the functions that a change has touched, and have each say when it is called."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_tvmir.ir.overlay import FOLDER

_Function = ast.FunctionDef | ast.Lambda
reached: set[str] = set()
"""Marked functions and statements add their labels."""


class Changed(NamedTuple):
    label: str
    function: _Function
    statements: dict[ast.stmt, str]
    """Those in it that are new, each with its label."""


def missed(base: Path, change: Path, seen: Collection[str]) -> tuple[list[str], list[str]]:
    """The functions that were not called, and in each of the others the first line not run."""
    found = [
        changed
        for path in sorted((change / FOLDER).rglob("*.py"))
        if (old := _old_tree(path, base, change)) is not None
        for changed in _changed(path, change, old, ast.parse(path.read_bytes()))
    ]
    lines = ([s for s in c.statements.values() if s not in seen] for c in found if c.label in seen)
    return [c.label for c in found if c.label not in seen], [own[0] for own in lines if own]


def with_marks(base: Path, change: Path, filename: str, tree: ast.Module) -> ast.Module:
    path = Path(filename)
    old = _old_tree(path, base, change) if path.is_relative_to(change / FOLDER) else None
    for label, function, statements in (
        [] if old is None else list(_changed(path, change, old, tree))
    ):
        if isinstance(function, ast.Lambda):
            function.body = ast.BoolOp(ast.Or(), [_mark(label, function), function.body])
            continue
        for block in list(_blocks(function)):
            for statement in statements.keys() & block:
                block.insert(
                    block.index(statement), ast.Expr(_mark(statements[statement], statement))
                )
        function.body.insert(
            ast.get_docstring(function) is not None, ast.Expr(_mark(label, function))
        )
    return ast.fix_missing_locations(tree)


def _mark(label: str, place: ast.AST) -> ast.expr:
    source = f"__import__('sys').modules[{__name__!r}].reached.add({label!r})"
    mark = ast.parse(source, mode="eval").body
    for node in ast.walk(mark):
        ast.copy_location(node, place)
    return mark


def _old_tree(path: Path, base: Path, change: Path) -> ast.Module | None:
    """None if the file is as it was."""
    old = base / path.relative_to(change)
    source = old.read_bytes() if old.exists() else b""
    return None if source == path.read_bytes() else ast.parse(source)


def _changed(path: Path, change: Path, old: ast.AST, new: ast.AST) -> Iterator[Changed]:
    earlier = Counter((name, _own_code(function)) for name, function in _functions(old))
    known = {
        (name, ast.dump(s)) for name, function in _functions(old) for s in _statements(function)
    }
    for name, function in _functions(new):
        key, place = (name, _own_code(function)), f"{name} ({path.relative_to(change).as_posix()}"
        earlier[key] -= 1
        if earlier[key] < 0:
            fresh = (s for s in _statements(function) if (name, ast.dump(s)) not in known)
            yield Changed(
                f"{place}:{function.lineno})", function, {s: f"{place}:{s.lineno})" for s in fresh}
            )


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for _, items in ast.iter_fields(node):
        if isinstance(items, list) and items:
            yield from [items] if isinstance(items[0], ast.stmt) else ()
            inner = (item for item in items if isinstance(item, ast.stmt | ast.ExceptHandler))
            yield from (
                block
                for item in inner
                if not isinstance(item, _Function)
                for block in _blocks(item)
            )


def _statements(function: _Function) -> list[ast.stmt]:
    """Those that do work. No valid model is meant to reach a `raise`."""
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
    found = (s for block in _blocks(function) for s in block if isinstance(s, kinds))
    working = (
        s for s in found if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
    )
    return sorted(working, key=lambda statement: statement.lineno)


def _functions(node: ast.AST, outer: str = "") -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        name = outer
        if isinstance(child, ast.ClassDef | _Function):
            name = f"{outer}.{getattr(child, 'name', '<lambda>')}".lstrip(".")
        if any("prim_func" in ast.dump(d) for d in getattr(child, "decorator_list", ())):
            continue  # TVMScript is parsed, and never called.
        if isinstance(child, _Function):
            yield name, child
        yield from _functions(child, name)


def _own_code(function: _Function) -> str:
    """Less its docstring, and the functions inside it."""

    class Hollow(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.Pass() if isinstance(node, _Function) else self.generic_visit(node)

    own = copy.deepcopy(function)
    if isinstance(own, ast.FunctionDef) and ast.get_docstring(own) is not None:
        del own.body[0]
    return ast.dump(Hollow().generic_visit(own))
