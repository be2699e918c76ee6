"""The source of a test module shows which names it could make on another machine."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_NAMESPACE_BUILTINS = {"globals", "locals", "vars", "setattr", "exec"}


class ModuleSource:
    """The source includes the modules of the project that the test module imports."""

    def __init__(self, root: Path, modules: Sequence[Path]) -> None:
        trees = [ast.parse(module.read_bytes()) for module in modules]
        own = [node for tree in trees for node in ast.walk(tree)]
        self.computes_test_names = any(getattr(n, "id", None) in _NAMESPACE_BUILTINS for n in own)
        places = {root, *(module.parent for module in modules)}
        helpers = {place / f"{name}.py" for name in _imported(own) for place in places}
        trees += (ast.parse(file.read_bytes()) for file in helpers if file.is_file())
        self._trees = trees
        # Unparsing drops the comments, and writes numbers as ids have them.
        self._words = set(re.findall(r"\w+", "\n".join(map(ast.unparse, trees))))

    def spells(self, name: str) -> bool:
        return self._words.issuperset(re.findall(r"\w+", name))

    def calls_check(self, function: str) -> bool:
        return any(getattr(n, "attr", None) in ("check", "check_pass") for n in self._in(function))

    def computes_check_names(self, function: str) -> bool:
        keywords = (node for node in self._in(function) if isinstance(node, ast.keyword))
        return any(k.arg in ("name", None) and type(k.value) is not ast.Constant for k in keywords)

    def computes_ids(self, function: str) -> bool:
        """Look at the test's decorators, and at the statements of a module that they draw on."""
        decorators = [d for n in self._in(function) for d in getattr(n, "decorator_list", ())]
        names = {n.id for d in decorators for n in ast.walk(d) if isinstance(n, ast.Name)}
        statements = (
            statement
            for tree in self._trees
            for statement in tree.body
            if not hasattr(statement, "decorator_list") and _changes_one_of(statement, names)
        )
        return any(map(_computes, (*decorators, *statements)))

    def _in(self, function: str) -> Iterator[ast.AST]:
        for node in (node for tree in self._trees for node in ast.walk(tree)):
            if getattr(node, "name", None) == function:
                yield from ast.walk(node)


def _changes_one_of(statement: ast.stmt, names: set[str]) -> bool:
    return any(getattr(node, "id", None) in names - {"pytest"} for node in ast.walk(statement))


def _computes(node: ast.AST) -> bool:
    """The values in a dict and the body of a lambda are in no id."""
    if isinstance(node, ast.BinOp | ast.JoinedStr | ast.comprehension):
        return True
    if isinstance(node, ast.keyword) and node.arg == "ids":
        return not isinstance(node.value, ast.List | ast.Tuple) or _computes(node.value)
    inner = filter(None, node.keys) if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
    return not isinstance(node, ast.Lambda) and any(map(_computes, inner))


def _imported(nodes: Sequence[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None), *(alias.name for alias in node.names)]
            yield from (name.replace(".", "/") for name in names if name)
