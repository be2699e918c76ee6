"""PyTorch to Relax through torch.export. Its ops are those that are left after decomposition."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import Diagnosable, Graph
from pytest_tvmir.frontends.torch.base import TorchFrontend, private_module
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.graph import FxGraph, without_output_options
from pytest_tvmir.frontends.torch.internals import (
    forget_example_inputs,
    recording_user_lines,
    warm_up_decompositions,
    with_graph,
    with_own_weights,
)
from pytest_tvmir.frontends.torch.script import FxScriptWriter
from pytest_tvmir.ir.overlay import in_frontend
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare
from pytest_tvmir.tensors.effects import has_the_same_bits

_DECOMPOSE = "run_ep_decomposition"  # This option of the importer is on by default.


class TorchExport(TorchFrontend, Diagnosable):
    name = "export"
    importer = "tvm.relax.frontend.torch.from_exported_program"
    takes_dynamic_shapes = True
    shares_storage = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        if isinstance(self.model, str | os.PathLike):
            self.model = _load(self.model, by_suffix=case.frontend is None)
        if isinstance(self.model, ExportedProgram):
            self.exported = self.model
            self._adopt(self.exported)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return True  # It is asked last, and says what is wrong with a model that none can take.

    def capture(self) -> None:
        if not hasattr(self, "exported"):
            self.exported = self._export()

    def _export(self) -> ExportedProgram:
        shapes = self.case.dynamic_shapes
        module, call = self.prepare()
        tensors = values.copied(call.tensors)  # Export would notice strides and aliases.
        with (
            failing_as(SourceError, "torch.export cannot capture the model"),
            recording_user_lines(),
        ):
            if call.is_all_tensors:
                args, kwargs = call.rebuilt(tensors)
            else:
                args, kwargs = tuple(tensors), {}
                shapes = call.flat_dynamic_shapes(shapes)
                module.forward = call.flat_function(module.forward)
            exported = torch.export.export(
                module, args, kwargs, dynamic_shapes=shapes, strict=False
            )
        forget_example_inputs(exported)  # They are copies, and may be large.
        for index, sample in enumerate(self.samples[1:]):
            _require_fit(exported, sample, f"more_inputs[{index}]")
        return exported

    def _adopt(self, exported: ExportedProgram) -> None:
        """Take a program that the test has exported, and fit the inputs to it."""
        if self.case.dynamic_shapes is not None:
            raise UsageError("the model is exported already, so dynamic_shapes= comes too late")
        if not self.case.inputs and not self.case.kwargs and exported.example_inputs:
            args, kwargs = exported.example_inputs
            self.samples[0] = Sample(tuple(args))
            self.samples = [replace(sample, kwargs=kwargs) for sample in self.samples]
        structure = exported.call_spec.in_spec
        for index, sample in enumerate(self.samples):
            label = f"more_inputs[{index - 1}]" if index else "the inputs"
            with failing_as(SourceError, f"{label} do not fit the exported program"):
                # The importer takes keywords and dict items in the order of the export.
                leaves = structure.flatten_up_to((sample.args, dict(sample.kwargs)))
            self.samples[index] = Sample(*pytree.tree_unflatten(leaves, structure))
            _require_fit(exported, self.samples[index], label)
        with failing_as(SourceError, "PyTorch cannot run the exported program"):
            self.model = exported.module()

    def convert(self) -> Any:
        self._importers_copy = with_own_weights(self.exported)
        try:
            return in_frontend("torch.from_exported_program")(self._importers_copy, **self.options)
        except Exception as error:
            # The importer begins by asking torch to decompose, and that failing is not TVM's fault.
            frames = traceback.extract_tb(error.__traceback__)
            if any(frame.name == "run_decompositions" for frame in frames):
                with failing_as(SourceError, "torch cannot decompose the exported program"):
                    raise
            raise

    def weights(self) -> dict[str, Array]:
        """Leave out each weight that the importer has written to, as no longer the model's."""
        originals = values.weights_of(self.exported)
        given = values.weights_of(getattr(self, "_importers_copy", self.exported))
        return {name: a for name, a in given.items() if has_the_same_bits(a, originals[name])}

    def missing_ops(self, error: Exception) -> set[str]:
        if not isinstance(error, AssertionError):
            return set()
        table = _converters(self.options)
        for owner in _as_imported(self.exported, self.options).graph_module.modules():
            if isinstance(owner, fx.GraphModule):
                calls = {n.target.__name__ for n in owner.graph.nodes if n.op == "call_function"}
                if missing := calls - table.keys():
                    return missing
        return set()

    def warm_up(self) -> None:
        in_frontend("torch")
        warm_up_decompositions()

    def graph_module(self) -> Any:
        return self.exported.graph_module

    def own_tensors(self) -> list[Any]:
        return [*self.exported.state_dict.values(), *self.exported.constants.values()]

    def graph(self, sample: Sample) -> Graph:
        return ExportGraph(self.exported, FlatCall(sample).tensors, self.options)

    def captured_graph(self, sample: Sample) -> Graph:
        return ExportGraph(self.exported, FlatCall(sample).tensors, self.options, decomposed=False)

    def was_captured_for(self, sample: Sample, expected: Sequence[Any]) -> bool:
        """Run the export, which may hold only for sizes above 1, or on one side of a branch."""
        tensors = FlatCall(sample).tensors
        if self.case.reference is not None:
            return True
        pairs = zip(tensors, FlatCall(self.samples[0]).tensors, strict=True)
        if all(ours.shape == theirs.shape for ours, theirs in pairs):
            return True
        with Attempt() as attempt:
            args, kwargs = pytree.tree_unflatten(tensors, self.exported.call_spec.in_spec)
            with torch.no_grad():
                outputs = private_module(self.exported.module())(*args, **kwargs)
        if attempt.error:
            return False
        return compare(values.flat_outputs(outputs), expected, Tolerance()) is None


class ExportGraph(FxGraph):
    def __init__(
        self,
        exported: ExportedProgram,
        tensors: Sequence[Any],
        options: Mapping[str, Any],
        decomposed: bool = True,
    ) -> None:
        self.options_for_a_part = without_output_options(options)
        if _can_decompose():
            self.options_for_a_part[_DECOMPOSE] = False
        self._exported = exported = _as_imported(exported, options) if decomposed else exported
        # An effect token has no target, and any tensor can stand for it.
        held = {**exported.constants, **exported.state_dict, None: torch.empty(0)}
        given = iter(tensors)
        inputs = []
        for spec in exported.graph_signature.input_specs:
            if hasattr(spec.arg, "value"):  # Export has baked it in.
                inputs.append(spec.arg.value)
            elif spec.kind is InputKind.USER_INPUT:
                inputs.append(next(given))
            else:
                inputs.append(held[spec.target])
        super().__init__(exported.graph_module, inputs, FxScriptWriter("export", options))

    def results(self) -> Any:
        pairs = zip(super().results(), self._exported.graph_signature.output_specs, strict=True)
        return tuple(node for node, spec in pairs if spec.kind is OutputKind.USER_OUTPUT)

    def import_graph(self, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
        part = with_graph(with_own_weights(self._exported), graph, outputs)
        return in_frontend("torch.from_exported_program")(part, **self.options_for_a_part)

    def converter(self, node: fx.Node) -> Any:
        return _converters(self.options_for_a_part).get(node.target.__name__)


def _load(path: str | os.PathLike[str], by_suffix: bool) -> ExportedProgram:
    if by_suffix and Path(path).suffix.lower() != ".pt2":
        raise SourceError(f"cannot read {path}: a model file ends in .pt2 or .onnx")
    if not Path(path).is_file():
        raise SourceError(f"there is no model file {path}")
    with failing_as(SourceError, f"torch.export.load cannot read {path}"):
        return torch.export.load(path)


def _require_fit(exported: ExportedProgram, sample: Sample, label: str) -> None:
    """Reject inputs that the program does not allow. They would fail in TVM, as if its fault."""
    names = set(exported.graph_signature.user_inputs)
    slots = [
        node
        for node in exported.graph.find_nodes(op="placeholder")
        if node.name in names and isinstance(node.meta.get("val"), torch.Tensor)
    ]
    tensors = FlatCall(sample).tensors
    if len(tensors) != len(slots):
        raise SourceError(f"{label}: {len(tensors)} tensors for a program that takes {len(slots)}")
    seen: dict[Any, int] = {}
    for slot, tensor in zip(slots, tensors, strict=True):
        wanted = slot.meta["val"]
        fits = wanted.dtype == tensor.dtype and wanted.ndim == tensor.ndim
        for size, given in zip(wanted.shape, tensor.shape, strict=False):
            symbol = size.node.expr if isinstance(size, torch.SymInt) else size
            bounds = exported.range_constraints.get(symbol)
            if isinstance(symbol, int) or symbol.is_number:
                fits &= symbol == given
            elif bounds and not bounds.lower <= max(given, 2) <= bounds.upper:  # As torch does.
                raise SourceError(
                    f"{label}: size {given} of {slot.name} is outside the dynamic range "
                    f"{bounds.lower} to {bounds.upper}"
                )
            else:
                fits &= seen.setdefault(symbol, given) == given
        if not fits:
            raise SourceError(
                f"{label}: {slot.name} is {tensor.dtype} {tuple(tensor.shape)}, but the exported "
                f"program takes {wanted.dtype} {tuple(wanted.shape)}"
            )


def _as_imported(exported: ExportedProgram, options: Mapping[str, Any]) -> ExportedProgram:
    """Return the program whose ops the importer converts."""
    decomposes = _can_decompose() and options.get(_DECOMPOSE, True)
    return exported.run_decompositions() if decomposes else exported


def _converters(options: Mapping[str, Any]) -> dict[str, Any]:
    table = in_frontend("torch.exported_program_translator.ExportedProgramImporter")().convert_map
    return {**table, **(options.get("custom_convert_map") or {})}


def _can_decompose() -> bool:
    """Say whether the importer can decompose. Older ones never do, and have no option for it."""
    return _DECOMPOSE in inspect.signature(in_frontend("torch.from_exported_program")).parameters
