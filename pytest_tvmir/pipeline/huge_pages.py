"""Move this process's heap and TVM's code into huge pages, which makes forks cheaper.

A fork copies an entry for each page of the heap, and the parent then faults on each that it
writes to. The child faults on all the code that it runs. One huge page stands for hundreds.
The move needs Linux 6.1; elsewhere it does nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_tvmir.pipeline.forking import libc

_MADV_COLLAPSE = 25
_SIZE = Path("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")
# A few checks would not repay the move. It is repeated, as forks split some pages again.
_FIRST_CHECK, _CHECKS_BETWEEN = 10, 100
_MOST_SECONDS = 1.0  # The kernel may have to compact memory to find room.
_LEAST_RESIDENT = 0.9  # A huge page takes up its whole size, so sparse blocks stay as they are.

_checks = itertools.count(1)


def count_forking_check() -> None:
    if next(_checks) % _CHECKS_BETWEEN == _FIRST_CHECK:
        collapse()


def collapse() -> None:
    deadline = time.monotonic() + _MOST_SECONDS
    with contextlib.suppress(OSError):
        size = int(_SIZE.read_text())
        for address in _blocks(size):
            if time.monotonic() > deadline:
                return
            if _resident_share(address, size) >= _LEAST_RESIDENT:
                libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), _MADV_COLLAPSE)


def _blocks(size: int) -> Iterator[int]:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, _, *name = line.split(maxsplit=5)
        is_heap = permissions == b"rw-p" and name in ([], [b"[heap]"])
        is_tvms_code = permissions == b"r-xp" and b"/libtvm" in line
        if is_heap or is_tvms_code:
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            yield from range(start + -start % size, end - size + 1, size)


def _resident_share(address: int, size: int) -> float:
    pages = ctypes.create_string_buffer(size // mmap.PAGESIZE)
    libc().mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), pages)
    return 1 - pages.raw.count(0) / len(pages)
