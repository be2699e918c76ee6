"""What the frontends that start from PyTorch share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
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
from pytest_tvmir.frontends.torch.choices import Choosing
from pytest_tvmir.frontends.torch.copies import private_module
from pytest_tvmir.frontends.torch.randomness import why_unspecified
from pytest_tvmir.tensors.effects import has_the_same_bits

_SMALL_TENSOR = 4
_NAN_TESTS = {"isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num"}


class TorchFrontend(Frontend):
    """`model` is the user's own, and is never traced or run: copies are."""

    framework = "PyTorch"
    framework_version = "torch " + ".".join(torch.__version__.split(".")[:2])
    has_effects = has_open_results = True

    @property
    def checks_its_inputs(self) -> bool:
        return True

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
        if (module := self.graph_module()) is None:
            return
        for owner in module.modules():
            if isinstance(owner, torch.fx.GraphModule):
                yield from _numbers_in(owner.graph)
            else:
                settings = [value for name, value in vars(owner).items() if name[0] != "_"]
                yield from (n for n in pytree.tree_leaves(settings) if type(n) in (int, float))
        for tensor in self.own_tensors():
            if isinstance(tensor, torch.Tensor) and tensor.numel() <= _SMALL_TENSOR:
                yield from filter(math.isfinite, values.numpy_view(tensor).real.astype(float).flat)

    def own_tensors(self) -> Iterable[Any]:
        """Give the weights, and the tensors that the model makes of literals."""
        return self.graph_module().state_dict().values()

    def arguments(self, sample: Sample) -> list[Any]:
        return [values.numpy_view(tensor) for tensor in FlatCall(sample).tensors]

    def made_inputs(self) -> list[Sample]:
        return self.samples[:1]  # A torch model has no signature, and may take nothing.

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model), Sample(inputs, keywords))

    def run_in_float64(self, /, *inputs: Any, **keywords: Any) -> Any:
        return _called(private_module(self.model).double(), Sample(inputs, keywords))

    def run_with_choice(self, choice: int, sample: Sample) -> Any:
        module, copies = private_module(self.model), _copied(sample)
        with Choosing(choice):
            return _called(module, copies)

    def run_twice(self, sample: Sample) -> tuple[Any, list[str]]:
        module = private_module(self.model)
        before = values.weights_of(private_module(self.model, share_parameters=True))
        _called(module, _copied(sample))
        outputs = _called(module, _copied(sample))
        after = values.weights_of(module)
        kept = {
            name for name in after if has_the_same_bits(after[name], before.get(name, after[name]))
        }
        return outputs, sorted(after.keys() - kept)

    def why_unspecified(self) -> Reason | None:
        def outputs() -> list[Any]:
            first = _copied(self.samples[0])
            return values.flat_outputs(self.run(*first.args, **first.kwargs))

        return why_unspecified(outputs)


def _numbers_in(graph: torch.fx.Graph) -> Iterator[float]:
    for node in graph.nodes:
        if node.op == "placeholder" and any(_name(u.target) in _NAN_TESTS for u in node.users):
            yield math.nan
        yield from (
            n for n in pytree.tree_leaves((node.args, node.kwargs)) if type(n) in (int, float)
        )


def _copied(sample: Sample) -> Sample:
    return Sample(*values.copied((sample.args, dict(sample.kwargs))))


def _called(module: nn.Module, sample: Sample) -> Any:
    call = FlatCall(sample)
    args, kwargs = call.rebuilt(call.tensors)
    with torch.no_grad():
        return module(*args, **kwargs)


def _name(target: Any) -> str:
    return getattr(getattr(target, "overloadpacket", target), "__name__", str(target))
