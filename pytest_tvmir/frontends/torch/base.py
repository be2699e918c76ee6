"""What the frontends that start from PyTorch share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.foreign_errors import failing_as
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.frontends.torch.calls import FlatCall
from pytest_tvmir.frontends.torch.casts import UndefinedCasts
from pytest_tvmir.frontends.torch.copies import private_module
from pytest_tvmir.frontends.torch.randomness import why_unspecified

_NAN_TESTS = {"isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num"}


class TorchFrontend(Frontend):
    """`model` is the user's own, and is never traced or run: copies are."""

    framework = "PyTorch"
    framework_version = "torch " + ".".join(torch.__version__.split(".")[:2])

    def prepare(self, share_parameters: bool = True) -> tuple[nn.Module, FlatCall]:
        """Check the model against all its inputs, and give a copy of it and a call to trace."""
        model, any_size = self.model, self.case.dynamic_shapes is not None
        if isinstance(model, type):
            raise SourceError(f"the model is the class {model.__name__}; pass an instance of it")
        if not callable(model):
            raise SourceError(
                f"the {self.name} frontend cannot take a {type(model).__name__} as the model; "
                "pass an nn.Module or a callable, and then its inputs"
            )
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
            inputs = (node for node in nodes if node.op == "placeholder")
            if any(_name(user.target) in _NAN_TESTS for node in inputs for user in node.users):
                yield math.nan
            settings = [] if nodes else [v for k, v in vars(owner).items() if k[0] != "_"]
            for leaf in pytree.tree_leaves([settings, [(n.args, n.kwargs) for n in nodes]]):
                if type(leaf) in (int, float):
                    yield leaf

    def arguments(self, sample: Sample) -> list[Any]:
        return [values.numpy_view(tensor) for tensor in FlatCall(sample).tensors]

    def made_inputs(self) -> list[Sample]:
        return self.samples[:1]  # A torch model has no signature, and may take nothing.

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model), Sample(inputs, keywords))

    def run_in_float64(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model).double(), Sample(inputs, keywords))

    def run_with_undefined_casts(self, result: int, sample: Sample) -> Any:
        module, copies = (
            private_module(self.model),
            values.copied((sample.args, dict(sample.kwargs))),
        )
        with UndefinedCasts(result):
            return _called(module, Sample(*copies))

    def why_unspecified(self) -> Reason | None:
        def outputs() -> list[Any]:
            first = self.samples[0]
            args, kwargs = values.copied((first.args, dict(first.kwargs)))
            return values.flat_outputs(self.run(*args, **kwargs))

        return why_unspecified(outputs)


def _called(module: nn.Module, sample: Sample) -> Any:
    call = FlatCall(sample)
    args, kwargs = call.rebuilt(call.tensors)
    with torch.no_grad():
        return module(*args, **kwargs)


def _name(target: Any) -> str:
    return getattr(getattr(target, "overloadpacket", target), "__name__", str(target))
