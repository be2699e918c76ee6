"""Split the difference between two versions of a module into edits."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_tvmir.ir.overlay import PACKAGE_FOLDER
from pytest_tvmir.modes.against.pieces import Piece
from pytest_tvmir.modes.against.tracing import Call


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
    def old(self) -> Call | None:
        return self.was.call if self.was else None

    @cached_property
    def new(self) -> Call | None:
        return self.now.call if self.now else None

    @cached_property
    def is_traceable(self) -> bool:
        """Whether only a case that called `old` can be affected."""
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
    def new_lines(self) -> list[tuple[range, str]]:
        """Each new statement in the function, with its label."""
        found = self._lines_only_in(self.now, self.was)
        return [(numbers, self._label_at(numbers[0])) for numbers in found]

    @cached_property
    def old_lines(self) -> list[tuple[range, str]]:
        """Each statement that the function has lost, with its label."""
        found = self._lines_only_in(self.was, self.now)
        return [(numbers, self._label_at(f"{numbers[0]} on the base")) for numbers in found]

    @property
    def _path(self) -> str:
        return f"{PACKAGE_FOLDER.as_posix()}/{self.file}"

    def _label_at(self, line: int | str) -> str:
        return f"{self.piece.title} ({self._path}:{line})"

    def _lines_only_in(self, piece: Piece | None, other: Piece | None) -> list[range]:
        if piece is None or self.is_declaration:
            return []
        known = set(map(ast.dump, other.statements())) if other else set()
        own = (each for each in piece.statements() if ast.dump(each) not in known)
        return [range(each.lineno, (each.end_lineno or 0) + 1) for each in own]


def edits_between(before: Sequence[Piece], after: Sequence[Piece]) -> list[Edit]:
    matcher = difflib.SequenceMatcher(None, [p.key for p in before], [p.key for p in after], False)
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
    def place(piece: Piece) -> tuple[object, ...]:
        return piece.scope, piece.is_body, piece.defines, piece.operator

    for now in added:
        was = next((piece for piece in removed if place(piece) == place(now)), None)
        if was:
            removed.remove(was)
        yield Edit(was, now)
    yield from (Edit(was, None) for was in removed)
