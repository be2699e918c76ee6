"""Fill new memory with junk, so that an output left unwritten does not pass as zeros.

Memory that is new to the process holds zeros, which is often the right answer by chance.

All VMs of a device share a pool, which hands out the blocks that were freed last. On the host we
empty that pool, and glibc fills what it allocates. On a device or a server we fill the pool itself:
a VM takes one of its blocks for each tensor that `set_input` has to copy.
"""

from __future__ import annotations

import functools
import os
import platform
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tvm
from tvm import relax

from pytest_tvmir.ir import arrays
from pytest_tvmir.process.fork import libc

_M_PERTURB = -6
JUNK = 0x7F  # Huge or NaN in every dtype. glibc fills with the complement of what it is given.
_CAN_FILL = platform.libc_ver()[0] == "glibc" and "MALLOC_PERTURB_" not in os.environ

# The pool rounds sizes up to a page, so these cover small outputs before their sizes are known.
_SMALL_BLOCKS = [1] * 16
# An intermediate value of the same size may take a block before an output does.
_BLOCKS_PER_TENSOR = 2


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


def empty_the_pools() -> None:
    """Free the blocks that earlier runs have left, which may hold the right answer."""
    tvm.get_global_func("vm.builtin.memory_manager.clear")()


def soil_on(device: Any, sizes: Sequence[int]) -> None:
    """Do as `soil` does, on a device of this machine."""
    on_the_host = functools.partial(arrays.to_runtime, device=tvm.cpu())
    soil(sizes, functools.partial(relax.VirtualMachine, device=device), on_the_host)


def soil(
    sizes: Sequence[int], machine_for: Callable[[Any], Any], put: Callable[[Any], Any]
) -> None:
    """Fill blocks of these sizes in bytes.

    `machine_for` loads an executable on the device, and `put` makes an argument of an array.
    """
    counts = Counter([*_SMALL_BLOCKS, *filter(None, sizes)] * _BLOCKS_PER_TENSOR)
    builder = relax.ExecBuilder()
    with builder.function("hold", num_inputs=counts.total()):
        builder.emit_ret(builder.r(0))
    junk = {size: put(np.full(size, JUNK, "uint8")) for size in counts}
    set_input = machine_for(builder.get()).module["set_input"]
    set_input("hold", *(junk[size] for size in counts.elements()))
    set_input("hold", *[0] * counts.total())  # This frees the blocks.
