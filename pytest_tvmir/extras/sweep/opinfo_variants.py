"""Variants of the samples in torch's operator database, or of calls made from an ATen schema."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.check.running.supervisor import guarded_map
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep import opinfo as suite
from pytest_tvmir.extras.sweep import opinfo_variations as vary
from pytest_tvmir.extras.sweep.opinfo_variations import Call
from pytest_tvmir.extras.sweep.variants import Variants, Variation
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
_MOST_SAMPLES = 8
_SECONDS = 10.0


def operators(name: str) -> dict[str, OpInfoVariants]:
    return {key: OpInfoVariants(key, each) for key, each in suite.operators("opinfo").items()}


def keywords(variants: OpInfoVariants) -> list[str]:
    return suite.keywords(variants.entry)


def from_schemas(edited: Collection[str], known: Collection[str]) -> dict[str, OpInfoVariants]:
    """Give variants for the edited operators. They are searched only if no OpInfo leads to them."""
    found = {}
    for key in edited:
        if key not in known and (op := AtenOperator.of(key)):
            found[key] = OpInfoVariants(key, suite.Operator(op, torch.float32))
            found[key].plain_tests = [("opinfo" if "." in key else "opinfo-fx", "")]
    return found


class OpInfoVariants(Variants[Call]):
    swept, searched, built, lowering_cost = 3, 50, 16, 2
    kinds_in_a_call = ("dtype", "shape", "scalar", "argument", "zero")

    def __init__(self, name: str, entry: suite.Operator) -> None:
        super().__init__(name, [(sweep, name) for sweep in _SWEEPS.values()])
        self.entry, self._op = entry, entry.op

    def _find_origins(self) -> dict[str, Call]:
        with seeded(self.operator):
            offered = suite.offered_samples(self.entry)
        calls = {n: Call((s.input, *s.args), s.kwargs, "export") for n, s in enumerate(offered)}
        usable = [n for n, call in calls.items() if all(map(_is_plain, call.tensors.values()))]
        chosen = [usable[n] for n in suite.chosen([offered[n] for n in usable], _MOST_SAMPLES)]
        chosen.sort(key=lambda n: (suite.oddity(offered[n]), _size(calls[n])))
        return {
            f"{n} through {frontend}": Call(calls[n].args, calls[n].kwargs, frontend)
            for n in chosen
            for frontend in _SWEEPS
        }

    def origins_from(self, sweeps: Collection[str]) -> list[str]:
        return [name for name, call in self.origins.items() if _SWEEPS[call.frontend] in sweeps]

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        return vary.optional_parameters(self._op)

    def _vary(self, draft: Call) -> Iterator[Variation[Call]]:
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
        return (Variation(kind, *pair) for kind, pairs in kinds.items() for pair in pairs)

    def _case_of(self, draft: Call) -> Case:
        end = len(draft.leaves) if draft.constant_from is None else draft.constant_from
        inputs = {place: tensor for place, tensor in draft.tensors.items() if place < end}

        def model(*tensors: Any) -> Any:
            call = draft.with_leaves(dict(zip(inputs, tensors, strict=True)))
            first, *args = call.args
            if draft.form == "op":
                return suite.called(self._op.op, first, *args, **call.kwargs)
            # fx traces a method only if it is looked up on the tensor.
            method = operator.methodcaller(
                getattr(self._op, draft.form).__name__, *args, **call.kwargs
            )
            return suite.called(method, first.clone() if draft.form == "inplace_variant" else first)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [inspect.Parameter(f"x{place}", kind) for place in range(len(inputs))]
        model.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
        dynamic = tuple(
            {
                n: torch.export.Dim.AUTO
                for n, size in enumerate(t.shape[: draft.dynamic_axes])
                if size > 1
            }
            for t in inputs.values()
        )
        call = suite.call_of(self._op.name, draft.args, draft.kwargs)
        return Case(
            model,
            tuple(inputs.values()),
            frontend=draft.frontend,
            options=draft.options,
            dynamic_shapes=dynamic if any(dynamic) else None,
            call=f"{call} through {draft.frontend}",
        )

    def _is_valid(self, draft: Call) -> bool:
        case = self._case_of(draft)
        with torch.no_grad():
            outputs = pytree.tree_leaves(case.model(*values.copied(case.inputs)))
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        return bool(tensors) and all(map(_is_plain, tensors))


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided
    return is_dense and values.dtype_name(tensor) in DTYPES and tensor.numel() <= MOST_ELEMENTS


def _size(call: Call) -> int:
    return sum(tensor.numel() for tensor in call.tensors.values())


class AtenOperator:
    """It stands in for an OpInfo. The export importer's keys have an overload, and fx's do not."""

    def __init__(self, key: str, schema: Any, function: Any) -> None:
        self.aten_name, self._schema, self.op = key.partition(".")[0], schema, function
        self.name = f"ops.aten.{key}" if "." in key else key

    @classmethod
    def of(cls, key: str) -> AtenOperator | None:
        name, _, overload = key.partition(".")
        packet = getattr(torch.ops.aten, name, None)
        if not isinstance(packet, torch._ops.OpOverloadPacket):
            return None
        operator = getattr(packet, overload or packet.overloads()[0], None)
        function = operator if overload else getattr(torch, name, None)
        return cls(key, operator._schema, function) if operator and function else None

    def sample_inputs(self, device: str, dtype: torch.dtype) -> Iterator[Any]:
        """Give the calls that torch accepts. Others may crash it, so they are tried in a child."""

        def is_valid(arguments: list[Any]) -> bool:
            with Attempt():
                self.op(*arguments)
                return True
            return False

        calls = list(self._calls())
        for first, *rest in itertools.compress(calls, guarded_map(is_valid, calls, _SECONDS)):
            yield SimpleNamespace(input=first, args=tuple(rest), kwargs={})

    def _calls(self) -> Iterator[list[Any]]:
        required = [each for each in self._schema.arguments if not each.has_default_value()]
        for shape in SCHEMA_SHAPES if required else ():
            others = [(s, "float32") for s in (shape, shape[::-1], shape[1:2])]
            others += [(shape, "int64"), ((2,), "int64"), (shape, "bool")]
            for other, number in itertools.product(others, (1, 2)):
                first = _argument(required[0], (shape, "float32"), number)
                yield [first, *(_argument(each, other, number) for each in required[1:])]


def _argument(argument: Any, tensor: tuple[Shape, str], number: int) -> Any:
    kind = str(argument.type)
    if kind.startswith("Optional"):
        return None
    values = {
        "Tensor": to_torch(example(*tensor)),
        "List[Tensor]": [to_torch(example(*tensor)), to_torch(example(*tensor))],
        "int": number,
        "List[int]": [number] * (argument.N or 1),
        "bool": number == 1,
    }
    return values.get(kind, number / 2)
