"""Move data between numpy and TVM's runtime."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.tensors.comparison import Array, Shape
from pytest_tvmir.tensors.dtypes import numpy_dtype


def host_view(tensor: Any) -> Array:
    """Return a tensor's data with no copy, so only for use while the tensor lives.

    A dtype that numpy lacks comes as flat bytes.
    """
    address = releases.data_address(tensor)
    if address is None:
        on_host = tensor.copyto(tvm.cpu())
        return host_view(on_host).copy()
    shape = tuple(int(size) for size in tensor.shape)
    dtype = numpy_dtype(str(tensor.dtype))
    if dtype is None:
        packed = releases.DataType(str(tensor.dtype))
        shape = (math.ceil(math.prod(shape) * packed.bits * packed.lanes / 8),)
        dtype = np.dtype("uint8")
    if not math.prod(shape):
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def on_host(value: Any) -> Any:
    """Return a view of a tensor whose dtype numpy has, and any other value as it is."""
    has_view = isinstance(value, releases.Tensor) and numpy_dtype(str(value.dtype)) is not None
    return host_view(value) if has_view else value


def to_runtime(value: Any, device: Any) -> Any:
    """Turn a value into an argument for a built function."""
    if isinstance(value, Shape | releases.Shape):
        return releases.Shape(tuple(value))
    if isinstance(value, list | tuple):
        return tuple(to_runtime(item, device) for item in value)
    if isinstance(value, np.ndarray):
        # The bytes are copied, since not every release knows every dtype's numpy name.
        tensor = releases.empty_tensor(value.shape, value.dtype.name, tvm.cpu())
        host_view(tensor)[...] = value
        value = tensor
    if isinstance(value, releases.Tensor):
        return value if value.device == device else value.copyto(device)
    return value


def from_runtime(value: Any) -> list[Any]:
    """Turn what a built function returned into a flat list that owns its data."""
    if isinstance(value, releases.Tensor):
        return [host_view(value).copy()]
    if isinstance(value, releases.Shape):
        return [Shape(int(size) for size in value)]
    if isinstance(value, str):
        return [str(value)]
    if hasattr(value, "__len__"):
        return [leaf for item in value for leaf in from_runtime(item)]
    if releases.kind_of(value) in ("IntImm", "FloatImm"):
        return [value.value]
    if releases.is_node(value):
        raise TypeError(f"it returned a {releases.kind_of(value)}, which cannot be compared")
    return [value]
