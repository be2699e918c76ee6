"""The tensors that functions pass to one another, and the binding of a function's buffers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from pytest_tvmir.core.failure import Kind
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.interpreter.errors import CannotInterpret, InputsDiverge, Undefined
from pytest_tvmir.interpreter.expressions import declare_view, evaluate, evaluate_indices, view_of
from pytest_tvmir.interpreter.lanes import InLane, Lanes, junk
from pytest_tvmir.interpreter.memory import Memory, Pointer, View, packed_strides
from pytest_tvmir.interpreter.reading import Tir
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

    def values(self, lanes: Lanes, site: Any, what: str) -> Array:
        """Return a copy of the elements. `what` words the module's use of an unwritten one."""
        values = self._elements().reshape(lanes.run.count, *self.shape).copy()
        if self.data.memory.is_all_written:
            return values
        unwritten = self._unwritten()
        if not unwritten.any():
            return values
        by_input = unwritten.reshape(len(values), -1)
        first = by_input.argmax(axis=1)[:, None]

        def describe(in_lane: InLane) -> str:
            indices = [int(index) for index in np.unravel_index(in_lane(first), self.shape)]
            return f"{what} whose element {indices} nothing has written"

        lanes.run.statement = None
        lanes.open_result(Kind.UNWRITTEN, site, by_input.any(1, keepdims=True), first, describe)
        if choice := lanes.run.junk(site):
            values[unwritten] = junk(self.dtype, choice)
        return values

    def _unwritten(self) -> Array:
        """Mark the elements that nothing has written. The first axis is for the sets of inputs."""
        written = self._written()
        units = self.dtype.itemsize // self.data.memory.unit
        return np.asarray(~written.reshape(len(written), *self.shape, units).all(axis=-1))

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
            copy = arrays.to_runtime(np.asarray(array), tvm.cpu())
            copies.append((value, copy))
            return copy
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
    for tensor, copy in copies:  # The function may have written to any of them.
        tensor.fill(arrays.host_view(copy)[None])
    for tensor, copy in copies:
        if isinstance(result, releases.Tensor) and result.same_as(copy):
            return tensor
    return from_host(lanes, [result])


def bind_view(view: View, lanes: Lanes) -> None:
    lanes.variables[view.buffer] = view
    if view.buffer.data is not None:
        lanes.variables[view.buffer.data] = view.data


def allocate(buffer: Tir, lanes: Lanes, block: Tir | None = None) -> None:
    """Bind a buffer to new memory, enough for its largest shape in any active lane."""
    shape = evaluate_indices(buffer.shape, lanes)
    strides = evaluate_indices(buffer.strides, lanes) or packed_strides(shape)
    if len(strides) != len(shape):
        raise CannotInterpret(f"the buffer {buffer.name} has {len(strides)} strides for its axes")
    if buffer.elem_offset.kind == "Var":
        lanes.variables.setdefault(buffer.elem_offset, buffer.elem_offset.dtype.type(0))
    count = evaluate(buffer.elem_offset, lanes) + np.int64(1)
    for size, stride in zip(shape, strides, strict=True):
        count = count + (size.astype("int64") - 1) * stride
    size = max(int(np.max(lanes.active(np.True_) * count)), 0)
    if lanes.threads:
        require_known_scope(buffer.scope)
    itemsize = buffer.dtype.itemsize
    memory = Memory(lanes, size * itemsize * buffer.lanes, itemsize, buffer.scope)
    memory.owner = (block, buffer) if block else None
    if lanes.threads and memory.is_shared:
        lanes.watched |= {memory}
    bind_view(declare_view(buffer, Pointer(memory), lanes, has_true_shape=True), lanes)


def require_known_scope(scope: str) -> None:
    """Refuse a scope that belongs to a warp, or to a unit that only intrinsics reach."""
    if not scope.startswith(("global", "shared", "local")):
        raise CannotInterpret(f"the interpreter does not know the storage scope {scope}")


def match_region(match: Tir, lanes: Lanes) -> None:
    """Bind the buffer of a `T.match_buffer` in a block. It may leave out leading axes."""
    buffer, region = match.buffer, match.source.region
    whole = view_of(match.source.buffer, lanes)
    if (buffer.dtype, buffer.lanes) != (whole.buffer.dtype, whole.buffer.lanes):
        raise CannotInterpret("the interpreter does not know a match_buffer to another dtype")
    dropped = len(region) - len(buffer.shape)
    offset = whole.position(evaluate_indices([axis.min for axis in region], lanes))
    shape = evaluate_indices([axis.extent for axis in region[dropped:]], lanes)
    strides = whole.strides[dropped:]
    pairs = [*zip(buffer.shape, shape, strict=True), *zip(buffer.strides, strides, strict=False)]
    _bind_new_variables([*pairs, (buffer.elem_offset, offset)], lanes)
    bind_view(View(buffer, whole.data, shape, strides, offset, has_true_shape=True), lanes)


def bind_parameters(parameters: Sequence[Tir], arguments: Sequence[Any], lanes: Lanes) -> None:
    """Bind a PrimFunc's parameters. A buffer takes a tensor, or a pointer from a PrimFunc."""
    if len(parameters) != len(arguments):
        raise Undefined(f"passes {len(arguments)} arguments for {len(parameters)} parameters")
    pairs = list(zip(parameters, arguments, strict=True))
    sizes: list[tuple[Tir, Any]] = []
    for parameter, argument in pairs:
        if parameter.kind == "Var":
            lanes.variables[parameter] = _scalar_argument(parameter, argument)
        elif isinstance(argument, Tensor):
            sizes += _declared_sizes(parameter, argument)
        elif not isinstance(argument, Pointer):
            raise Undefined(f"passes something other than a tensor for {parameter.name}")
    match_sizes(sizes, lanes)
    for parameter, argument in pairs:
        if parameter.kind == "Buffer":
            data = argument.data if isinstance(argument, Tensor) else argument
            bind_view(declare_view(parameter, data, lanes, has_true_shape=True), lanes)


def match_sizes(sizes: Sequence[tuple[Tir, Any]], lanes: Lanes) -> None:
    """Bind each size that is a new variable, and require the others to have their values."""
    _bind_new_variables(sizes, lanes)
    for size, actual in sizes:
        if any(node.kind == "Var" and node not in lanes.variables for node in size.walk()):
            raise CannotInterpret(f"the interpreter cannot work out the size {size.text}")
        stated = evaluate(size, lanes)

        def describe(in_lane: InLane, stated: Any = stated, actual: Any = actual) -> str:
            return f"gives the size {in_lane(actual)} where {in_lane(stated)} is declared"

        lanes.fault(Kind.INVALID, stated != actual, describe)


def _bind_new_variables(pairs: Iterable[tuple[Tir, Any]], lanes: Lanes) -> None:
    for node, value in pairs:
        if node.kind == "Var" and node not in lanes.variables:
            lanes.variables[node] = np.asarray(value).astype(node.dtype)[()]


def _declared_sizes(buffer: Tir, tensor: Tensor) -> list[tuple[Tir, Any]]:
    if buffer.lanes > 1:
        raise CannotInterpret("the interpreter does not know tensors of vectors")
    if (buffer.dtype, len(buffer.shape)) != (tensor.dtype, len(tensor.shape)):
        raise Undefined(f"passes {tensor.dtype}{list(tensor.shape)} for the buffer {buffer.name}")
    # The stride of an axis of length 1 means nothing, so only a variable takes it.
    strides = zip(buffer.strides, packed_strides(tensor.shape), tensor.shape, strict=False)
    return [
        *zip(buffer.shape, tensor.shape, strict=True),
        *((node, value) for node, value, size in strides if size > 1 or node.kind == "Var"),
        (buffer.elem_offset, 0),
    ]


def _scalar_argument(parameter: Tir, argument: Any) -> Any:
    if parameter.dtype is None and isinstance(argument, Pointer):
        return argument
    if parameter.dtype is None:
        raise CannotInterpret(f"the interpreter does not know what {parameter.name} points to")
    if not isinstance(argument, int | float | np.generic | np.ndarray):
        raise Undefined(f"passes something other than a number for {parameter.name}")
    return np.asarray(argument).astype(parameter.dtype)[()]
