"""Read a TFLite model: its ops, its tensors, its constants, and models made of some of its ops."""

from __future__ import annotations

import copy
import math
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from ai_edge_litert import schema_py_generated as schema

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.tracebacks import failing_as
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.arrays import host_view
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import numpy_dtype

_IDENTIFIER = b"TFL3"  # Bytes 4 to 8 of every model file hold this.

# The importer transposes the kernels of convolutions in numpy, and reshapes depthwise ones.
_UNMOVED = (0, 1, 2, 3)
_KERNEL_AXES = (_UNMOVED, (1, 2, 3, 0), (3, 0, 1, 2))


class TfliteModel:
    """Tensors and ops go by their positions, since names may be missing or repeated."""

    def __init__(self, tables: Any, content: bytes | None = None) -> None:
        self.tables = tables
        self._content = content
        graph = tables.subgraphs[0]
        self.tensors = list(graph.tensors or ())
        self.ops = list(graph.operators or ())
        self.inputs, self.outputs = ints(graph.inputs), ints(graph.outputs)
        self.producers = {index: n for n in range(len(self.ops)) for index in self.results(n)}

    @property
    def content(self) -> bytes:
        if self._content is None:
            builder = flatbuffers.Builder()
            builder.Finish(self.tables.Pack(builder), _IDENTIFIER)
            self._content = bytes(builder.Output())
        return self._content

    def parsed(self) -> Any:
        """Return the model as TVM's importer takes it."""
        return tflite.Model.GetRootAsModel(self.content, 0)

    def operands(self, op: int) -> list[int]:
        return [index for index in ints(self.ops[op].inputs) if index >= 0]

    def results(self, op: int) -> list[int]:
        return [index for index in ints(self.ops[op].outputs) if index >= 0]

    def kind(self, op: int) -> str:
        return self._kinds[self.ops[op].opcodeIndex]

    def kinds_under(self, op: int) -> set[str]:
        """Return the kind of an op, and those of the ops in the graphs that it calls."""
        kinds = set()
        unseen = set(range(1, len(self.tables.subgraphs)))
        pending = [self.ops[op]]
        while pending:
            operator = pending.pop()
            kinds.add(self._kinds[operator.opcodeIndex])
            for called in unseen.intersection(_called_graphs(operator)):
                unseen.remove(called)
                pending += self.tables.subgraphs[called].operators or ()
        return kinds

    @cached_property
    def _kinds(self) -> list[str]:
        return [_kind_of(code) for code in self.tables.operatorCodes or ()]

    def name(self, index: int) -> str:
        """Name a tensor as TVM's importer does."""
        name = self.tensors[index].name
        return f"tvmgen_tensor_{index}" if name is None else _text(name)

    def signature_names(self) -> dict[str, int]:
        """Return the inputs of the main graph, by the names that its signatures give them."""
        signatures = (s for s in self.tables.signatureDefs or () if s.subgraphIndex == 0)
        return {_text(i.name): i.tensorIndex for s in signatures for i in s.inputs or ()}

    def is_numeric(self, index: int) -> bool:
        return numpy_dtype(dtype_of(self.tensors[index])) is not None

    def step(self, index: int) -> float:
        """Return the distance between the values of a quantized tensor, and 0 for any other."""
        tensor = self.tensors[index]
        scale = tensor.quantization.scale if tensor.quantization else None
        if scale is None or "int" not in dtype_of(tensor):
            return 0.0
        return float(np.max(scale, initial=0))

    @property
    def is_quantized(self) -> bool:
        """Say whether some op has a quantized result."""
        return any(map(self.step, self.producers))

    def constant(self, tensor: Any) -> Array | None:
        """Return the values of a tensor of any graph, if it has some that numpy can hold."""
        data = data_of(self.tables, tensor)
        dtype = numpy_dtype(dtype_of(tensor))
        if data is None or dtype is None or tensor.sparsity is not None:
            return None
        shape = ints(tensor.shape)
        return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)

    def constants(self) -> Iterator[tuple[str, Array, Any]]:
        """Yield the name, the values and the tensor of each constant in any graph."""
        for graph in self.tables.subgraphs:
            for tensor in graph.tensors or ():
                if (array := self.constant(tensor)) is not None:
                    yield _text(tensor.name), array, tensor

    def all_kinds(self) -> set[str]:
        """Return the kinds of op in the main graph, and in the graphs that it calls."""
        return {kind for op in range(len(self.ops)) for kind in self.kinds_under(op)}

    def reached_from(self, tensors: Iterable[int]) -> set[int]:
        """Return these tensors, and all that are computed from their values."""
        reached = set(tensors)
        for op in range(len(self.ops)):
            if self.kind(op) != "SHAPE" and reached.intersection(self.operands(op)):
                reached.update(self.results(op))
        return reached

    def part(
        self, ops: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
    ) -> TfliteModel:
        """Make a model of these ops alone, with only the tensors and data that they need."""
        main = copy.copy(self.tables.subgraphs[0])
        main.operators = [copy.copy(self.ops[op]) for op in ops]
        main.inputs, main.outputs = inputs, outputs
        self._drop_unused_tensors(main)
        tables = copy.copy(self.tables)
        tables.subgraphs = [main]
        if any(any(_called_graphs(op)) for op in main.operators):
            tables.subgraphs += map(copy.copy, self.tables.subgraphs[1:])
        tables.buffers = [schema.BufferT()]  # Buffer 0 is the empty one.
        tables.operatorCodes = []
        tables.signatureDefs = tables.metadata = tables.metadataBuffer = tables.description = None
        for graph in tables.subgraphs:
            graph.tensors = [self._moved(tensor, tables) for tensor in graph.tensors or ()]
            graph.operators = [self._recoded(op, tables) for op in graph.operators or ()]
        return TfliteModel(tables)

    def _drop_unused_tensors(self, main: Any) -> None:
        """Keep the tensors that a copy of the main graph refers to, and number them afresh."""
        vectors = [(main, "inputs"), (main, "outputs")]
        for op in main.operators:
            vectors += [(op, "inputs"), (op, "outputs"), (op, "intermediates")]
        used = {index for owner, field in vectors for index in ints(getattr(owner, field))}
        kept = sorted(used - {-1})
        places = {-1: -1} | {index: place for place, index in enumerate(kept)}
        for owner, field in vectors:
            if getattr(owner, field) is not None:
                setattr(owner, field, [places[index] for index in ints(getattr(owner, field))])
        main.tensors = [copy.copy(self.tensors[index]) for index in kept]
        for index, tensor in zip(kept, main.tensors, strict=True):
            if tensor.name is None:  # Or its name would change with its position.
                tensor.name = self.name(index).encode()

    def _moved(self, tensor: Any, tables: Any) -> Any:
        """Copy a tensor, and add its data to other tables."""
        moved = copy.copy(tensor)
        moved.buffer = 0
        if (data := data_of(self.tables, tensor)) is not None:
            moved.buffer = len(tables.buffers)
            tables.buffers.append(buffer_of(data))
        return moved

    def _recoded(self, op: Any, tables: Any) -> Any:
        """Copy an op, and add its code to other tables."""
        code = self.tables.operatorCodes[op.opcodeIndex]
        recoded = copy.copy(op)
        if code not in tables.operatorCodes:
            tables.operatorCodes.append(code)
        recoded.opcodeIndex = tables.operatorCodes.index(code)
        return recoded


def content_of(model: Any) -> bytes:
    """Return the bytes of a model's file, in whatever form the test gave the model."""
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
    """Parse and check a file, and return the schema's `ModelT`. Messages call it `origin`."""
    if content[4:8] != _IDENTIFIER:
        cause = "it lacks the identifier TFL3" if content else "it is empty"
        raise SourceError(f"{origin} is not a TFLite model: {cause}")
    damaged = f"{origin} ({len(content)} bytes) is corrupt or cut off"
    try:
        tables = schema.ModelT.InitFromPackedBuf(content)
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as error:
        raise SourceError(f"{damaged}: {error}") from None
    for buffer in tables.buffers or ():  # The schema gives None for an empty vector.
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
    """Yield what is wrong with the tables, which the schema's parser does not check."""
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
    dtype = numpy_dtype(dtype_of(tensor))
    if tensor.buffer and tensor.buffer >= len(tables.buffers or ()):
        yield f"buffer {tensor.buffer}, which is missing"
    if tensor.name and tensor.name.decode(errors="ignore").encode() != tensor.name:
        yield "a name that is not UTF-8"
    if dtype is None:
        return
    data = data_of(tables, tensor)
    needed = math.prod(ints(tensor.shape)) * dtype.itemsize
    if data is not None and tensor.sparsity is None and not 0 <= needed <= data.size:
        yield f"{data.size} bytes of data, and needs {needed}"
    if tensor.quantization is None:
        return
    for zero in ints(tensor.quantization.zeroPoint):
        limits = np.iinfo(dtype if dtype.kind in "iu" and dtype.itemsize < 4 else "int32")
        if not limits.min <= zero <= limits.max:
            yield f"the zero point {zero}"


def named_weights(model: TfliteModel, module: Any) -> dict[str, Array]:
    """Return the constants as the module has them. A name also says how a kernel is transposed."""
    constants = (n["value"] for n in walk(list(module.functions.values())) if n.kind == "Constant")
    kernels = (c for c in constants if isinstance(c, releases.Tensor) and len(c.shape) == 4)
    shapes = {host_view(kernel).tobytes(): host_view(kernel).shape for kernel in kernels}
    weights: dict[str, Array] = {}
    taken: set[str] = set()
    for name, array, _ in model.constants():
        if not name:
            continue
        if name in taken:
            name += f"#{len(taken)}"
        taken.add(name)
        if array.ndim == 4:
            name, array = _kernel_as_imported(name, array, shapes)
        weights[name] = as_pairs(array)
    return weights


def _kernel_as_imported(name: str, kernel: Array, shapes: dict[bytes, Any]) -> tuple[str, Array]:
    """Find the order of axes in which a kernel has the bytes of one of the module's constants."""
    for axes in _KERNEL_AXES:
        if shape := shapes.get(kernel.transpose(axes).tobytes()):
            suffix = "" if axes == _UNMOVED else f".transpose{axes}"
            return name + suffix, kernel.transpose(axes).reshape(shape)
    return name, kernel


def ints(vector: Any) -> list[int]:
    """Return a vector as a list. The schema gives None for one that is left out."""
    return [] if vector is None else [int(item) for item in vector]


def name_in(enumeration: Any, value: int) -> str:
    """Name a member of one of the schema's enumerations, or else write its number."""
    return next((name for name, known in vars(enumeration).items() if known == value), str(value))


def dtype_of(tensor: Any) -> str:
    return name_in(schema.TensorType, tensor.type).lower()


def data_of(tables: Any, tensor: Any) -> Any:
    """Return the bytes of a constant, and None for any other tensor."""
    data = tables.buffers[tensor.buffer].data if tables.buffers else None
    return data if data is not None and len(data) else None


def buffer_of(array: Array) -> Any:
    buffer = schema.BufferT()
    buffer.data = np.frombuffer(array.tobytes(), "uint8")
    return buffer


def as_pairs(value: Any) -> Any:
    """Give a complex array a last axis with its two parts, as TVM's importer does."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        return np.stack([value.real, value.imag], -1)
    return value


def _kind_of(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)  # Old files have only the second.
    if number == schema.BuiltinOperator.CUSTOM:
        return _text(code.customCode)
    return name_in(schema.BuiltinOperator, number)


def _called_graphs(op: Any) -> Iterator[int]:
    for options in filter(None, (op.builtinOptions, op.builtinOptions2)):
        for field, value in vars(options).items():
            if "subgraph" in field.lower() or field == "calledComputations":
                yield from ints(None if value is None else np.ravel(value))


def _text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")
