"""Teach the parent the subclass checks of a child, so that later children find them cached.

TVM's classes are abstract base classes. The first failing `isinstance` against one of them walks
all its subclasses, and writes to each one's cache. A child would do that anew for every check.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from abc import ABCMeta
from collections.abc import Iterable, Iterator
from typing import Any

Name = tuple[str, str]
"""A class's module and qualified name."""

# Such as `function`, which says that it is in `builtins` and is not.
_UNLISTED = {(c.__module__, c.__qualname__): c for c in vars(types).values() if isinstance(c, type)}
_subclass_check = ABCMeta.__subclasscheck__


@contextlib.contextmanager
def recording() -> Iterator[set[tuple[Name, Name]]]:
    """Collect each class and base asked about. It patches Python, so it is for children only."""
    asked: set[tuple[Name, Name]] = set()
    is_walking = False

    def recorded(base: Any, candidate: Any) -> bool:
        nonlocal is_walking
        if is_walking or not isinstance(candidate, type):
            return _subclass_check(base, candidate)
        asked.add((_name(candidate), _name(base)))
        is_walking = True
        try:
            return _subclass_check(base, candidate)
        finally:
            is_walking = False

    earlier = ABCMeta.__subclasscheck__
    ABCMeta.__subclasscheck__ = recorded  # type: ignore[method-assign]
    try:
        yield asked
    finally:
        ABCMeta.__subclasscheck__ = earlier  # type: ignore[method-assign]


def repeat(asked: Iterable[tuple[Name, Name]]) -> None:
    for candidate, base in asked:
        with contextlib.suppress(LookupError, TypeError):  # A local class, or the child's own.
            issubclass(_class(candidate), _class(base))


def _name(cls: type) -> Name:
    return str(getattr(cls, "__module__", "")), cls.__qualname__


def _class(name: Name) -> Any:
    """Not through getattr, with which some modules import more."""
    module, path = name
    return _UNLISTED.get(name) or functools.reduce(
        lambda owner, part: vars(owner)[part], path.split("."), sys.modules[module]
    )
