"""Fill new host memory with junk, so that an output left unwritten does not pass as zeros.

Memory that is new to the process holds zeros, which is often the right answer by chance.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence
from typing import Any

from pytest_tvmir.ir.programs.base import Run
from pytest_tvmir.isolation.forking import libc

_M_PERTURB = -6
_JUNK = 0x7F  # Huge or NaN in every dtype. glibc fills with the complement of what it is given.
_CAN_POISON = platform.libc_ver()[0] == "glibc" and "MALLOC_PERTURB_" not in os.environ


def on_poisoned_memory(run: Run) -> Run:
    def poisoned(arguments: Sequence[Any]) -> list[Any]:
        libc().mallopt(_M_PERTURB, _JUNK ^ 0xFF)
        try:
            return run(arguments)
        finally:
            libc().mallopt(_M_PERTURB, 0)

    return poisoned if _CAN_POISON else run
