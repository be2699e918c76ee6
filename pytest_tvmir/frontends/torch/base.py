"""What the frontends that start from PyTorch share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import Sample, Source
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.copies import private_module


class TorchSource(Source):
    framework = "PyTorch"
    model: Callable[..., Any]
    """The user's own. Never traced or run: copies are."""

    def prepare(
        self, model: Any, any_size: bool = False, share_parameters: bool = True
    ) -> tuple[nn.Module, FlatCall]:
        """Check the model against all its inputs, and give a copy of it and a call to trace."""
        if isinstance(model, type):
            raise SourceError(f"the model is the class {model.__name__}; pass an instance of it")
        if not callable(model):
            raise SourceError(
                f"the {self.frontend} frontend cannot take a {type(model).__name__} as the model; "
                "pass an nn.Module or a callable, and then its inputs"
            )
        self.model = model
        with failing_as(SourceError, "the model cannot be copied"):
            module = private_module(model, share_parameters)
        first, *others = (FlatCall(sample, module.forward) for sample in self.samples)
        for index, other in enumerate(others):
            first.require_same_form(other, f"more_inputs[{index}]", any_size)
        return module, first

    def graph_module(self) -> Any:
        """The captured fx module, where the frontend has one."""
        return None

    def constants(self) -> Iterator[float]:
        module = self.graph_module()
        for owner in module.modules() if module is not None else ():
            nodes = owner.graph.nodes if isinstance(owner, torch.fx.GraphModule) else ()
            settings = [] if nodes else [v for k, v in vars(owner).items() if k[0] != "_"]
            for leaf in pytree.tree_leaves([settings, [(n.args, n.kwargs) for n in nodes]]):
                if type(leaf) in (int, float):
                    yield leaf

    def arguments(self, sample: Sample) -> list[Any]:
        return [values.numpy_view(tensor) for tensor in FlatCall(sample).tensors]

    def run_framework(self, sample: Sample) -> Any:
        call = FlatCall(sample)
        args, kwargs = call.rebuilt(call.tensors)
        with torch.no_grad():
            return private_module(self.model)(*args, **kwargs)
