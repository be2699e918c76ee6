"""Fetch the runtime's finding as an exception. The layouts are those of runtime/finding.h."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from pytest_tvmir.ir.targets.emulator.errors import (
    CannotEmulate,
    FaultKind,
    KernelFault,
    OutOfTime,
    Thread,
    quote,
)

_KINDS: tuple[FaultKind | type[CannotEmulate], ...] = (
    CannotEmulate,
    *FaultKind,
    OutOfTime,
)  # In the order of the C++ enum.


class _Place(ctypes.Structure):
    _fields_ = (("block", ctypes.c_uint * 3), ("thread", ctypes.c_uint * 3), ("line", ctypes.c_int))


class _Finding(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("source", ctypes.c_int),
        ("kernel", ctypes.c_char_p),
        ("buffer", ctypes.c_char_p),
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
    if not isinstance(kind, FaultKind):
        where = f", {quote(source, found.line)}" if threads else ""
        return kind(f"{detail}; in kernel {kernel}{where}")
    buffer = found.buffer.decode() if found.buffer else None
    return KernelFault(kind, kernel, buffer, threads, found.line, detail, source)
