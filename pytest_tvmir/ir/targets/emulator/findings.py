"""Fetch the runtime's finding as an exception. The layouts are those of runtime/finding.h."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence

from pytest_tvmir.ir.targets.emulator.errors import (
    CannotEmulate,
    FaultKind,
    KernelFault,
    Thread,
    line_of,
    quote,
)

_KINDS = (None, *FaultKind)  # In the order of the C++ enum.
_ACCESSED_NAME = re.compile(r"(\w+)\)?\[|\*\)\((\w+) \+")


class _Place(ctypes.Structure):
    _fields_ = (("block", ctypes.c_uint * 3), ("thread", ctypes.c_uint * 3), ("line", ctypes.c_int))


class _Finding(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("source", ctypes.c_int),
        ("kernel", ctypes.c_char_p),
        ("buffer", ctypes.c_char_p),
        ("is_write", ctypes.c_bool),
        ("line", ctypes.c_int),
        ("place_count", ctypes.c_int),
        ("places", _Place * 2),
        ("detail", ctypes.c_char * 256),
    )


def take(runtime: ctypes.CDLL, sources: Sequence[str]) -> CannotEmulate | KernelFault | None:
    found = _Finding()
    runtime.emulator_take_finding.restype = ctypes.c_bool
    if not runtime.emulator_take_finding(ctypes.byref(found)):
        return None
    kind, source = _KINDS[found.kind], sources[found.source]
    kernel, detail = found.kernel.decode(), found.detail.decode()
    places = found.places[: found.place_count]
    threads = tuple(Thread(tuple(each.block), tuple(each.thread), each.line) for each in places)
    if kind is None:
        where = f", {quote(source, found.line)}" if threads else ""
        return CannotEmulate(f"{detail}; in kernel {kernel}{where}")
    buffer = found.buffer.decode() if found.buffer else None
    if buffer is None and kind is FaultKind.OUT_OF_BOUNDS:
        buffer = _buffers_named(line_of(source, found.line), found.is_write)
    return KernelFault(kind, kernel, buffer, threads, found.line, detail, source)


def _buffers_named(statement: str, is_write: bool) -> str | None:
    """For a wild access, whose address tells nothing: those that the statement could mean."""
    target, assigns, _ = statement.partition(" = ")
    names = ["".join(groups) for groups in _ACCESSED_NAME.findall(statement)]
    if assigns and _ACCESSED_NAME.search(target) and not target.startswith(("for ", "if ")):
        names = names[:1] if is_write else names[1:]
    return " or ".join(dict.fromkeys(names)) or None
