"""Make calls of a torch operator from its ATen schema alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from pytest_tvmir.check.running.batches import guarded_map
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.frontends.values import to_torch
from pytest_tvmir.tensors.variations import SCHEMA_SHAPES, Shape, example

_SECONDS = 10.0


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
