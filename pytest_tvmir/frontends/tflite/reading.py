"""From whatever a test gives as a TFLite model to its bytes, and on to tables that are sound."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.foreign_errors import failing_as
from pytest_tvmir.tensors.dtypes import numpy_dtype

IDENTIFIER = b"TFL3"


def content_of(model: Any) -> bytes:
    if isinstance(model, str | os.PathLike):
        if not Path(model).is_file():
            raise SourceError(f"there is no model file {os.fspath(model)}")
        return Path(model).read_bytes()
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "_tab"):
        return bytes(model._tab.Bytes)
    if hasattr(model, "get_concrete_function"):
        raise SourceError("a tf.function has no fixed inputs; pass its get_concrete_function(...)")
    if hasattr(model, "structured_input_signature"):
        import tensorflow as tf

        with failing_as(SourceError, "TensorFlow cannot convert the function to TFLite"):
            return bytes(tf.lite.TFLiteConverter.from_concrete_functions([model]).convert())
    raise SourceError(
        "a TFLite model is a path, bytes, a tflite.Model or a TensorFlow concrete function, "
        f"not a {type(model).__name__}"
    )


def tables_of(content: bytes, origin: str) -> Any:
    """The schema's `ModelT`. `origin` is what messages call the file."""
    if content[4:8] != IDENTIFIER:
        cause = "it lacks the identifier TFL3" if content else "it is empty"
        raise SourceError(f"{origin} is not a TFLite model: {cause}")
    damaged = f"{origin} ({len(content)} bytes) is corrupt or cut off"
    try:
        tables = schema.ModelT.InitFromPackedBuf(content)
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as error:
        raise SourceError(f"{damaged}: {error}") from None
    for buffer in tables.buffers or ():
        if buffer.offset > 1:  # A large model keeps its data after the tables.
            end = buffer.offset + buffer.size
            if end > len(content):
                raise SourceError(f"{damaged}: a buffer ends at byte {end}")
            buffer.data = np.frombuffer(content, "uint8", buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    if fault := next(_faults(tables), None):
        raise SourceError(f"{damaged}: {fault}")
    return tables


def _faults(tables: Any) -> Iterator[str]:
    if not tables.subgraphs:
        yield "it has no graph"
    for graph in tables.subgraphs:
        tensors, operators = graph.tensors or (), graph.operators or ()
        for op in operators:
            if op.opcodeIndex >= len(tables.operatorCodes or ()):
                yield f"there is no operator code {op.opcodeIndex}"
        for owner in (graph, *operators):
            least = 0 if owner is graph else -1  # That stands for an operand which is left out.
            for index in (*ints(owner.inputs), *ints(owner.outputs)):
                if not least <= index < len(tensors):
                    yield f"there is no tensor {index}"
        for index, tensor in enumerate(tensors):
            yield from (f"tensor {index} has {fault}" for fault in _tensor_faults(tables, tensor))


def _tensor_faults(tables: Any, tensor: Any) -> Iterator[str]:
    shape, dtype = ints(tensor.shape), numpy_dtype(dtype_of(tensor))
    if tensor.buffer and tensor.buffer >= len(tables.buffers or ()):
        yield f"buffer {tensor.buffer}, which is missing"
    if tensor.name and tensor.name.decode(errors="ignore").encode() != tensor.name:
        yield "a name that is not UTF-8"
    if dtype is None:
        return
    data, needed = data_of(tables, tensor), math.prod(shape) * dtype.itemsize
    if data is not None and tensor.sparsity is None and not 0 <= needed <= data.size:
        yield f"{data.size} bytes of data, and needs {needed}"
    for zero in ints(tensor.quantization and tensor.quantization.zeroPoint):
        limits = np.iinfo(dtype if dtype.kind in "iu" and dtype.itemsize < 4 else "int32")
        if not limits.min <= zero <= limits.max:
            yield f"the zero point {zero}"


def ints(vector: Any) -> list[int]:
    """The schema gives None for a vector that is left out."""
    return [] if vector is None else [int(item) for item in vector]


def name_in(enumeration: Any, value: int) -> str:
    return next((name for name, known in vars(enumeration).items() if known == value), str(value))


def dtype_of(tensor: Any) -> str:
    return name_in(schema.TensorType, tensor.type).lower()


def data_of(tables: Any, tensor: Any) -> Any:
    """The bytes of a constant, and None for any other tensor."""
    data = tables.buffers[tensor.buffer].data if tables.buffers else None
    return data if data is not None and len(data) else None
