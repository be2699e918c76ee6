"""The tensors that functions pass to one another, for all sets of inputs at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from pytest_tvmir.core.findings import Kind
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, Undefined
from pytest_tvmir.interpreter.lanes import Lanes, junk
from pytest_tvmir.interpreter.memory import Memory, Pointer
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.tensors.comparison import Array, Shape


@dataclass(frozen=True)
class Tensor:
    data: Pointer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def empty(cls, lanes: Lanes, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
        if min(shape, default=0) < 0:
            raise Undefined(f"allocates a tensor of shape {list(shape)}")
        memory = Memory(lanes, math.prod(shape) * dtype.itemsize, dtype.itemsize)
        return cls(Pointer(memory), tuple(shape), dtype)

    @classmethod
    def of(cls, lanes: Lanes, values: Sequence[Array]) -> Tensor:
        """Take an array for each set of inputs, or one array for all of them."""
        if len({(value.shape, value.dtype) for value in values}) > 1:
            raise InputsDiverge
        tensor = cls.empty(lanes, values[0].shape, values[0].dtype)
        tensor.fill(np.stack(values))
        tensor.data.memory.is_all_written = True
        return tensor

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fill(self, values: Array) -> None:
        self._elements()[...] = values.reshape(len(values), math.prod(self.shape))
        self._written()[...] = True

    def unwritten(self) -> Array:
        """Mark the elements that nothing has written. The first axis is for the sets of inputs."""
        written = self._written()
        units = self.dtype.itemsize // self.data.memory.unit
        return np.asarray(~written.reshape(len(written), *self.shape, units).all(axis=-1))

    def values(self, lanes: Lanes, site: Any, what: str) -> Array:
        """Give a copy of the elements. `what` says what the module does with an unwritten one."""
        values = self._elements().reshape(lanes.run.count, *self.shape).copy()
        if self.data.memory.is_all_written or not (unwritten := self.unwritten()).any():
            return values
        by_input = unwritten.reshape(len(values), -1)
        first = by_input.argmax(axis=1)[:, None]

        def describe(in_lane: Callable[[Any], Any]) -> str:
            indices = [int(index) for index in np.unravel_index(in_lane(first), self.shape)]
            return f"{what} whose element {indices} nothing has written"

        lanes.run.statement = None
        lanes.open_result(Kind.UNWRITTEN, site, by_input.any(1, keepdims=True), first, describe)
        if choice := lanes.run.junk(site):
            values[unwritten] = junk(self.dtype, choice)
        return values

    def _elements(self) -> Any:
        start = int(np.max(self.data.offset))
        return self.data.memory.bytes_by_row(start, self.size_in_bytes).view(self.dtype)

    def _written(self) -> Any:
        start = int(np.max(self.data.offset))
        return self.data.memory.written_by_row(start, self.size_in_bytes, self.dtype.itemsize)


def from_host(lanes: Lanes, values: Sequence[Any]) -> Any:
    """Join what each set of inputs has in one place. Only tensors may differ between them."""
    first = values[0]
    if isinstance(first, np.ndarray | releases.Tensor):
        hosted = [arrays.on_host(value) for value in values]
        if not isinstance(hosted[0], np.ndarray):
            raise CannotInterpret(f"the interpreter does not know the dtype {first.dtype}")
        return Tensor.of(lanes, hosted)
    if isinstance(first, Shape | releases.Shape):
        return Shape(map(int, first))
    if isinstance(first, list | tuple | releases.Array):
        return tuple(from_host(lanes, column) for column in zip(*values, strict=True))
    return first


def call_packed(lanes: Lanes, name: str, arguments: Sequence[Any]) -> Any:
    """Call a function of TVM's runtime, or one that the test has registered. No build made it."""
    function = tvm.get_global_func(name, allow_missing=True)
    if function is None:
        raise CannotInterpret(f"it calls {name}, which this TVM lacks")
    lanes.require_one_lane(f"a call of {name}")
    copies: list[tuple[Tensor, Any]] = []

    def for_the_runtime(value: Any) -> Any:
        if isinstance(value, Tensor):
            (array,) = value.values(lanes, (name, len(copies)), f"passes {name} a tensor")
            copies.append((value, arrays.to_runtime(np.asarray(array), tvm.cpu())))
            return copies[-1][1]
        if isinstance(value, Pointer):
            raise CannotInterpret(f"the interpreter cannot pass {name} a pointer")
        if isinstance(value, Shape):
            return releases.Shape(tuple(value))
        if isinstance(value, tuple):
            return tuple(map(for_the_runtime, value))
        return value.item() if isinstance(value, np.generic | np.ndarray) else value

    passed = list(map(for_the_runtime, arguments))
    with Attempt() as attempt:
        result = function(*passed)
    if attempt.error:
        raise CannotInterpret(f"its call of {name} fails: {attempt.cause}")
    for tensor, copy in copies:
        tensor.fill(arrays.host_view(copy)[None])
    for tensor, copy in copies:
        if isinstance(result, releases.Tensor) and result.same_as(copy):
            return tensor
    return from_host(lanes, [result])
