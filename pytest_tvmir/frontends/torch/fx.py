"""PyTorch to Relax through torch.fx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx, nn

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import Diagnosable, Graph
from pytest_tvmir.frontends.torch.base import TorchFrontend, private_module
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.graph import FxGraph, without_output_options
from pytest_tvmir.frontends.torch.internals import recording_user_lines
from pytest_tvmir.frontends.torch.script import FxScriptWriter
from pytest_tvmir.ir.overlay import in_frontend
from pytest_tvmir.tensors.comparison import Array


class TorchFx(TorchFrontend, Diagnosable):
    name = "fx"
    importer = "tvm.relax.frontend.torch.from_fx"
    model_parameters = 2

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, fx.GraphModule)

    def capture(self) -> None:
        self._module, call = self.prepare()
        self.input_info = [(tuple(t.shape), values.dtype_name(t)) for t in call.tensors]
        with failing_as(SourceError, "torch.fx cannot trace the model"), recording_user_lines():
            self.traced = _trace(self._module, call)

    def convert(self) -> Any:
        return in_frontend("torch.from_fx")(
            private_module(self.traced), self.input_info, **self.options
        )

    def weights(self) -> dict[str, Array]:
        return values.weights_of(self._module)

    def missing_ops(self, error: Exception) -> set[str]:
        if not isinstance(error, AssertionError):
            return set()
        calls = [node for node in self.traced.graph.nodes if node.op.startswith("call_")]
        keys = {_converter_key(self.traced, node) for node in calls}
        return {getattr(key, "__name__", key) for key in keys - _converters(self.options).keys()}

    def warm_up(self) -> None:
        in_frontend("torch")

    def graph_module(self) -> Any:
        return self.traced

    def graph(self, sample: Sample) -> Graph:
        return _TracedGraph(self, FlatCall(sample).tensors)


class _TracedGraph(FxGraph):
    def __init__(self, frontend: TorchFx, tensors: Sequence[Any]) -> None:
        self._frontend = frontend
        self.options_for_a_part = without_output_options(frontend.options)
        # Replaying a layer in training mode would change its buffers under the importer.
        module = private_module(frontend.traced, share_parameters=True)
        super().__init__(module, tensors, FxScriptWriter("fx", frontend.options))

    def import_graph(self, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
        part = fx.GraphModule(private_module(self._frontend.traced), graph)
        return in_frontend("torch.from_fx")(
            part, self._frontend.input_info, **self.options_for_a_part
        )

    def converter(self, node: fx.Node) -> Any:
        return _converters(self.options_for_a_part).get(_converter_key(self.module, node))


def _converters(options: Mapping[str, Any]) -> dict[Any, Any]:
    return {
        **in_frontend("torch.fx_translator.TorchFXImporter")().convert_map,
        **(options.get("custom_convert_map") or {}),
    }


def _converter_key(module: nn.Module, node: fx.Node) -> Any:
    if node.op == "call_module":
        return type(module.get_submodule(node.target))
    return getattr(node.target, "__name__", node.target)


class _FlatTracer(fx.Tracer):
    """Traces with one placeholder for each tensor of a call, whatever the model's signature."""

    def __init__(self, call: FlatCall, through_layer: bool) -> None:
        super().__init__()
        self.record_stack_traces = True
        self._call = call
        self._through_layer = through_layer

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
    with Attempt() as attempt:
        return fx.GraphModule(module, _FlatTracer(call, through_layer=False).trace(module))
    # Layers such as BatchNorm2d cannot be traced into, only called from another module.
    if attempt.error and not fx.Tracer().is_leaf_module(module, ""):
        raise attempt.error
    holder = _Holder(module)
    return fx.GraphModule(holder, _FlatTracer(call, through_layer=True).trace(holder))
