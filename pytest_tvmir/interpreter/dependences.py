"""Find the accesses by which one iteration of a loop depends on another.

Each element remembers the lane that last read it and the lane that last wrote it. A lane's id has a
field of bits for each open loop, so the bits in which two ids differ name the loops to blame.

A loop that runs side by side must then run in order. If it does so already, it is a parallel one,
and the dependence is a race unless the iterations only repeat one another's work.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_tvmir.core.findings import Kind
from pytest_tvmir.interpreter.lanes import InLane, Lanes, Loop, Role
from pytest_tvmir.interpreter.reading import Tir

if TYPE_CHECKING:
    from pytest_tvmir.interpreter.memory import Memory

Element = Callable[[InLane], str]
"""Names the element that a lane accesses."""


class Accesses:
    """The latest accesses of one kind, for each unit of a memory."""

    def __init__(self, size: int) -> None:
        self.times = np.zeros(size, "int64")
        self.ids = np.zeros(size, "int64")
        self.varied = np.zeros(size, "int64")
        """The bits in which the ids of earlier accesses differ from the latest."""
        self.latest = 0

    def subdivide(self, parts: int) -> None:
        self.times, self.ids = np.repeat(self.times, parts), np.repeat(self.ids, parts)
        self.varied = np.repeat(self.varied, parts)

    def differences(self, lanes: Lanes, memory: Memory, units: Any) -> tuple[Any, Any]:
        """Give the bits in which the latest access differs from each lane, and `varied`."""
        if self.latest < lanes.loops[0].opened:
            return np.int64(0), np.int64(0)
        bits = _open_bits(lanes, memory, self.times[units])
        return (self.ids[units] ^ lanes.ids) & bits, self.varied[units] & bits

    def add(self, lanes: Lanes, units: Any, varied: Any) -> Any:
        """Note an access. Give the bits in which lanes that share an element now differ."""
        if lanes.mask is None:
            chosen, ids, varied = np.broadcast_arrays(units, lanes.ids, varied)
        else:
            mask, *arrays = np.broadcast_arrays(lanes.mask, units, lanes.ids, varied)
            chosen, ids, varied = (array[mask] for array in arrays)
        self.times[chosen] = self.latest = lanes.run.clock
        self.ids[chosen], self.varied[chosen] = ids, varied
        shared = self.ids[chosen] ^ ids
        if not np.count_nonzero(shared):
            return np.int64(0)
        np.bitwise_or.at(self.varied, chosen.ravel(), (shared | varied).ravel())
        return self.ids[units] ^ lanes.ids


def check_load(lanes: Lanes, memory: Memory, units: Any, element: Element) -> None:
    reads, writes = memory.accesses
    last_writer, other_writers = writes.differences(lanes, memory, units)
    if np.count_nonzero(last_writer | other_writers):
        _require_order(lanes, last_writer | other_writers)
        # Threads that have all written an element may all read it.
        foreign = last_writer & ~(other_writers & lanes.bits_of(Role.THREAD))
        for loop in _concurrent_loops(lanes):
            if not (lanes.run.ends_only and _is_private(memory, loop)):
                what = "reads {}, which another writes"
                _report_race(lanes, loop, (foreign & loop.bits) != 0, what, element)
    reads.add(lanes, units, operator.or_(*reads.differences(lanes, memory, units)))
    _pass_barrier(lanes, memory)


def check_store(
    lanes: Lanes, memory: Memory, units: Any, changes: Callable[[], Any], element: Element
) -> None:
    """`changes` marks the lanes whose value is not the old one, and those whose value is lost."""
    reads, writes = memory.accesses
    readers = operator.or_(*reads.differences(lanes, memory, units))
    writers = operator.or_(*writes.differences(lanes, memory, units))
    at_once = writes.add(lanes, units, writers)
    if np.count_nonzero(readers | writers | at_once):
        _require_order(lanes, readers | writers | at_once)
        for loop in _concurrent_loops(lanes):
            # A vector's lanes all read before any writes, and the last one's write stays.
            if loop.role is Role.VECTORIZED or _is_private(memory, loop):
                continue
            was_read, was_written = (readers & loop.bits) != 0, (writers & loop.bits) != 0
            is_new, is_lost = changes()
            is_contested = (was_written & is_new) | (((at_once & loop.bits) != 0) & is_lost)
            what = "writes {}, which another reads"
            _report_race(lanes, loop, was_read & ~was_written, what, element)
            what = "writes {}, to which another writes a different value"
            _report_race(lanes, loop, is_contested, what, element)
    _pass_barrier(lanes, memory)


def _open_bits(lanes: Lanes, memory: Memory, times: Any) -> Any:
    """Give the bits of the loops that were open already at these times."""
    openings = [loop.opened for loop in lanes.loops]
    fields = np.array([0, *itertools.accumulate(loop.bits for loop in lanes.loops)])
    bits = fields[np.searchsorted(openings, times, side="right")]
    if not lanes.threads:
        return bits
    # TVM puts a barrier between any two statements that share an element of shared memory.
    barrier = lanes.run.clock if memory.is_shared else lanes.run.barrier
    return np.where(times < barrier, bits & ~lanes.bits_of(Role.THREAD), bits)


def _pass_barrier(lanes: Lanes, memory: Memory) -> None:
    """A barrier that TVM adds for shared memory orders the accesses of global memory too."""
    if memory.is_shared:
        lanes.run.barrier = lanes.run.clock


def _require_order(lanes: Lanes, differences: Any) -> None:
    """Start again if iterations that go side by side meet. The outermost loop carries that."""
    loops = lanes.wide_loops()
    bits = differences & sum(loop.bits for loop in loops)
    bits = np.where(lanes.active(np.True_), bits, 0)
    lowest = int(np.bitwise_or.reduce(bits & -bits, axis=None))
    if lowest:
        lanes.run_in_order([loop for loop in loops if loop.bits & lowest])


def _concurrent_loops(lanes: Lanes) -> list[Loop]:
    ordered = (Role.SERIAL, Role.THREAD) if lanes.takes_turns else (Role.SERIAL,)
    return [loop for loop in lanes.loops if loop.role not in ordered]


def _is_private(memory: Memory, loop: Loop) -> bool:
    """A build gives each iteration its own copy of a block's buffer that only the loop uses."""
    if memory.owner is None or loop.role in (Role.BLOCK, Role.THREAD):
        return False
    return not _is_used_outside(*memory.owner, loop.key)


@functools.lru_cache(maxsize=64)
def _is_used_outside(block: Tir, buffer: Tir, loop: Tir) -> bool:
    nodes = block.walk(lambda node: node is not loop)
    return any(buffer in node.children for node in nodes if node is not block)


def _report_race(lanes: Lanes, loop: Loop, where: Any, what: str, element: Element) -> None:
    def describe(in_lane: InLane) -> str:
        return f"has iterations of {loop.name} that race: one {what.format(element(in_lane))}"

    lanes.fault(Kind.RACE, where, describe)
