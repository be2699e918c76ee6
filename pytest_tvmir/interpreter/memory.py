"""Allocations, and the buffers that view them. Each access is checked, also for a race.

Each element remembers the lane that last read it and the lane that last wrote it. A lane's id has a
field of bits for each open loop, so the bits in which two ids differ name the loops to blame.

A loop that runs side by side must then run in order. If it does so already, it is a parallel one,
and the dependence is a race unless the iterations only repeat one another's work.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, TooLarge
from pytest_tvmir.interpreter.lanes import InLane, Lanes, Loop, Role
from pytest_tvmir.interpreter.reading import Tir

Element = Callable[[InLane], str]
"""It names the element that a lane accesses."""

_LARGEST_ALLOCATION = 2**28  # This counts bytes. A higher limit runs more, and needs more memory.
_MOST_WATCHED = 2**23  # This counts the units of one allocation. Checking one takes 48 bytes.
_BYTES_FOR_AN_ITERATION = 256  # New memory costs little until it is touched.
_ROW_ALIGNMENT = 8  # With so many bytes, a view of any dtype finds each row at a whole element.


class Memory:
    """One allocation. It has a row for each lane that has its own copy."""

    def __init__(self, lanes: Lanes, size: int, unit: int, scope: str = "global") -> None:
        self.size = size
        self.scope = scope
        self.unit = unit
        """The bytes of the narrowest dtype in use. What is written is noted for each of these."""
        self.owner: tuple[Tir, Tir] | None = None
        """The block that allocates it, and the buffer."""
        self.renew(lanes)

    def renew(self, lanes: Lanes) -> None:
        """Start with nothing written, and with a copy for each of these lanes."""
        shape = [*reversed(lanes.shape)]
        wide = (loop for loop in lanes.loops if loop.width > 1)
        for axis, loop in enumerate(wide, 2):
            if self.is_shared and loop.role is Role.THREAD:
                shape[axis] = 1
        self.row_size = max(-(-self.size // _ROW_ALIGNMENT), 1) * _ROW_ALIGNMENT
        total = math.prod(shape) * self.row_size
        limit = _MOST_WATCHED * self.unit if math.prod(shape) > 1 else _LARGEST_ALLOCATION
        if total > limit:
            if loops := lanes.wide_loops():
                lanes.run_in_order(loops[:1])
            if lanes.run.count > 1:
                raise InputsDiverge
            raise TooLarge("it needs too much memory to be interpreted")
        lanes.run.spend(total // _BYTES_FOR_AN_ITERATION)
        self.rows = np.arange(math.prod(shape)).reshape(shape[::-1])
        self.data = np.zeros(total, "uint8")
        self.written = np.zeros(total // self.unit, bool)
        self.is_all_written = False
        self._accesses: tuple[_Accesses, _Accesses] | None = None

    @property
    def is_shared(self) -> bool:
        """Say whether the threads of a GPU block have one copy between them."""
        return self.scope.startswith("shared")

    @property
    def accesses(self) -> tuple[_Accesses, _Accesses]:
        """Return the latest reads and writes."""
        if self._accesses is None:
            if self.written.size > _MOST_WATCHED:
                raise TooLarge("it needs too much memory to be interpreted")
            self._accesses = _Accesses(self.written.size), _Accesses(self.written.size)
        return self._accesses

    def units_of(self, places: Any, itemsize: int) -> list[Any]:
        """Return the units of some elements: the first of each, then the second, and so on."""
        if itemsize == self.unit:
            return [places]
        if itemsize < self.unit:
            parts = self.unit // itemsize
            self.unit = itemsize
            self.written = np.repeat(self.written, parts)
            for accesses in self._accesses or ():
                accesses.subdivide(parts)
        parts = itemsize // self.unit
        return [places * parts + part for part in range(parts)]

    def bytes_by_row(self, start: int, length: int) -> Any:
        return self.data.reshape(-1, self.row_size)[:, start : start + length]

    def written_by_row(self, start: int, length: int, itemsize: int) -> Any:
        self.units_of(0, itemsize)  # This divides the units if they are wider than an element.
        rows = self.written.reshape(-1, self.row_size // self.unit)
        return rows[:, start // self.unit : (start + length) // self.unit]


@dataclass(frozen=True)
class Pointer:
    memory: Memory
    offset: Any = 0
    """In bytes."""


@dataclass(frozen=True)
class View:
    """A buffer over some memory. The strides and the offset count the buffer's elements."""

    buffer: Tir
    data: Pointer
    shape: Sequence[Any]
    strides: Sequence[Any]
    offset: Any
    has_true_shape: bool
    """Lowering declares views whose shapes are nominal. Only their memory bounds those."""

    def pointer_to(self, indices: Sequence[Any]) -> Pointer:
        size = self.buffer.dtype.itemsize * self.buffer.lanes
        return Pointer(self.data.memory, self.data.offset + self.position(indices) * size)

    def position(self, indices: Sequence[Any]) -> Any:
        position = self.offset
        for index, stride in zip(indices, self.strides, strict=True):
            position = position + index.astype("int64") * stride
        return position

    def load(self, lanes: Lanes, site: Tir, indices: Sequence[Any]) -> Any:
        memory, dtype = self.data.memory, self.buffer.dtype
        places = self._places(lanes, indices)
        values = memory.data.view(dtype)[places]
        for units in memory.units_of(places, dtype.itemsize):
            if memory in lanes.watched:
                _check_load(lanes, memory, units, lambda in_lane: self._element(indices, in_lane))
            if not memory.is_all_written:
                values = self._with_junk(lanes, site, indices, values, ~memory.written[units])
        return values

    def store(self, lanes: Lanes, indices: Sequence[Any], values: Any) -> None:
        memory, dtype = self.data.memory, self.buffer.dtype
        places = self._places(lanes, indices)
        elements = memory.data.view(dtype)
        is_watched = memory in lanes.watched
        old = elements[places] if is_watched else None
        chosen, new = _lanes_in_use(lanes, places, values)
        elements[chosen] = new
        for units in memory.units_of(chosen, dtype.itemsize):
            memory.written[units] = True
        if not is_watched:
            return

        def changes() -> tuple[Any, Any]:
            return _differs(old, values), _differs(elements[places], values)

        for units in memory.units_of(places, dtype.itemsize):
            _check_store(
                lanes, memory, units, changes, lambda in_lane: self._element(indices, in_lane)
            )

    def _places(self, lanes: Lanes, indices: Sequence[Any]) -> Any:
        """Find the scalars in the memory's data. A lane that is out of bounds gets the first."""
        memory = self.data.memory
        width, itemsize = self.buffer.lanes, self.buffer.dtype.itemsize
        if len(indices) != len(self.shape):
            raise CannotInterpret(f"an access of {self.buffer.name} has the wrong rank")
        position = self.position(indices)
        if width > 1:
            position = np.atleast_1d(position)
            position = position[..., None] * width + np.arange(width)
            position = position.reshape(*position.shape[:-2], -1)
        position = position + self.data.offset // itemsize
        is_outside = _is_outside(position, memory.size // itemsize)
        if self.has_true_shape:
            for index, size in zip(indices, self.shape, strict=True):
                beyond = _is_outside(index, size)
                if np.count_nonzero(beyond):
                    is_outside = is_outside | _for_each_element(beyond, width)
        if np.count_nonzero(is_outside):
            self._report_outside(lanes, [_for_each_element(i, width) for i in indices], is_outside)
            position = np.where(is_outside, 0, position)
        return position + memory.rows * (memory.row_size // itemsize)

    def _report_outside(self, lanes: Lanes, indices: Sequence[Any], is_outside: Any) -> None:
        def describe(in_lane: InLane) -> str:
            element = self._element(indices, in_lane)
            shape = [in_lane(size) for size in self.shape]
            return f"goes outside the buffer {self.buffer.name} of shape {shape}, at {element}"

        lanes.fault(Kind.OUT_OF_BOUNDS, is_outside, describe)

    def _with_junk(
        self, lanes: Lanes, site: Tir, indices: Sequence[Any], values: Any, is_unwritten: Any
    ) -> Any:
        def describe(in_lane: InLane) -> str:
            return f"uses {self._element(indices, in_lane)}, which nothing has written"

        return lanes.open_result(Kind.UNWRITTEN, site, is_unwritten, values, describe)

    def _element(self, indices: Sequence[Any], in_lane: InLane) -> str:
        if self.buffer.lanes > 1:
            indices = [index[..., :1] if index.ndim else index for index in indices]
        return f"{self.buffer.name}{[in_lane(index) for index in indices]}"


def _lanes_in_use(lanes: Lanes, *values: Any) -> list[Any]:
    """Broadcast some values to one shape, and keep the active lanes."""
    if lanes.mask is None:
        return list(np.broadcast_arrays(*values))
    mask, *arrays = np.broadcast_arrays(lanes.mask, *values)
    return [array[mask] for array in arrays]


def packed_strides(shape: Sequence[Any]) -> list[Any]:
    strides = []
    stride = np.int64(1)
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size
    return strides[::-1]


def _is_outside(index: Any, size: Any) -> Any:
    return (index < 0) | (index >= size)


def _for_each_element(value: Any, width: int) -> Any:
    """Repeat an index into a buffer of vectors, once for each scalar of a vector."""
    is_vector = np.ndim(value) > 0 and np.shape(value)[-1] > 1
    return np.repeat(value, width, axis=-1) if width > 1 and is_vector else value


def _differs(first: Any, second: Any) -> Any:
    """Compare two values, and take all NaNs for equal."""
    return (first != second) & ((first == first) | (second == second))


class _Accesses:
    """The latest accesses of one kind, for each unit of a memory."""

    def __init__(self, size: int) -> None:
        self.times = np.zeros(size, "int64")
        self.ids = np.zeros(size, "int64")
        self.varied = np.zeros(size, "int64")
        """The bits in which the ids of earlier accesses differ from the latest."""
        self.latest = 0

    def subdivide(self, parts: int) -> None:
        self.times = np.repeat(self.times, parts)
        self.ids = np.repeat(self.ids, parts)
        self.varied = np.repeat(self.varied, parts)

    def differences(self, lanes: Lanes, memory: Memory, units: Any) -> tuple[Any, Any]:
        """Return the bits in which the latest access differs from each lane, and `varied`."""
        if self.latest < lanes.loops[0].opened:
            return np.int64(0), np.int64(0)
        bits = _open_bits(lanes, memory, self.times[units])
        return (self.ids[units] ^ lanes.ids) & bits, self.varied[units] & bits

    def add(self, lanes: Lanes, units: Any, varied: Any) -> Any:
        """Note an access. Return the bits in which lanes that share an element now differ."""
        chosen, ids, varied = _lanes_in_use(lanes, units, lanes.ids, varied)
        self.times[chosen] = self.latest = lanes.run.clock
        self.ids[chosen] = ids
        self.varied[chosen] = varied
        shared = self.ids[chosen] ^ ids
        if not np.count_nonzero(shared):
            return np.int64(0)
        np.bitwise_or.at(self.varied, chosen.ravel(), (shared | varied).ravel())
        return self.ids[units] ^ lanes.ids


def _check_load(lanes: Lanes, memory: Memory, units: Any, element: Element) -> None:
    """Note a load, and report a race if another lane has written the element."""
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


def _check_store(
    lanes: Lanes, memory: Memory, units: Any, changes: Callable[[], Any], element: Element
) -> None:
    """Note a store, and report a race if another lane has read or written the element.

    `changes` marks the lanes whose value is not the old one, and those whose value is lost.
    """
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
            was_read = (readers & loop.bits) != 0
            was_written = (writers & loop.bits) != 0
            is_new, is_lost = changes()
            is_contested = (was_written & is_new) | (((at_once & loop.bits) != 0) & is_lost)
            what = "writes {}, which another reads"
            _report_race(lanes, loop, was_read & ~was_written, what, element)
            what = "writes {}, to which another writes a different value"
            _report_race(lanes, loop, is_contested, what, element)
    _pass_barrier(lanes, memory)


def _open_bits(lanes: Lanes, memory: Memory, times: Any) -> Any:
    """Return the bits of the loops that were open already at these times."""
    openings = [loop.opened for loop in lanes.loops]
    fields = np.array([0, *itertools.accumulate(loop.bits for loop in lanes.loops)])
    bits = fields[np.searchsorted(openings, times, side="right")]
    if not lanes.threads:
        return bits
    # TVM puts a barrier between any two statements that share an element of shared memory.
    barrier = lanes.run.clock if memory.is_shared else lanes.run.barrier
    return np.where(times < barrier, bits & ~lanes.bits_of(Role.THREAD), bits)


def _pass_barrier(lanes: Lanes, memory: Memory) -> None:
    # A barrier that TVM adds for shared memory orders the accesses of global memory too.
    if memory.is_shared:
        lanes.run.barrier = lanes.run.clock


def _require_order(lanes: Lanes, differences: Any) -> None:
    """Start again if iterations that go side by side depend on one another."""
    loops = lanes.wide_loops()
    bits = differences & sum(loop.bits for loop in loops)
    bits = np.where(lanes.active(np.True_), bits, 0)
    # The lowest bit of a difference belongs to the outermost loop, which carries the dependence.
    lowest = int(np.bitwise_or.reduce(bits & -bits, axis=None))
    if lowest:
        lanes.run_in_order([loop for loop in loops if loop.bits & lowest])


def _concurrent_loops(lanes: Lanes) -> list[Loop]:
    ordered = (Role.SERIAL, Role.THREAD) if lanes.takes_turns else (Role.SERIAL,)
    return [loop for loop in lanes.loops if loop.role not in ordered]


def _is_private(memory: Memory, loop: Loop) -> bool:
    """Say whether a build gives each iteration of a loop its own copy of the memory."""
    if memory.owner is None or loop.role in (Role.BLOCK, Role.THREAD):
        return False
    # It does so for a block's buffer that only the loop uses.
    return not _is_used_outside(*memory.owner, loop.key)


@functools.lru_cache(maxsize=64)
def _is_used_outside(block: Tir, buffer: Tir, loop: Tir) -> bool:
    nodes = block.walk(lambda node: node is not loop)
    return any(buffer in node.children for node in nodes if node is not block)


def _report_race(lanes: Lanes, loop: Loop, where: Any, what: str, element: Element) -> None:
    def describe(in_lane: InLane) -> str:
        return f"has iterations of {loop.name} that race: one {what.format(element(in_lane))}"

    lanes.fault(Kind.RACE, where, describe)
