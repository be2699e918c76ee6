"""Take a module's source apart, and split the difference between two versions into edits.

A call shows that a function's body ran. A declaration is anything else: a statement of a module or
a class, a function's signature, or an entry of a table. It runs whether or not a case depends on
it, so running it shows nothing.
"""

from __future__ import annotations

import ast
import copy
import difflib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pytest_tvmir.extras.against.tracing import CONVERTER_TABLES, FunctionId
from pytest_tvmir.ir.overlay import PACKAGE_FOLDER

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_SMALLEST_TABLE = 8  # A dict with fewer entries is ordinary code, and is not taken apart.
_LABEL_LENGTH = 80  # A statement is named by its text, cut to about a line.
_CACHES = {"cache", "cached_property", "lru_cache"}
# These decorators hand their function to no other code.
_PLAIN_DECORATORS = {*_CACHES, "functools", "classmethod", "staticmethod", "property"}
# These take the name of a Relax operator, and give it the code that follows.
_REGISTRARS = ("register_legalize", "register_gradient")


@dataclass(eq=False)
class Piece:
    """A function's body or a declaration, without the functions and the table entries in it."""

    file: str
    scope: str
    code: ast.AST | list[ast.stmt]
    line: int
    title: str
    function: _Function | None = None
    """Set if this is the body or the signature of that function."""
    is_body: bool = False
    defines: set[str] = field(default_factory=set)
    """The names by which other code gets at it."""
    owner: str | None = None
    """The name of the class that it is a member of."""
    outer: Piece | None = None
    """The piece that it was taken out of."""
    operator: str | None = None
    """The operator that it is the converter, the legalizer or the gradient of."""
    is_tvmscript: bool = False

    @property
    def nodes(self) -> list[ast.AST]:
        return list(self.code) if isinstance(self.code, list) else [self.code]

    @property
    def key(self) -> tuple[str, ...]:
        return (self.scope, *map(ast.dump, self.nodes))

    @cached_property
    def names(self) -> set[str]:
        """Return the names that it mentions."""
        return _names_in(self.nodes)

    @property
    def decorators(self) -> set[str]:
        definition = self.function or self.code
        return _names_in(getattr(definition, "decorator_list", ()))

    @property
    def is_import(self) -> bool:
        return isinstance(self.code, ast.Import | ast.ImportFrom)

    @property
    def is_registered(self) -> bool:
        """Say whether a decorator may hand it to code that never names it."""
        return bool(self.decorators - _PLAIN_DECORATORS)

    @property
    def is_seen_in_calls(self) -> bool:
        """Say whether the trace of each case that depends on it shows that."""
        # TVMScript is read and never called, and only a cached function's first user calls it.
        return self.function is not None and not (self.is_tvmscript or self.decorators & _CACHES)

    @property
    def call(self) -> FunctionId | None:
        if self.function is None:
            return None
        nodes = self.function, *getattr(self.function, "decorator_list", ())
        name = getattr(self.function, "name", "<lambda>")
        return FunctionId(self.file, min(node.lineno for node in nodes), name)

    def statements(self) -> list[ast.stmt]:
        """List the statements that do work. No valid model is meant to reach a `raise`."""
        kinds = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
        found = []
        pending = self.nodes
        while pending:
            node = pending.pop()
            if isinstance(node, kinds):
                found.append(node)
            elif not isinstance(node, _Function | ast.ClassDef):
                pending += ast.iter_child_nodes(node)
        return sorted(found, key=lambda statement: statement.lineno)


class EditedStatement(NamedTuple):
    """A statement that a function has on only one side."""

    lines: set[tuple[str, int]]
    """Its lines, as a Trace has them."""
    label: str


@dataclass(eq=False)
class Edit:
    """A piece of code on each side. One that was added or deleted is on only one of them."""

    was: Piece | None
    now: Piece | None

    @property
    def piece(self) -> Piece:
        piece = self.now or self.was
        assert piece is not None
        return piece

    @property
    def file(self) -> str:
        return self.piece.file

    @property
    def is_declaration(self) -> bool:
        return not self.piece.is_body or self.piece.is_tvmscript

    @cached_property
    def old(self) -> FunctionId | None:
        return self.was.call if self.was else None

    @cached_property
    def new(self) -> FunctionId | None:
        return self.now.call if self.now else None

    @cached_property
    def is_traceable(self) -> bool:
        """Say whether only a case that called `old` can be affected."""
        if self.was is None or not self.was.is_seen_in_calls:
            return False
        if self.now is None:
            return True
        return self.now.decorators == self.was.decorators and self.now.operator == self.was.operator

    @cached_property
    def label(self) -> str:
        if self.now is None:
            return f"{self.piece.title} (deleted from {self._path})"
        return self._label_at(self.now.line)

    @cached_property
    def new_statements(self) -> list[EditedStatement]:
        return self._statements_only_in(self.now, self.was)

    @cached_property
    def deleted_statements(self) -> list[EditedStatement]:
        return self._statements_only_in(self.was, self.now, " on the base")

    @property
    def _path(self) -> str:
        return f"{PACKAGE_FOLDER.as_posix()}/{self.file}"

    def _label_at(self, line: int | str) -> str:
        return f"{self.piece.title} ({self._path}:{line})"

    def _statements_only_in(
        self, piece: Piece | None, other: Piece | None, where: str = ""
    ) -> list[EditedStatement]:
        if piece is None or self.is_declaration:
            return []
        known = set(map(ast.dump, other.statements())) if other else set()
        found = []
        for statement in piece.statements():
            if ast.dump(statement) not in known:
                numbers = range(statement.lineno, (statement.end_lineno or 0) + 1)
                label = self._label_at(f"{statement.lineno}{where}")
                found.append(EditedStatement({(self.file, n) for n in numbers}, label))
        return found


def edits_between(before: Sequence[Piece], after: Sequence[Piece]) -> list[Edit]:
    old_keys = [piece.key for piece in before]
    new_keys = [piece.key for piece in after]
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=False)
    edits = []
    for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
        if tag == "equal":
            continue
        for edit in _paired(list(before[start:stop]), after[new_start:new_stop]):
            # The signature of a function that was added or deleted would only repeat its body.
            if edit.piece.is_body or not edit.piece.function or (edit.was and edit.now):
                edits.append(edit)
    return edits


def _paired(removed: list[Piece], added: Sequence[Piece]) -> Iterator[Edit]:
    """Pair each added piece with the removed one that it replaces, if there is one."""

    def place(piece: Piece) -> tuple[object, ...]:
        return piece.scope, piece.is_body, piece.defines, piece.operator

    for now in added:
        was = next((piece for piece in removed if place(piece) == place(now)), None)
        if was:
            removed.remove(was)
        yield Edit(was, now)
    yield from (Edit(was, None) for was in removed)


def pieces_of(file: str, source: bytes | None) -> list[Piece]:
    """Take a module apart, without comments and docstrings. May raise SyntaxError or ValueError."""
    tree = ast.parse(source or b"")
    tvmscript: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom) and "script" in (statement.module or ""):
            tvmscript |= _defined(statement)
    pieces = list(_of_a_body(file, tree.body, ""))
    for piece in pieces:
        piece.is_tvmscript = bool(piece.decorators & tvmscript)
    return pieces


def _of_a_body(file: str, body: Sequence[ast.stmt], scope: str) -> Iterator[Piece]:
    """Take apart the body of a module or a class."""
    owner = scope.rpartition(".")[2] or None
    for statement in filter(_does_something, body):
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            name = _within(scope, statement.name)
            line = statement.lineno
            signature = Piece(file, name, _emptied(statement), line, f"the signature of {name}")
            own_body, *inner = _of_a_function(file, statement, scope)
            for piece in (signature, own_body):
                piece.function = statement
                piece.defines = {statement.name}
                piece.owner = owner
                piece.operator = _decorated_for(statement)
            yield from (signature, own_body, *inner)
        elif isinstance(statement, ast.ClassDef):
            name = _within(scope, statement.name)
            piece = Piece(file, name, _emptied(statement), statement.lineno, f"class {name}")
            piece.defines = {statement.name}
            piece.owner = owner
            yield piece
            yield from _of_a_body(file, statement.body, name)
        else:
            title = _within(scope, _shortened(statement))
            piece = Piece(file, scope, statement, statement.lineno, title, owner=owner)
            extractor = _Extractor(piece)
            piece.code = extractor.visit(statement)
            piece.defines = _defined(statement)
            piece.operator = _registered_for(getattr(statement, "value", None))
            yield from (piece, *extractor.inner)


def _of_a_function(file: str, function: _Function, scope: str) -> list[Piece]:
    """Take a function apart, its body first. A nested function's signature stays in that body."""
    name = _within(scope, getattr(function, "name", "<lambda>"))
    piece = Piece(file, name, [], function.lineno, name, function, is_body=True)
    piece.defines = {name.rpartition(".")[2]}
    extractor = _Extractor(piece)
    if isinstance(function.body, list):
        piece.code = [extractor.visit(each) for each in function.body if _does_something(each)]
    else:
        piece.code = extractor.visit(function.body)
    return [piece, *extractor.inner]


class _Extractor(ast.NodeTransformer):
    """Moves the functions and the table entries out of a piece, into pieces of their own."""

    def __init__(self, outer: Piece) -> None:
        self._outer = outer
        self.inner: list[Piece] = []

    def visit(self, node: ast.AST) -> Any:
        outer = self._outer
        # A decorated function may be TVMScript, so it counts as code of the function around it.
        if isinstance(node, _Function) and not getattr(node, "decorator_list", ()):
            pieces = _of_a_function(outer.file, node, outer.scope)
            pieces[0].outer = outer
            self.inner += pieces
            return _emptied(node)
        if not (isinstance(node, ast.Dict) and len(node.keys) >= _SMALLEST_TABLE):
            return self.generic_visit(node)
        for key, value in zip(node.keys, node.values, strict=True):
            self._add_entry(key, value)
        return ast.Dict([], [])

    def _add_entry(self, key: ast.expr | None, value: ast.expr) -> None:
        outer = self._outer
        entry = ast.Dict([key], [value])
        scope = f"{outer.scope}[{ast.unparse(key) if key else '**'}]"
        piece = Piece(outer.file, scope, entry, value.lineno, _shortened(entry).strip("{}"))
        piece.outer = outer
        if outer.defines & {*CONVERTER_TABLES.values()}:
            # A key is a string, or a class such as nn.Linear.
            piece.operator = getattr(key, "attr", None) or getattr(key, "value", None)
        extractor = _Extractor(piece)
        extractor.generic_visit(entry)
        self.inner += [piece, *extractor.inner]


def _decorated_for(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str | None:
    for decorator in function.decorator_list:
        if operator := _registered_for(decorator):
            return operator
    return None


def _registered_for(node: ast.AST | None) -> str | None:
    """Name the operator in a call such as `register_legalize("relax.add", ...)`."""
    if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) in _REGISTRARS):
        return None
    first = node.args[0] if node.args else None
    return str(first.value) if isinstance(first, ast.Constant) else None


def _names_in(code: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in itertools.chain.from_iterable(map(ast.walk, code)):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.add(node.name)
    return names


def _emptied(definition: Any) -> ast.AST:
    definition = copy.copy(definition)
    definition.body = ast.Constant(None) if isinstance(definition, ast.Lambda) else [ast.Pass()]
    return definition


def _does_something(statement: ast.stmt) -> bool:
    return not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))


def _defined(statement: ast.AST) -> set[str]:
    nodes = list(ast.walk(statement))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    imported = {n.asname or n.name.partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    return (stored | imported) - {"*"}


def _within(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _shortened(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) <= _LABEL_LENGTH else f"{text[:_LABEL_LENGTH]}..."
