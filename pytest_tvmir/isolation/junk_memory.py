"""Fill new host memory with junk, so that an output left unwritten does not pass as zeros.

Memory that is new to the process holds zeros, which is often the right answer by chance.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_tvmir.isolation.forking import libc

_M_PERTURB = -6
JUNK = 0x7F  # Huge or NaN in every dtype. glibc fills with the complement of what it is given.
_CAN_FILL = platform.libc_ver()[0] == "glibc" and "MALLOC_PERTURB_" not in os.environ


@contextmanager
def junk_in_new_memory(junk: int = JUNK) -> Iterator[None]:
    if not _CAN_FILL:
        yield
        return
    libc().mallopt(_M_PERTURB, junk ^ 0xFF)
    try:
        yield
    finally:
        libc().mallopt(_M_PERTURB, 0)
