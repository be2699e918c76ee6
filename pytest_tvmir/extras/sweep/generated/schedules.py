"""Pipelines of two or three stages, and short random schedules for them."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import te

from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import s_tir, tir


class ScheduleStep(NamedTuple):
    primitive: str
    seed: str
    """It chooses the block, the loops and the numbers among those that the schedule has by then."""


def pipeline(label: str) -> Any:
    """Make a PrimFunc of two or three stages, each of which reads the one before."""
    draws = random.Random(f"pipeline {label}")
    first = value = te.placeholder([draws.choice((4, 5, 6, 8)) for _ in range(2)], "int32", "a")
    for name in "bcd"[: draws.choice((2, 2, 3))]:
        value = draws.choice(_STAGES)(value, name)
    return tvm.IRModule({"main": te.create_prim_func([first, value])})


def steps_ending_in(primitive: str, label: str) -> list[ScheduleStep]:
    """Choose up to four steps, and then one of the given primitive."""
    draws = random.Random(f"steps {label}")
    # Most primitives show their faults only on loops that are split, or blocks that are moved.
    usual = ["split", "split", "compute_at", "compute_at", "reverse_compute_at", "fuse", "reorder"]
    names = [draws.choice([*usual * 2, *PRIMITIVES]) for _ in range(draws.randrange(5))]
    return [ScheduleStep(name, f"{label} {n}") for n, name in enumerate([*names, primitive])]


def scheduled(module: Any, steps: Sequence[ScheduleStep]) -> tuple[Any, bool]:
    """Apply the steps that TVM accepts. Say whether the last one has changed anything."""
    schedule = s_tir.Schedule(module)
    has_changed = False
    for step in steps:
        before = schedule.mod.clone()
        # A primitive that is refused may have changed the schedule already.
        with Attempt() as trial:
            _apply(step, schedule.copy())
        if not trial.error:
            _apply(step, schedule)
        has_changed = not releases.structural_equal(before, schedule.mod)
    return schedule, has_changed


def _apply(step: ScheduleStep, schedule: Any) -> None:
    PRIMITIVES[step.primitive](_Choices(schedule, random.Random(step.seed)), schedule)


class _Choices:
    def __init__(self, schedule: Any, draws: random.Random) -> None:
        self._schedule = schedule
        self.pick = draws.choice
        self.block = self.pick(schedule.get_child_blocks(schedule.get_sblock("root")))

    def loop(self, block: Any = None) -> Any:
        return self.pick(self._schedule.get_loops(block or self.block))

    def two_loops(self) -> Any:
        loops = self._schedule.get_loops(self.block)
        first = self.pick(range(len(loops) - 1))
        return loops[first : first + 2]

    def loop_of(self, find_blocks: Callable[[Any], Any]) -> Any:
        return self.loop(self.pick(find_blocks(self.block)))

    def inner_buffer(self) -> tuple[str, int]:
        """Name the block's output. It must be no argument, whose layout callers rely on."""
        self.pick(self._schedule.get_consumers(self.block))  # This raises if there are none.
        return "write", 0

    def index_map(self) -> Callable[[Any, Any], Any]:
        maps: list[Callable[[Any, Any], Any]] = [
            lambda i, j: (j, i),
            lambda i, j: (i, j // 2, j % 2),
            lambda i, j: (i // 3, j, i % 3),
        ]
        return self.pick(maps)

    def iterators(self) -> int:
        return len(self._schedule.get(self.block).iter_vars)


# Each function takes the choices `c` and the schedule `s`.
PRIMITIVES: dict[str, Callable[[_Choices, Any], Any]] = {
    "split": lambda c, s: s.split(c.loop(), c.pick([[None, 2], [None, 3], [3, None], [None, 4]])),
    "fuse": lambda c, s: s.fuse(*c.two_loops()),
    "reorder": lambda c, s: s.reorder(*reversed(c.two_loops())),
    "merge": lambda c, s: s.merge(c.pick(s.get_loops(c.block)[:1]), c.loop_of(s.get_consumers)),
    "loop_partition": lambda c, s: s.loop_partition(c.loop(), [c.pick([1, 2, 3])]),
    "add_unit_loop": lambda c, s: s.add_unit_loop(c.pick([c.block, c.loop()])),
    "parallel": lambda c, s: s.parallel(c.loop()),
    "vectorize": lambda c, s: s.vectorize(c.loop()),
    "unroll": lambda c, s: s.unroll(c.loop()),
    "compute_at": lambda c, s: s.compute_at(
        c.block, c.loop_of(s.get_consumers), c.pick([True, False])
    ),
    "reverse_compute_at": lambda c, s: s.reverse_compute_at(c.block, c.loop_of(s.get_producers)),
    "compute_inline": lambda c, s: s.compute_inline(c.block),
    "reverse_compute_inline": lambda c, s: s.reverse_compute_inline(c.block),
    "cache_read": lambda c, s: s.cache_read(c.block, 0, c.pick(["global", "local"])),
    "cache_write": lambda c, s: s.cache_write(c.block, 0, c.pick(["global", "local"])),
    "cache_index": lambda c, s: s.cache_index(c.block, "global", c.pick([0, 1])),
    "reindex": lambda c, s: s.reindex(c.block, (c.pick(["read", "write"]), 0)),
    "reindex_cache_read": lambda c, s: s.reindex_cache_read(c.block, 0, "global", c.index_map()),
    "reindex_cache_write": lambda c, s: s.reindex_cache_write(c.block, 0, "global", c.index_map()),
    "rfactor": lambda c, s: s.rfactor(c.pick(s.get_loops(c.block)[-2:]), c.pick([0, 1])),
    "decompose_reduction": lambda c, s: s.decompose_reduction(c.block, c.loop()),
    "decompose_padding": lambda c, s: s.decompose_padding(c.block, c.loop()),
    "blockize": lambda c, s: s.blockize(c.loop()),
    "storage_align": lambda c, s: s.storage_align(
        c.block, c.inner_buffer()[1], 0, 8, c.pick([0, 1])
    ),
    "transform_layout": lambda c, s: s.transform_layout(
        c.block, c.inner_buffer(), c.index_map(), pad_value=c.pick([None, 0])
    ),
    "transform_block_layout": lambda c, s: s.transform_block_layout(c.block, c.index_map()),
    "pad_einsum": lambda c, s: s.pad_einsum(c.block, [c.pick([1, 4])] * c.iterators()),
    "rolling_buffer": lambda c, s: s.rolling_buffer(c.block, 0),
}


def _stage(shape: Sequence[Any], element: Callable[[Any, Any], Any], name: str) -> Any:
    return te.compute([max(int(size), 1) for size in shape], element, name)


def _elementwise(x: Any, name: str) -> Any:
    return _stage(x.shape, lambda i, j: x[i, j] * 2 + j, name)


def _transposed(x: Any, name: str) -> Any:
    return _stage(list(x.shape)[::-1], lambda i, j: x[j, i] + i, name)


def _reversed(x: Any, name: str) -> Any:
    return _stage(x.shape, lambda i, j: x[i, x.shape[1] - 1 - j] + 1, name)


def _strided(x: Any, name: str) -> Any:
    return _stage([x.shape[0], (x.shape[1] + 1) // 2], lambda i, j: x[i, 2 * j] + 1, name)


def _repeated(x: Any, name: str) -> Any:
    return _stage([x.shape[0], x.shape[1] * 2], lambda i, j: x[i, j // 2] + j, name)


def _stencil(x: Any, name: str) -> Any:
    return _stage([x.shape[0] - 1, x.shape[1]], lambda i, j: x[i, j] - 2 * x[i + 1, j], name)


def _padded(x: Any, name: str) -> Any:
    def element(i: Any, j: Any) -> Any:
        return tir.if_then_else(tir.all(j >= 1, j < x.shape[1] + 1), x[i, j - 1], 0)

    return _stage([x.shape[0], x.shape[1] + 2], element, name)


def _windowed(x: Any, name: str) -> Any:
    k = te.reduce_axis((0, 2), "k")
    return _stage([x.shape[0] - 1, x.shape[1]], lambda i, j: te.max(x[i + k, j], k), name)


def _product(x: Any, name: str) -> Any:
    k = te.reduce_axis((0, x.shape[1]), "k")
    return _stage([x.shape[0]] * 2, lambda i, j: te.sum(x[i, k] * x[j, k], k), name)


_STAGES = (
    *(_elementwise, _elementwise, _transposed, _reversed, _strided, _repeated),
    *(_stencil, _padded, _windowed, _product),
)
