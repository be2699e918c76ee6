"""Split the difference between two versions of a module into edits, and relate them to calls.

An edit is to the body of a function or to a declaration. A call shows that a function ran. A
declaration is anything else: a statement of a module or a class, a function's signature, or an
entry of a table. It runs whether or not a case depends on it, so running it shows nothing.
"""

from __future__ import annotations

import ast
import copy
import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pytest_tvmir.ir.overlay import PACKAGE_FOLDER

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_TABLE = 8  # A smaller dict in a function is ordinary code.
_LABEL_LENGTH = 80
_CACHES = {"cache", "cached_property", "lru_cache"}


class Call(NamedTuple):
    """A function that ran, as its code object names it."""

    file: str
    """The path in the package."""
    first_line: int
    name: str


@dataclass(frozen=True)
class Edit:
    file: str
    label: str
    is_declaration: bool = False
    old: Call | None = None
    new: Call | None = None
    """The function on each side. One that was added or deleted has only one of them."""
    new_lines: Sequence[tuple[range, str]] = ()
    """Each new statement in the function, with its label."""
    is_traceable: bool = False
    """Whether only a case that called `old` can be affected."""
    users: frozenset[Call] = frozenset()
    """The functions, on either side, that name it or that belong to the same class or function."""
    names: frozenset[str] = frozenset()
    """For a declaration: the names that it gained or lost."""

    old_lines: Sequence[tuple[range, str]] = ()
    """Each statement that the function has lost, with its label."""

    def is_used_by(self, calls: Iterable[Call]) -> bool:
        return any(call in self.users or call.name in self.names for call in calls)


@dataclass
class _Piece:
    """A function's body or a declaration, without the functions and the table entries in it."""

    scope: str
    code: ast.AST | list[ast.stmt]
    line: int
    title: str
    function: _Function | None = None
    """Set if this is the body or the signature of that function."""
    is_body: bool = False
    is_private: bool = False
    """Whether only code that names the function can get to it: it overrides and exports nothing."""
    owner: str | None = None
    """The class or the function that a declaration belongs to."""
    defines: set[str] = field(default_factory=set)

    @property
    def nodes(self) -> list[ast.AST]:
        return list(self.code) if isinstance(self.code, list) else [self.code]

    @property
    def key(self) -> tuple[str, ...]:
        return (self.scope, *map(ast.dump, self.nodes))

    @cached_property
    def names(self) -> set[str]:
        return _names_in(self.nodes)


def edits_between(file: str, old: bytes | None, new: bytes | None) -> list[Edit]:
    """Comments, docstrings and layout do not count. This raises SyntaxError or ValueError."""
    trees = [ast.parse(source or b"") for source in (old, new)]
    imports = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom))
    tvmscript = {name for n in imports if "script" in (n.module or "") for name in _defined(n)}
    before, after = (list(_pieces(tree.body, "")) for tree in trees)
    bodies = [piece for piece in (*before, *after) if piece.is_body]
    matcher = difflib.SequenceMatcher(None, [p.key for p in before], [p.key for p in after], False)
    edits = []
    for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
        pairs = _paired(before[start:stop], after[new_start:new_stop]) if tag != "equal" else ()
        for was, now in pairs:
            piece = now or was
            assert piece is not None
            # The signature of a function that was added or deleted would only repeat its body.
            if piece.is_body or not piece.function or (was and now):
                edits.append(_edit(file, was, now, bodies, tvmscript))
    return edits


def _paired(
    removed: list[_Piece], added: Sequence[_Piece]
) -> Iterator[tuple[_Piece | None, _Piece | None]]:
    def place(piece: _Piece) -> tuple[str, bool, set[str]]:
        return piece.scope, piece.is_body, piece.defines

    for now in added:
        was = next((piece for piece in removed if place(piece) == place(now)), None)
        removed = [piece for piece in removed if piece is not was]
        yield was, now
    yield from ((was, None) for was in removed)


def _edit(
    file: str, was: _Piece | None, now: _Piece | None, bodies: Sequence[_Piece], tvmscript: set[str]
) -> Edit:
    piece = now or was
    assert piece is not None
    place = f"{PACKAGE_FOLDER.as_posix()}/{file}"

    def label(line: int) -> str:
        return f"{piece.title} ({place}:{line})" if now else f"{piece.title} (deleted from {place})"

    old, new = _call(file, was), _call(file, now)
    decorators = [_names_in(getattr(p.function, "decorator_list", ())) for p in (was, now) if p]
    # TVMScript is read and never called, and a cached function is called by its first user alone.
    is_called = not any(names & (tvmscript | _CACHES) for names in decorators)
    is_in_place = bool(old and new and decorators[0] == decorators[1])
    is_traceable = is_called and (is_in_place or (piece.is_private and not any(decorators)))
    if piece.is_body and not any(names & tvmscript for names in decorators):
        lines = [(numbers, label(numbers[0])) for numbers in _lines_only_in(now, was)]
        lost = [
            (n, f"{piece.title} ({place}:{n[0]} on the base)") for n in _lines_only_in(was, now)
        ]
        owner, _, name = piece.scope.rpartition(".")
        users = [body for body in bodies if name in body.names and body.scope != piece.scope]
        users = users or [body for body in bodies if owner and body.scope.startswith(f"{owner}.")]
        calls = frozenset(filter(None, (_call(file, body) for body in users)))
        return Edit(
            file, label(piece.line), False, old, new, lines, is_traceable, calls, old_lines=lost
        )
    users = [b for b in bodies if piece.owner and f"{b.scope}.".startswith(f"{piece.owner}.")]
    users = users or [body for body in bodies if body.names & piece.defines]
    old_names, new_names = (each.names if each else set() for each in (was, now))
    names = (old_names ^ new_names) or (set() if users else new_names)
    if users and not (was and now):  # A new class is not used by all that share its base class.
        names = set()
    users += (body for body in bodies if names & set(body.scope.split(".")))
    calls = frozenset(filter(None, (_call(file, body) for body in users)))
    return Edit(file, label(piece.line), True, old, new, (), is_traceable, calls, frozenset(names))


def _names_in(code: Iterable[ast.AST]) -> set[str]:
    nodes = (inner for node in code for inner in ast.walk(node))
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes} - {""}


def _call(file: str, piece: _Piece | None) -> Call | None:
    if piece is None or piece.function is None:
        return None
    lines = [
        node.lineno for node in (piece.function, *getattr(piece.function, "decorator_list", ()))
    ]
    return Call(file, min(lines), piece.scope.rpartition(".")[2])


def _lines_only_in(piece: _Piece | None, other: _Piece | None) -> list[range]:
    known = set(map(ast.dump, _statements(other))) if other else set()
    own = (s for s in (_statements(piece) if piece else ()) if ast.dump(s) not in known)
    return [range(s.lineno, (s.end_lineno or 0) + 1) for s in own]


def _statements(piece: _Piece) -> list[ast.stmt]:
    """List the statements that do work. No valid model is meant to reach a `raise`."""
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
    found, pending = [], piece.nodes
    while pending:
        if isinstance(node := pending.pop(), kinds):
            found.append(node)
        elif not isinstance(node, _Function | ast.ClassDef):
            pending += ast.iter_child_nodes(node)
    return sorted(found, key=lambda statement: statement.lineno)


def _pieces(body: Sequence[ast.stmt], scope: str) -> Iterator[_Piece]:
    """Take apart the body of a module or a class."""
    for statement in filter(_does_something, body):
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _function_pieces(statement, scope, is_nested=False)
        elif isinstance(statement, ast.ClassDef):
            name = _within(scope, statement.name)
            yield _Piece(name, _emptied(statement), statement.lineno, f"class {name}", owner=name)
            yield from _pieces(statement.body, name)
        else:
            title = _within(scope, _shortened(statement))
            hollow = _Hollow(scope)
            code, line = hollow.visit(statement), statement.lineno
            yield _Piece(scope, code, line, title, owner=scope or None, defines=_defined(code))
            yield from hollow.inner


def _function_pieces(function: _Function, scope: str, is_nested: bool) -> Iterator[_Piece]:
    """The signature of a nested function stays in the code around it."""
    own_name = getattr(function, "name", "<lambda>")
    name, line = _within(scope, own_name), function.lineno
    hollow, is_private = _Hollow(name), is_nested or (not scope and own_name.startswith("_"))
    if not is_nested:
        yield _Piece(
            name, _emptied(function), line, f"the signature of {name}", function, owner=name
        )
    body: Any = function.body
    body = (
        list(map(hollow.visit, filter(_does_something, body)))
        if isinstance(body, list)
        else hollow.visit(body)
    )
    yield _Piece(name, body, line, name, function, is_body=True, is_private=is_private)
    yield from hollow.inner


def _emptied(definition: Any) -> ast.AST:
    definition = copy.copy(definition)
    definition.body = ast.Constant(None) if isinstance(definition, ast.Lambda) else [ast.Pass()]
    return definition


class _Hollow(ast.NodeTransformer):
    """Moves the functions and the table entries out of some code, into pieces of their own."""

    def __init__(self, scope: str) -> None:
        self._scope, self.inner = scope, list[_Piece]()

    def visit(self, node: ast.AST) -> Any:
        # A decorated function may be TVMScript, so it counts as code of the function around it.
        if isinstance(node, _Function) and not getattr(node, "decorator_list", ()):
            self.inner += _function_pieces(node, self._scope, is_nested=True)
            return _emptied(node)
        if not (isinstance(node, ast.Dict) and len(node.keys) >= _TABLE):
            return self.generic_visit(node)
        for key, value in zip(node.keys, node.values, strict=True):
            entry = ast.Dict([key], [value])
            title, name = _shortened(entry).strip("{}"), ast.unparse(key) if key else "**"
            code = self.generic_visit(entry)
            self.inner.append(_Piece(f"{self._scope}[{name}]", code, value.lineno, title))
        return ast.Dict([], [])


def _does_something(statement: ast.stmt) -> bool:
    return not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))


def _defined(statement: ast.AST) -> set[str]:
    nodes = list(ast.walk(statement))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {n.asname or n.name for n in nodes if isinstance(n, ast.alias)}


def _within(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _shortened(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) <= _LABEL_LENGTH else f"{text[:_LABEL_LENGTH]}..."
