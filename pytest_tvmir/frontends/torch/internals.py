"""Everything that uses torch's private API. Each part does nothing where it does not apply."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.export import ExportedProgram, exported_program
from torch.export.graph_signature import (
    ExportGraphSignature,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx.proxy import TracerBase

from pytest_tvmir.core.tracebacks import is_of_interest

# torch's dispatcher reads these attributes of an operator when that is used.
_PER_OP_TABLES = ("py_kernels", "_dispatch_cache")


@contextmanager
def recording_user_lines() -> Iterator[None]:
    """Give each traced node the user's innermost line. torch keeps only frames named `forward`."""

    def innermost(tracer: Any, frames: Any) -> traceback.StackSummary:
        found = next((f for f in reversed(frames) if is_of_interest(f.filename)), None)
        return traceback.StackSummary.from_list([found] if found else [])

    with mock.patch.object(TracerBase, "_filter_traceback_frames", innermost, create=True):
        yield


def with_graph(exported: ExportedProgram, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
    """Give a program another graph over the same inputs. Its constructor would verify too much."""
    specs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in outputs]
    exported._graph_module = fx.GraphModule(exported.graph_module, graph)
    exported._graph_signature = ExportGraphSignature(exported.graph_signature.input_specs, specs)
    return exported


def forget_example_inputs(exported: ExportedProgram) -> None:
    exported._example_inputs = None  # The property of torch 2.6 refuses None.


def with_own_weights(exported: ExportedProgram) -> ExportedProgram:
    """Copy the weights for an importer that may write to them: dense, aligned and still tied."""
    copies: dict[Any, Any] = {}

    def own(tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor) or tensor.layout is not torch.strided:
            return tensor
        key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        dense = copies.get(key)
        if dense is None:
            dense = copies[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(dense, tensor.requires_grad) if is_parameter else dense

    private = copy.copy(exported)
    private._state_dict = {name: own(value) for name, value in exported.state_dict.items()}
    private._constants = {name: own(value) for name, value in exported.constants.items()}
    return private


@contextmanager
def quick_decompositions() -> Iterator[None]:
    """Spare `run_decompositions` the work that it repeats on every call, which is most of it.

    It lists some thousand composite operators, and installs 11,000 kernels for them. Here the
    list is remembered, and an operator gets its kernels, from torch's own code, when first used.
    """
    decomposer = _decomposer()
    stand_ins = decomposer.stand_ins() if decomposer else {}
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch.object(exported_program, name, stand_in))
        yield


def hide_cuda_for_good() -> None:
    """Hide the GPUs from torch. Decomposing saves their random state, which raises in a fork."""
    torch.cuda.is_available = lambda: False


def warm_up_decompositions() -> None:
    _decompose_once()
    exported_program.default_decompositions()  # Brings the remembered table up to date.


def warm_up_without_cuda() -> None:
    """Export once, in a process whose forks may still want to use a GPU."""
    with mock.patch.object(torch.cuda, "is_available", return_value=False), quick_decompositions():
        warm_up_decompositions()


@functools.cache
def _decompose_once() -> None:
    torch.export.export(torch.nn.SELU(), (torch.ones(2),)).run_decompositions()


@functools.cache
def _decomposer() -> _Decomposer | None:
    try:
        return _Decomposer()
    except (ImportError, AttributeError, KeyError, TypeError):
        return None


class _Decomposer:
    """Holds the functions that `quick_decompositions` puts in place of torch's."""

    def __init__(self) -> None:
        """Raise if torch is not built as this class expects."""
        self._default_table = exported_program.default_decompositions
        self._split = exported_program._split_decomp_table_to_cia_and_python_decomp
        self._override = exported_program._override_composite_implicit_decomp
        self._own_decomposition = exported_program._get_decomp_for_cia
        for function, count in (
            (self._default_table, 0),
            (self._split, 1),
            (self._override, 1),
            (self._own_decomposition, 1),
        ):
            if len(inspect.signature(function).parameters) != count:
                raise TypeError(f"{function.__name__} has other parameters")
        self._op_class = torch._ops.OpOverload
        self._decompositions = importlib.import_module("torch._decomp").decomposition_table
        fakes = importlib.import_module("torch._subclasses.fake_impls")
        self._fake_checks = fakes.op_implementations_checks
        for name in _PER_OP_TABLES:
            _ = vars(torch.ops.aten.add.Tensor)[name]
        self._read_registry()
        self._registry: Any = None
        self._table: dict[Any, Any] = {}
        self._halves: tuple[dict[Any, Any], dict[Any, Any]] = ({}, {})

    def stand_ins(self) -> dict[str, Any]:
        return {
            "default_decompositions": self._remembered_table,
            "_split_decomp_table_to_cia_and_python_decomp": self._remembered_halves,
            "_override_composite_implicit_decomp": self._override_on_use,
        }

    def _read_registry(self) -> Any:
        """Return a value that changes when an operator or a decomposition comes or goes."""
        # torch itself lists aten's operators only once.
        spaces = [getattr(torch.ops, name) for name in torch.ops._dir if name != "aten"]
        return (
            torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd"),
            [list(vars(space).values()) for space in spaces],
            len(self._decompositions),
        )

    def _remembered_table(self) -> dict[Any, Any]:
        if self._registry != self._read_registry():
            self._table = self._default_table().materialize()
            self._halves = self._split(dict(self._table))
            self._registry = self._read_registry()  # Listing the operators fills the namespaces.
        return self._table

    def _remembered_halves(self, table: dict[Any, Any]) -> Any:
        if table is not self._table:
            return self._split(table)
        return self._halves[0], dict(self._halves[1])

    @contextmanager
    def _override_on_use(self, decompositions: dict[Any, Any]) -> Iterator[None]:
        overridden = set()

        def on_use(op: Any) -> None:
            if op in decompositions and op not in overridden:
                overridden.add(op)
                decomposition = decompositions[op]
                # It may have got a Python kernel since the table was made.
                if getattr(decomposition, "keywords", {}).get("kernel") is op:
                    decomposition = self._own_decomposition(op)
                overrides.enter_context(self._override({op: decomposition}))

        def watched(name: str) -> property:
            def read(op: Any) -> Any:
                on_use(op)
                return vars(op)[name]

            return property(read, lambda op, value: vars(op).__setitem__(name, value))

        # The dispatcher reads an operator's tables, and fake tensors go through these checks.
        with ExitStack() as overrides, ExitStack() as watches:
            for name in _PER_OP_TABLES:
                watches.enter_context(
                    mock.patch.object(self._op_class, name, watched(name), create=True)
                )
            self._fake_checks.insert(0, (on_use, None))
            watches.callback(self._fake_checks.remove, (on_use, None))
            yield
