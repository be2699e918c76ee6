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

    def _in(self, function: str) -> Iterator[ast.AST]:
        for node in (node for tree in self._trees for node in ast.walk(tree)):
            if getattr(node, "name", None) == function:
                yield from ast.walk(node)


def _imported(nodes: Sequence[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None), *(alias.name for alias in node.names)]
            yield from (name.replace(".", "/") for name in names if name)
