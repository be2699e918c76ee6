"""The normal form of an IRModule. docs/normal-form.md specifies it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_tvmir.dialects.releases import Node, kind_of
from pytest_tvmir.dialects.text.base import attrs_dict
from pytest_tvmir.dialects.text.relax import RelaxPrinter
from pytest_tvmir.dialects.text.syntax import call, identifier
from pytest_tvmir.dialects.text.tensors import TensorPrinter
from pytest_tvmir.dialects.text.tir import TirPrinter
from pytest_tvmir.numerics import Array

_PRINTERS: dict[str | None, type[RelaxPrinter | TirPrinter]] = {
    "Function": RelaxPrinter,
    "PrimFunc": TirPrinter,
}


@dataclass(frozen=True)
class NormalForm:
    text: str
    ops: tuple[str, ...]


def normal_form(
    module: Any, weights: Mapping[str, Array] | None = None, shares_storage: bool = False
) -> NormalForm:
    """Print a module. Constants that are among `weights` print as their names."""
    tensors = TensorPrinter(weights or {}, shares_storage)
    node = Node(module)
    functions = {str(var.name_hint): function for var, function in node["functions"].items()}
    parts = [_module_header(node, RelaxPrinter(tensors))]
    ops: list[str] = []
    for name in sorted(functions, key=lambda name: (name != "main", name)):
        function = functions[name]
        printer = _PRINTERS.get(kind_of(function), RelaxPrinter)(tensors)
        if kind_of(function) in _PRINTERS:
            printer.global_function(name, function)
        else:
            printer.out.add(f"{identifier(name)} = {printer.show(function)}")
        parts.append(printer.out.text())
        ops += printer.ops
    return NormalForm("\n".join(filter(None, parts)), tuple(ops))


def _module_header(node: Node, printer: RelaxPrinter) -> str:
    for field, value in node.unread():
        if entries := attrs_dict(value) if hasattr(value, "items") else value:
            if isinstance(entries, dict):
                printer.out.add(call(f"Module.{field}", *printer.keywords(entries)))
            else:
                printer.out.add(call(f"Module.{field}", printer.show(value)))
    return printer.out.text()
