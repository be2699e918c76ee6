"""Find the functions that a change has touched, and have each say when it is called."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_tvmir.ir.overlay import FOLDER

_Function = ast.FunctionDef | ast.Lambda
reached: set[str] = set()
"""Marked functions add their labels."""


def changed_functions(base: Path, change: Path) -> Iterator[str]:
    for path in sorted((change / FOLDER).rglob("*.py")):
        if (old := _old_tree(path, base, change)) is not None:
            yield from (
                label for label, _ in _changed(path, change, old, ast.parse(path.read_bytes()))
            )


def with_marks(base: Path, change: Path, filename: str, tree: ast.Module) -> ast.Module:
    path = Path(filename)
    old = _old_tree(path, base, change) if path.is_relative_to(change / FOLDER) else None
    for label, function in [] if old is None else list(_changed(path, change, old, tree)):
        mark = ast.parse(
            f"__import__('sys').modules[{__name__!r}].reached.add({label!r})", mode="eval"
        ).body
        for node in ast.walk(mark):
            ast.copy_location(node, function)
        if isinstance(function, ast.Lambda):
            function.body = ast.BoolOp(ast.Or(), [mark, function.body])
        else:
            function.body.insert(ast.get_docstring(function) is not None, ast.Expr(mark))
    return ast.fix_missing_locations(tree)


def _old_tree(path: Path, base: Path, change: Path) -> ast.Module | None:
    """None if the file is as it was."""
    old = base / path.relative_to(change)
    source = old.read_bytes() if old.exists() else b""
    return None if source == path.read_bytes() else ast.parse(source)


def _changed(
    path: Path, change: Path, old: ast.AST, new: ast.AST
) -> Iterator[tuple[str, _Function]]:
    earlier = Counter((name, _own_code(function)) for name, function in _functions(old))
    for name, function in _functions(new):
        key = name, _own_code(function)
        earlier[key] -= 1
        if earlier[key] < 0:
            yield f"{name} ({path.relative_to(change).as_posix()}:{function.lineno})", function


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
