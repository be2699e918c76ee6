"""The ways in which emulation ends without a result, and the runtime's findings as exceptions."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

_LONGEST_QUOTE = 400  # A generated line can be so long that it would bury the message.


class CannotEmulate(Exception):
    """A limit of the emulator, which says nothing about TVM."""


class OutOfTime(CannotEmulate):
    """The time limit has run out, or is sure to."""


class FaultKind(enum.Enum):
    OUT_OF_BOUNDS = "access out of bounds"
    MISALIGNED = "misaligned access"
    RACE = "race"
    LOCKSTEP_RACE = "race that a warp in lockstep would hide"
    BARRIER_DIVERGENCE = "barrier divergence"
    WARP_DIVERGENCE = "divergence at a warp's shuffle, vote or sync"
    LAUNCH_LIMIT = "launch past CUDA's limits"


@dataclass(frozen=True)
class Thread:
    """A thread, and the line of CUDA source that it had come to."""

    block: tuple[int, int, int]
    index: tuple[int, int, int]
    line: int

    def __str__(self) -> str:
        return f"thread {self.index} of block {self.block}"


@dataclass(eq=False)
class KernelFault(Exception):
    """A kernel did what CUDA does not allow, whatever values came of it."""

    kind: FaultKind
    kernel: str
    buffer: str | None
    threads: tuple[Thread, ...]
    """Empty for a launch that is refused. A race has two: the later access comes first."""
    line: int
    """Counted from 1: that of the first thread, or else of the kernel's signature."""
    detail: str
    source: str = field(repr=False)

    def __str__(self) -> str:
        buffer = f", buffer {self.buffer}" if self.buffer else ""
        places = [f"{thread} at {quote(self.source, thread.line)}" for thread in self.threads]
        heading = f"{self.kind.value} in kernel {self.kernel}{buffer}: {self.detail}"
        return "\n  ".join([heading, *(places or [quote(self.source, self.line)])])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


def line_of(source: str, line: int) -> str:
    return source.split("\n")[line - 1].strip()


def quote(source: str, line: int) -> str:
    text = line_of(source, line)
    ellipsis = " ..." if len(text) > _LONGEST_QUOTE else ""
    return f"line {line}: {text[:_LONGEST_QUOTE]}{ellipsis}"


# The order of the kinds, and the two structures below, must match runtime/finding.h.
_KINDS: tuple[FaultKind | type[CannotEmulate], ...] = (CannotEmulate, *FaultKind, OutOfTime)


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
    """Take the runtime's finding, if it has one, and return it as an exception."""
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
