"""What a test module's source says of tests that this run may not have made."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_MAKE_NAMES = {"globals", "locals", "vars", "setattr", "exec"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class ModuleSource:
    def __init__(self, root: Path, modules: Sequence[Path]) -> None:
        self._own = [ast.parse(module.read_bytes()) for module in modules]
        places = {root, *(module.parent for module in modules)}
        files = (place / f"{name}.py" for name in self._imported() for place in places)
        helpers = [file for file in files if file.is_file() and file not in modules]
        trees = [*self._own, *(ast.parse(file.read_bytes()) for file in helpers)]
        self._nodes = [node for tree in trees for node in ast.walk(tree)]

    def may_define(self, name: str) -> bool:
        """On another machine, if not here: behind a condition, or by making up names."""
        top_level = (node for part in self._top_level() for node in ast.walk(part))
        makes_names = any(isinstance(n, ast.Name) and n.id in _MAKE_NAMES for n in top_level)
        return makes_names or name in _words(self._nodes)

    def may_have_id(self, function: str, id: str) -> bool:
        decorators = [d for node in self._definitions(function) for d in node.decorator_list]
        spelled = _words(
            node for part in (*decorators, *self._top_level()) for node in ast.walk(part)
        )
        return id in spelled or spelled.issuperset(id.split("-"))

    def may_make_check(self, function: str, name: str | None) -> bool:
        calls = (
            n for d in self._definitions(function) for n in ast.walk(d) if isinstance(n, ast.Call)
        )
        names = [
            next((k.value for k in call.keywords if k.arg in ("name", None)), None)
            for call in calls
            if getattr(call.func, "attr", None) in ("check", "check_pass")
        ]
        is_computed = any(not isinstance(value, ast.Constant | None) for value in names)
        is_unreadable = "~" in (name or "")  # The file has a digest for part of it.
        return (
            is_computed
            or is_unreadable
            or (None in names if name is None else name in _words(self._nodes))
        )

    def _definitions(self, function: str) -> list[_Function]:
        return [
            node for node in self._nodes if isinstance(node, _Function) and node.name == function
        ]

    def _top_level(self) -> list[ast.stmt]:
        statements = (statement for tree in self._own for statement in tree.body)
        return [s for s in statements if not isinstance(s, _Function | ast.ClassDef)]

    def _imported(self) -> Iterator[str]:
        for node in (node for tree in self._own for node in ast.walk(tree)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None), *(alias.name for alias in node.names)]
                yield from (name.replace(".", "/") for name in names if name)


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that are defined, and the constants."""
    return {
        str(node.value if isinstance(node, ast.Constant) else node.name)
        for node in nodes
        if isinstance(node, ast.Constant | _Function | ast.ClassDef)
    }
