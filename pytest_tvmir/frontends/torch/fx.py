"""PyTorch to Relax through torch.fx."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import fx, nn
from tvm.relax.frontend import torch as importers
from tvm.relax.frontend.torch.fx_translator import TorchFXImporter

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import SourceGraph
from pytest_tvmir.frontends.interface import Converted, Sample
from pytest_tvmir.frontends.torch.base import TorchSource
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.copies import private_module, weights_of
from pytest_tvmir.frontends.torch.graph import FxGraph, without_output_options
from pytest_tvmir.frontends.torch.internals import recording_user_lines
from pytest_tvmir.frontends.torch.script import FxScriptWriter
from pytest_tvmir.ir.programs.relax import RelaxProgram


class FxSource(TorchSource):
    frontend = "fx"
    has_graph = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.refuse("dynamic_shapes")
        self.check_options(importers.from_fx, positional=2)
        self._module, call = self.prepare(case.model)
        self.input_info = [(tuple(t.shape), values.dtype_name(t)) for t in call.tensors]
        with failing_as(SourceError, "torch.fx cannot trace the model"), recording_user_lines():
            self.traced = _trace(self._module, call)

    def convert(self) -> Converted:
        module = importers.from_fx(self.traced, self.input_info, **self.case.options)
        return Converted(RelaxProgram(module), weights_of(self._module))

    def graph_module(self) -> Any:
        return self.traced

    def graph(self, sample: Sample) -> SourceGraph:
        return _TracedGraph(self, FlatCall(sample).tensors)


class _TracedGraph(FxGraph):
    def __init__(self, source: FxSource, tensors: Sequence[Any]) -> None:
        self._source, self._options = source, without_output_options(source.case.options)
        # Replaying a layer in training mode would change its buffers under the importer.
        module = private_module(source.traced, share_parameters=True)
        super().__init__(module, tensors, FxScriptWriter("fx", source.case.options))

    def import_graph(self, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
        part = fx.GraphModule(self._source.traced, graph)
        return importers.from_fx(part, self._source.input_info, **self._options)

    def converter(self, node: fx.Node) -> Any:
        table = {**TorchFXImporter().convert_map, **(self._options.get("custom_convert_map") or {})}
        if node.op == "call_module":
            return table.get(type(self.module.get_submodule(node.target)))
        return table.get(getattr(node.target, "__name__", node.target))


class _FlatTracer(fx.Tracer):
    """Traces with one placeholder for each tensor of a call, whatever the model's signature."""

    def __init__(self, call: FlatCall, through_layer: bool) -> None:
        super().__init__()
        self.record_stack_traces = True
        self._call, self._through_layer = call, through_layer

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        inputs = [self.create_proxy("placeholder", name, (), {}) for name in self._call.names]
        forward = self.root.layer if self._through_layer else self.root.forward
        return self._call.flat_function(forward), inputs


class _Holder(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer


def _trace(module: nn.Module, call: FlatCall) -> fx.GraphModule:
    if isinstance(module, fx.GraphModule):
        placeholders = module.graph.find_nodes(op="placeholder")
        if [node.target for node in placeholders] == call.names:
            return module
    try:
        return fx.GraphModule(module, _FlatTracer(call, False).trace(module))
    except Exception:
        # Layers such as BatchNorm2d cannot be traced into, only called from another module.
        if not fx.Tracer().is_leaf_module(module, ""):
            raise
    holder = _Holder(module)
    return fx.GraphModule(holder, _FlatTracer(call, True).trace(holder))
