"""Find what depends on a piece of code, by following its name through TVM's source.

This is for code whose use no call shows: a declaration, a new function, or one that runs while TVM
is loaded. The search ends at a function that cases call, or at an operator's entry in a table.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pytest_tvmir.extras.against.edits import Piece, pieces_of
from pytest_tvmir.extras.against.patch import frontend_of
from pytest_tvmir.extras.against.tracing import FunctionId, Trace
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER

_MOST_FILES = 24  # A name that more files have is not worth following, and slow to follow.


@dataclass
class Users:
    calls: set[FunctionId] = field(default_factory=set)
    operators: set[str] = field(default_factory=set)
    may_be_anyone: bool = False

    def are_in(self, trace: Trace) -> bool:
        return bool(self.calls & trace.calls or self.operators & trace.operators)


def users_of(pieces: Iterable[Piece], sources: Sources, at_import: Collection[FunctionId]) -> Users:
    search = _UserSearch(sources, at_import)
    for piece in pieces:
        search.follow(piece)
    return search.users


class Sources:
    """The modules of TVM. One that the patch changes has the pieces of both its versions."""

    def __init__(self, package: Path, changed: Mapping[str, Sequence[Piece]]) -> None:
        self._package = package
        self._pieces = dict(changed)
        self._changed = set(changed)

    def mentioning(self, name: str, seen_from: str) -> list[Piece] | None:
        """Return the pieces that mention a name, or None if too many files do."""
        encoded = name.encode()
        word = re.compile(rb"\b" + re.escape(encoded) + rb"\b")
        # The plain search is only there because it is quicker than the pattern.
        files = {
            file for file, text in self._texts.items() if encoded in text and word.search(text)
        }
        files |= self._changed
        if frontend := frontend_of(seen_from):  # A frontend's code serves that frontend alone.
            folder = PurePosixPath(FRONTENDS_FOLDER.as_posix(), frontend)
            files = {file for file in files if PurePosixPath(file).is_relative_to(folder)}
        if len(files - self._changed) > _MOST_FILES:
            return None
        found = []
        for file in files:
            found += self.mentioning_in(file, name)
        return found

    def mentioning_in(self, file: str, name: str) -> list[Piece]:
        return [piece for piece in self._of(file) if name in piece.names]

    def public_names(self, file: str) -> set[str]:
        """Name the classes and functions that a changed file defines for others."""
        scopes = {piece.scope for piece in self._pieces[file]}
        return {scope for scope in scopes if scope.isidentifier() and not scope.startswith("_")}

    @functools.cached_property
    def _texts(self) -> dict[str, bytes]:
        paths = self._package.rglob("*.py")
        return {path.relative_to(self._package).as_posix(): path.read_bytes() for path in paths}

    def _of(self, file: str) -> Sequence[Piece]:
        if file not in self._pieces:
            self._pieces[file] = []
            with suppress(SyntaxError, ValueError):
                self._pieces[file] = pieces_of(file, self._texts[file])
        return self._pieces[file]


class _UserSearch:
    def __init__(self, sources: Sources, at_import: Collection[FunctionId]) -> None:
        self._sources = sources
        self._at_import = at_import
        self._followed: set[Piece] = set()
        self.users = Users()

    def follow(self, piece: Piece) -> None:
        """Add whatever may get at a piece."""
        if piece in self._followed or self.users.may_be_anyone:
            return
        self._followed.add(piece)
        if piece.operator:
            self.users.operators.add(piece.operator)
        elif piece.outer:
            self._add(piece.outer)
            return
        elif not piece.defines or (piece.is_registered and not piece.is_tvmscript):
            self.users.may_be_anyone = True
            return
        mentions = []
        for name in piece.defines:
            mentions += self._mentioning(name, piece)
        if piece.owner:
            mentions += self._through_its_class(piece, piece.owner, is_named=bool(mentions))
        for mention in mentions:
            self._add(mention)

    def _add(self, user: Piece) -> None:
        if user.call:
            self.users.calls.add(user.call)
        if not user.is_seen_in_calls or user.call in self._at_import:
            self.follow(user)

    def _through_its_class(self, member: Piece, owner: str, is_named: bool) -> Iterator[Piece]:
        """Yield the users of a class that may find a member by reflection, as ONNX's opsets do."""
        for mention in self._mentioning(owner, member):
            is_a_subclass = mention.title.startswith("class ")
            if mention.operator or not is_named or member.defines & {"__init__", "__call__"}:
                yield mention
            elif is_a_subclass and owner not in mention.defines:
                yield from self._through_its_class(member, min(mention.defines), is_named=True)

    def _mentioning(self, name: str, piece: Piece) -> list[Piece]:
        found = self._sources.mentioning(name, piece.file)
        if found is None and piece.is_import:
            # Each file imports a name such as `np` for itself. If this one makes no use of it, the
            # import is there for other files or for its side effects.
            in_its_file = self._sources.mentioning_in(piece.file, name)
            found = [each for each in in_its_file if not each.is_import] or None
        if found is None:
            self.users.may_be_anyone = True
            return []
        return [each for each in found if each is not piece]
