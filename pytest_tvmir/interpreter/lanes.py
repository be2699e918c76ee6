"""The state of a run, in which many iterations go side by side.

Every value is a numpy scalar, or an array that broadcasts to the shape of the lanes. The last axis
is for the elements of a vector, and the one before it for the sets of inputs. Each loop that runs
side by side adds an axis in front.

A result is *open* if TIR does not define it, as after an overflow or a read of unwritten memory.
That is a fault only if it reaches an output, which `running` tests by putting *junk* in its place.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NoReturn

import numpy as np

from pytest_tvmir.core.failure import Finding, Kind
from pytest_tvmir.interpreter.errors import (
    TOO_MANY_ITERATIONS,
    CannotInterpret,
    InputsDiverge,
    StartAgain,
    TooLarge,
)
from pytest_tvmir.interpreter.reading import Reader, Tir

# The budget counts iterations of a wide statement. However few its lanes, a node or an access of
# memory takes as long as this many of them.
_COST_OF_A_NODE = 80
_COST_OF_AN_ACCESS = 800
_NODES_OF_AN_ITERATION = 12  # A larger statement counts as several iterations in each lane.
_WIDEST_ID = 62  # A lane's id has some bits for each open loop, and must fit an int64.
JUNK_CHOICES = (1, 2, 3)  # `junk` has a value for each. Choice 0 leaves an open result as it is.

InLane = Callable[[Any], Any]
"""It picks one lane's element of a value."""


class Role(Enum):
    """The way in which the iterations of a loop are meant to run."""

    SERIAL = auto()
    VECTORIZED = auto()
    PARALLEL = auto()
    BLOCK = auto()
    THREAD = auto()


@dataclass
class Code:
    """The functions of a module, and what runs have learned about them."""

    functions: dict[str, Any]
    intrinsics: Mapping[str, Callable[[Tir, Lanes], Any]]
    """It is handed in because `intrinsics` imports the modules that evaluate calls."""
    reader: Reader = field(default_factory=Reader)
    in_order: set[Any] = field(default_factory=set)
    """The keys of the loops whose iterations cannot go side by side."""


@dataclass
class Run:
    """What all statements share during one call of a module."""

    code: Code
    count: int
    """How many sets of inputs go side by side."""
    budget: int
    """The iterations that are left."""
    junk: Callable[[Any], int] = lambda site: 0
    """It chooses the values of an open result, by the place in the program that makes it."""
    ends_only: bool = False
    """Whether each loop runs only its first and last iterations, which gives no result."""
    checks_hints: bool = False
    """Whether a block must keep to its `T.reads` and `T.writes`."""
    faults: dict[int, Finding] = field(default_factory=dict)
    """The first fault of each set of inputs."""
    open_results: dict[Any, dict[int, Finding]] = field(default_factory=dict)
    """These are faults only if they reach an output. They are kept by site and set of inputs."""
    clock: int = 1
    """It ticks at each statement, and tells whether an access was made within an open loop."""
    barrier: int = 0
    """When the threads of a GPU block last waited for one another."""
    statement: Tir | None = None
    overhead: int = 0
    """The part of the spent iterations that more sets of inputs would not add to."""
    branches_taken: Any = 0
    """For each set of inputs, how often a branch was taken since the first open result."""

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def spend(self, iterations: int) -> None:
        self.require(iterations)
        self.budget -= iterations

    def require(self, iterations: int) -> None:
        if iterations > self.budget:
            raise TooLarge(TOO_MANY_ITERATIONS)


@dataclass(frozen=True)
class Loop:
    """A loop that is open, and whose iterations are told apart."""

    key: Any
    """Its node, or for a GPU axis the kernel's node and the tag."""
    name: str
    role: Role
    opened: int
    """The time on the run's clock at which it began."""
    bits: int
    """Its field in the id of a lane."""
    width: int
    """How many of its iterations go side by side."""


class Lanes:
    """The iterations that a statement runs for, and the variables that it sees."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.variables: dict[Tir, Any] = {}
        self.shape: tuple[int, ...] = (run.count, 1)
        self.mask: Any = None
        """It says which lanes are active. None stands for all."""
        self.loops: tuple[Loop, ...] = ()
        self.ids: Any = np.int64(0)
        self.counters: tuple[Tir, ...] = ()
        """The variables of the loops around the statement, for messages."""
        self.watched: frozenset[Any] = frozenset()
        """The memories that the open loops may write."""
        self.threads: dict[str, Any] = {}
        """The index of each lane along each GPU axis."""
        self.thread_variables: dict[Tir, str] = {}
        self.takes_turns = False
        """Whether threads run the statement one after another, so that they cannot race."""
        self.reducer: Tir | None = None
        self.blocks: tuple[Tir, ...] = ()
        """The blocks around the statement, if their hints are checked."""
        self.is_in_an_index = False

    def copy(self) -> Lanes:
        return copy.copy(self)

    def scope(self) -> Lanes:
        """Return the same lanes, for a body whose variables end with it."""
        inner = self.copy()
        inner.variables = dict(self.variables)
        return inner

    def where(self, condition: Any) -> Lanes | None:
        """Keep the lanes in which a condition holds, or return None if there are none."""
        if condition.ndim and condition.shape[-1] > 1:
            condition = condition.any(axis=-1, keepdims=True)
        count = np.count_nonzero(condition)
        if count == condition.size:
            return self
        inner = self.copy()
        inner.mask = self.active(condition)
        if count == 0 or not np.count_nonzero(inner.mask):
            return None
        return inner

    def note_branch(self, holds: Any) -> None:
        """Count the lanes that take a branch.

        llvm may compile a branch on an unwritten value to anything, even if both sides agree.
        """
        if self.run.open_results:
            taken = np.broadcast_to(self.active(holds), self.shape).reshape(-1, self.run.count)
            self.run.branches_taken = self.run.branches_taken + taken.sum(axis=0)

    def active(self, condition: Any) -> Any:
        """Restrict a condition to the active lanes."""
        return condition if self.mask is None else condition & self.mask

    def begin(self, statement: Tir) -> None:
        """Count a statement, or the condition of one, and make it the one that messages quote."""
        self.run.statement = statement
        self.run.tick()
        overhead = _COST_OF_A_NODE * statement.size + _COST_OF_AN_ACCESS * statement.accesses
        weight = statement.lanes * max(statement.size // _NODES_OF_AN_ITERATION, 1)
        self.run.spend(overhead + math.prod(self.shape) * weight)
        self.run.overhead += overhead

    def open_loop(
        self, key: Any, name: str, role: Role, iterations: Any, extent: int, opened: int
    ) -> tuple[Lanes, Any]:
        """Return the lanes of some iterations of a loop, and each lane's iteration number."""
        inner = self.scope()
        width = len(iterations)
        shift = self.loops[-1].bits.bit_length() if self.loops else 0
        length = max(extent - 1, 1).bit_length()
        if shift + length > _WIDEST_ID:
            raise TooLarge("its loops are too long to be interpreted")
        numbers = iterations[0]
        if width > 1:
            inner.shape = (width, *self.shape)
            numbers = iterations.reshape((width,) + (1,) * len(self.shape))
        inner.loops = (*self.loops, Loop(key, name, role, opened, (2**length - 1) << shift, width))
        inner.ids = self.ids | (numbers << shift)
        return inner, numbers

    def bits_of(self, *roles: Role) -> int:
        return sum(loop.bits for loop in self.loops if loop.role in roles)

    def run_in_order(self, loops: list[Loop]) -> NoReturn:
        self.run.code.in_order.update(loop.key for loop in loops)
        raise StartAgain

    def wide_loops(self) -> list[Loop]:
        """Return the loops that run side by side and need not. A block's threads always must."""
        return [loop for loop in self.loops if loop.width > 1 and loop.role is not Role.THREAD]

    def require_one_lane(self, what: str) -> None:
        """Start again with fewer lanes unless there is only one."""
        if loops := self.wide_loops():
            self.run_in_order(loops)
        if self.run.count > 1:
            raise InputsDiverge
        if math.prod(self.shape) > 1:
            raise CannotInterpret(f"the interpreter does not know {what} in a GPU's threads")

    def fault(self, kind: Kind, where: Any, describe: Callable[[InLane], str]) -> None:
        """Note a fault and go on: it stands only if no loop turns out to need its order."""
        self._note(self.run.faults, kind, where, describe)

    def open_result(
        self, kind: Kind, site: Any, where: Any, values: Any, describe: Callable[[InLane], str]
    ) -> Any:
        """Note that some values are open. Return them, or the junk that this run is to try."""
        if not np.count_nonzero(where):
            return values
        self._note(self.run.open_results.setdefault(site, {}), kind, where, describe)
        choice = self.run.junk(site)
        return np.where(where, junk(values.dtype, choice), values) if choice else values

    def _note(
        self, found: dict[int, Finding], kind: Kind, where: Any, describe: Callable[[InLane], str]
    ) -> None:
        if len(found) == self.run.count or not np.count_nonzero(where):
            return
        where = self.active(where)
        where = np.broadcast_to(where, np.broadcast_shapes(np.shape(where), self.shape))
        for number in set(range(self.run.count)) - found.keys():
            # Reversing the axes puts the outermost loop first, so this finds the earliest lane.
            own = where[..., number, :].T
            if own.any():
                element, *loops = np.unravel_index(np.argmax(own), own.shape)
                lane = (*reversed(loops), number, element)
                found[number] = Finding(kind, self._described(describe, where.shape, lane))

    def _described(
        self, describe: Callable[[InLane], str], shape: tuple[int, ...], lane: tuple[Any, ...]
    ) -> str:
        def in_lane(value: Any) -> Any:
            return np.broadcast_to(value, shape)[lane].item()

        text = describe(in_lane)
        if self.run.statement is not None:
            text += f", in `{self.run.statement.text}`"
        counters = [f"{var.name} = {in_lane(self.variables[var])}" for var in self.counters]
        return f"{text} with {', '.join(counters)}" if counters else text


def junk(dtype: np.dtype[Any], choice: int) -> Any:
    """Return a large value, a small one or NaN. A maximum, a minimum or a zero hides only some."""
    if dtype.kind == "b":
        return np.bool_(choice == 1)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return dtype.type((limits.max, limits.min + 2, 1)[choice - 1])
    return dtype.type((np.inf, -np.inf, np.nan)[choice - 1])
