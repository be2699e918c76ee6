"""Variants of the samples in torch's operator database, or of calls made from an ATen schema."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.core.case import Case
from pytest_tvmir.extras.sweep import opinfo as suite
from pytest_tvmir.extras.sweep import opinfo_variations as vary
from pytest_tvmir.extras.sweep.opinfo_variations import TorchCall
from pytest_tvmir.extras.sweep.variants import TIME_LIMIT, Variants, Variation, keep_valid
from pytest_tvmir.extras.sweep.variations import (
    DTYPES,
    MOST_ELEMENTS,
    SCHEMA_SHAPES,
    Shape,
    example,
)
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.values import to_torch
from pytest_tvmir.tensors.portable import seeded

_SWEEPS = {"export": "opinfo", "fx": "opinfo-fx"}
_MOST_SAMPLES = 8  # With more origins, each gets fewer of an operator's variants.


def operators(name: str) -> dict[str, OpInfoVariants]:
    return {key: OpInfoVariants(key, each) for key, each in suite.operators("opinfo").items()}


def keywords(variants: OpInfoVariants) -> list[str]:
    return suite.keywords(variants.entry)


def from_schemas(edited: Collection[str], known: Collection[str]) -> dict[str, OpInfoVariants]:
    """Return variants for the edited operators. They are searched if no OpInfo leads to them."""
    found = {}
    for key in edited:
        if key in known:
            continue
        if op := _AtenOperator.of(key):
            found[key] = OpInfoVariants(key, suite.OpInfoEntry(op, torch.float32))
            found[key].plain_tests = [("opinfo" if "." in key else "opinfo-fx", "")]
    return found


class OpInfoVariants(Variants[TorchCall]):
    swept = 3
    searched = 50
    built = 16
    lowering_cost = 2
    kinds_in_a_call = ("dtype", "shape", "scalar", "argument", "zero")

    def __init__(self, name: str, entry: suite.OpInfoEntry) -> None:
        super().__init__(name, [(sweep, name) for sweep in _SWEEPS.values()])
        self.entry = entry
        self._op = entry.op

    def _find_origins(self) -> dict[str, TorchCall]:
        with seeded(self.operator):
            offered = suite.offered_samples(self.entry)
        calls = [TorchCall((each.input, *each.args), each.kwargs, "export") for each in offered]
        usable = [n for n, call in enumerate(calls) if all(map(_is_plain, call.tensors.values()))]
        chosen = [usable[n] for n in suite.chosen([offered[n] for n in usable], _MOST_SAMPLES)]
        chosen.sort(key=lambda n: (suite.oddity(offered[n]), _size(calls[n])))
        return {
            f"{n} through {frontend}": replace(calls[n], frontend=frontend)
            for n, frontend in itertools.product(chosen, _SWEEPS)
        }

    def origins_from(self, sweeps: Collection[str]) -> list[str]:
        return [name for name, call in self.origins.items() if _SWEEPS[call.frontend] in sweeps]

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        return vary.optional_parameters(self._op)

    def _vary(self, draft: TorchCall) -> Iterator[Variation[TorchCall]]:
        kinds = {
            "dtype": vary.dtypes(draft),
            "shape": vary.shapes(draft),
            "values": vary.values(draft),
            "scalar": vary.scalars(draft),
            "constants": vary.constants(draft),
            "dynamic": vary.dynamic_shapes(draft),
            "argument": vary.arguments(draft, list(self.origins.values()), self._defaults),
            "option": vary.importer_options(draft),
            "form": vary.forms(draft, self._op),
        }
        if self.is_searched:
            kinds["zero"] = vary.zero_arguments(draft, self._defaults)
        for kind, pairs in kinds.items():
            for name, varied in pairs:
                yield Variation(kind, name, varied)

    def _case_of(self, draft: TorchCall) -> Case:
        end = len(draft.leaves) if draft.constant_from is None else draft.constant_from
        inputs = {place: tensor for place, tensor in draft.tensors.items() if place < end}

        def model(*tensors: Any) -> Any:
            call = draft.with_leaves(dict(zip(inputs, tensors, strict=True)))
            first, *args = call.args
            if draft.form == "op":
                return suite.called(self._op.op, first, *args, **call.kwargs)
            # fx traces a method only if it is looked up on the tensor.
            name = getattr(self._op, draft.form).__name__
            if draft.form == "inplace_variant":
                first = first.clone()
            return suite.called(operator.methodcaller(name, *args, **call.kwargs), first)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [inspect.Parameter(f"x{place}", kind) for place in range(len(inputs))]
        model.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
        dynamic = tuple(_dynamic_sizes(tensor, draft.dynamic_axes) for tensor in inputs.values())
        call = suite.call_of(self._op.name, draft.args, draft.kwargs)
        return Case(
            model,
            tuple(inputs.values()),
            frontend=draft.frontend,
            options=draft.options,
            dynamic_shapes=dynamic if any(dynamic) else None,
            call=f"{call} through {draft.frontend}",
        )

    def _is_valid(self, draft: TorchCall) -> bool:
        case = self._case_of(draft)
        with torch.no_grad():
            outputs = pytree.tree_leaves(case.model(*values.copied(case.inputs)))
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        return bool(tensors) and all(map(_is_plain, tensors))


def _dynamic_sizes(tensor: torch.Tensor, axes: int) -> dict[int, Any]:
    sizes = enumerate(tensor.shape[:axes])
    return {axis: torch.export.Dim.AUTO for axis, size in sizes if size > 1}


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided
    return is_dense and values.dtype_name(tensor) in DTYPES and tensor.numel() <= MOST_ELEMENTS


def _size(call: TorchCall) -> int:
    return sum(tensor.numel() for tensor in call.tensors.values())


class _AtenOperator:
    """It stands in for an OpInfo. The export importer's keys have an overload, and fx's do not."""

    def __init__(self, key: str, schema: Any, function: Any) -> None:
        self.aten_name = key.partition(".")[0]
        self.op = function
        self._schema = schema
        self.name = f"ops.aten.{key}" if "." in key else key

    @classmethod
    def of(cls, key: str) -> _AtenOperator | None:
        name, _, overload = key.partition(".")
        packet = getattr(torch.ops.aten, name, None)
        if not isinstance(packet, torch._ops.OpOverloadPacket):
            return None
        operator = getattr(packet, overload or packet.overloads()[0], None)
        function = operator if overload else getattr(torch, name, None)
        return cls(key, operator._schema, function) if operator and function else None

    def sample_inputs(self, device: str, dtype: torch.dtype) -> Iterator[Any]:
        """Yield the calls that torch accepts, as an OpInfo does."""

        def is_valid(arguments: list[Any]) -> bool:
            self.op(*arguments)
            return True

        for first, *rest in keep_valid(list(self._calls()), is_valid, TIME_LIMIT):
            yield SimpleNamespace(input=first, args=tuple(rest), kwargs={})

    def _calls(self) -> Iterator[list[Any]]:
        required = [each for each in self._schema.arguments if not each.has_default_value()]
        if not required:
            return
        for shape in SCHEMA_SHAPES:
            others = [(s, "float32") for s in (shape, shape[::-1], shape[1:2])]
            others += [(shape, "int64"), ((2,), "int64"), (shape, "bool")]
            for other, number in itertools.product(others, (1, 2)):
                first = _argument(required[0], (shape, "float32"), number)
                yield [first, *(_argument(each, other, number) for each in required[1:])]


def _argument(argument: Any, tensor: tuple[Shape, str], number: int) -> Any:
    kind = str(argument.type)
    if kind.startswith("Optional"):
        return None
    by_type = {
        "Tensor": to_torch(example(*tensor)),
        "List[Tensor]": [to_torch(example(*tensor)), to_torch(example(*tensor))],
        "int": number,
        "List[int]": [number] * (argument.N or 1),
        "bool": number == 1,
    }
    return by_type.get(kind, number / 2)
