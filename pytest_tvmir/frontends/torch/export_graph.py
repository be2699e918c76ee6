"""The ops of an exported program, as the importer sees them after decomposition."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import empty, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from pytest_tvmir.frontends.torch.graph import FxGraph, without_output_options
from pytest_tvmir.frontends.torch.internals import with_graph, with_own_weights
from pytest_tvmir.frontends.torch.script import FxScriptWriter
from pytest_tvmir.ir.overlay import in_frontend

_DECOMPOSE = "run_ep_decomposition"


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
        self._exported = exported = as_imported(exported, options) if decomposed else exported
        # An effect token has no target, and any tensor can stand for it.
        given, held = iter(tensors), {**exported.constants, **exported.state_dict, None: empty(0)}
        inputs = [
            getattr(spec.arg, "value", None)
            if hasattr(spec.arg, "value")
            else next(given)
            if spec.kind is InputKind.USER_INPUT
            else held[spec.target]
            for spec in exported.graph_signature.input_specs
        ]
        super().__init__(exported.graph_module, inputs, FxScriptWriter("export", options))

    def results(self) -> Any:
        pairs = zip(super().results(), self._exported.graph_signature.output_specs, strict=True)
        return tuple(node for node, spec in pairs if spec.kind is OutputKind.USER_OUTPUT)

    def import_graph(self, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
        part = with_graph(with_own_weights(self._exported), graph, outputs)
        return in_frontend("torch.from_exported_program")(part, **self.options_for_a_part)

    def converter(self, node: fx.Node) -> Any:
        return converters(self.options_for_a_part).get(node.target.__name__)


def as_imported(exported: ExportedProgram, options: Mapping[str, Any]) -> ExportedProgram:
    """The program whose ops the importer converts."""
    decomposes = _can_decompose() and options.get(_DECOMPOSE, True)
    return exported.run_decompositions() if decomposes else exported


def converters(options: Mapping[str, Any]) -> dict[str, Any]:
    table = in_frontend("torch.exported_program_translator.ExportedProgramImporter")().convert_map
    return {**table, **(options.get("custom_convert_map") or {})}


def _can_decompose() -> bool:
    """Older importers never decompose, and have no option for it."""
    return _DECOMPOSE in inspect.signature(in_frontend("torch.from_exported_program")).parameters
