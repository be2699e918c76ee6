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
from pytest_tvmir.extras.against.tracing import Call, Trace
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER

_MOST_FILES = 24  # A name that more files have is not worth following, and slow to follow.


@dataclass
class Users:
    calls: set[Call] = field(default_factory=set)
    operators: set[str] = field(default_factory=set)
    may_be_anyone: bool = False

    def are_in(self, trace: Trace) -> bool:
        return bool(self.calls & trace.calls or self.operators & trace.operators)


class Sources:
    """The modules of TVM. One that the patch changes has the pieces of both its versions."""

    def __init__(self, package: Path, changed: Mapping[str, Sequence[Piece]]) -> None:
        self._package, self._pieces = package, dict(changed)
        self._changed = set(changed)

    def mentioning(self, name: str, seen_from: str) -> list[Piece] | None:
        """Give None if there are too many. A frontend's code serves that frontend alone."""
        frontend = frontend_of(seen_from)
        folder = PurePosixPath(FRONTENDS_FOLDER.as_posix(), frontend) if frontend else ""
        word = re.compile(rf"\b{re.escape(name)}\b".encode())
        files = {
            file
            for file, text in self._texts.items()
            if name.encode() in text and word.search(text)
        }
        near = [
            file for file in files | self._changed if PurePosixPath(file).is_relative_to(folder)
        ]
        if len(set(near) - self._changed) > _MOST_FILES:
            return None
        return [piece for file in near for piece in self._of(file) if name in piece.names]

    def public_names(self, file: str) -> set[str]:
        """Name the classes and functions that a changed file defines for others."""
        own = (piece for piece in self._pieces[file] if piece.scope and "." not in piece.scope)
        return {piece.scope for piece in own if piece.scope[0] != "_" and "[" not in piece.scope}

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


def users_of(pieces: Iterable[Piece], sources: Sources, at_import: Collection[Call]) -> Users:
    search = _Search(sources, at_import)
    for piece in pieces:
        search.follow(piece)
    return search.users


class _Search:
    def __init__(self, sources: Sources, at_import: Collection[Call]) -> None:
        self._sources, self._at_import = sources, at_import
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
        mentions = [each for name in piece.defines for each in self._mentioning(name, piece)]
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
        """A member may be found by reflection, as an ONNX converter is for its opset."""
        for mention in self._mentioning(owner, member):
            is_a_subclass = mention.title.startswith("class ")
            if mention.operator or not is_named or member.defines & {"__init__", "__call__"}:
                yield mention
            elif is_a_subclass and owner not in mention.defines:
                yield from self._through_its_class(member, min(mention.defines), is_named=True)

    def _mentioning(self, name: str, piece: Piece) -> list[Piece]:
        found = self._sources.mentioning(name, piece.file)
        if found is None:
            self.users.may_be_anyone = True
        return [each for each in found or () if each is not piece]
