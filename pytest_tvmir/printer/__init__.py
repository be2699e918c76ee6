"""The normal form of an IRModule. docs/normal-form.md specifies it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tvm

from pytest_tvmir.ir.arrays import to_runtime
from pytest_tvmir.ir.releases import Node, attrs_dict, kind_of
from pytest_tvmir.printer.base import Printer, call, identifier, tupled
from pytest_tvmir.printer.relax import RelaxPrinter
from pytest_tvmir.printer.relay import RelayPrinter, prelude_names
from pytest_tvmir.printer.tensors import TensorPrinter
from pytest_tvmir.printer.tir import TirPrinter
from pytest_tvmir.tensors.comparison import Array

_PRINTERS: dict[str | None, type[RelaxPrinter | RelayPrinter | TirPrinter]] = {
    "Function": RelaxPrinter,
    "relay.Function": RelayPrinter,
    "PrimFunc": TirPrinter,
}


@dataclass(frozen=True)
class NormalForm:
    text: str
    ops: tuple[str, ...]
    numbers: tuple[float, ...]
    """The scalar constants."""
    functions: Mapping[str, str]
    """The text of each."""
    mentions: Mapping[str, set[str]]
    """For each function, the global names in it."""

    def reached_from(self, name: str) -> set[str]:
        """A function, and those that it may call."""
        found, pending = set(), [name]
        while pending:
            if (name := pending.pop()) in self.functions and name not in found:
                found.add(name)
                pending += self.mentions[name]
        return found


def normal_form(
    module: Any,
    weights: Mapping[str, Array] | None = None,
    shares_storage: bool = False,
    supplied: Mapping[str, Any] | None = None,
) -> NormalForm:
    """Print a module. Constants that are among `weights` print as their names.

    `supplied` has the tensors that the importer returned beside the module, by parameter.
    """
    tensors = TensorPrinter(weights or {}, shares_storage)
    node = Node(module)
    functions, types = (
        {str(var.name_hint): value for var, value in (node[field] or {}).items()}
        for field in ("functions", "type_definitions")
    )
    # Relay's prelude, known by its list type, is printed only as far as it is used.
    names = functions.keys() | types.keys()
    pending = set(names - prelude_names() if "List" in types else names)
    printed: dict[tuple[bool, bool, str], Printer] = {}
    done = set()
    while pending:
        done.add(name := pending.pop())
        for is_type, definitions in ((False, functions), (True, types)):
            if name in definitions:
                printer = _definition(name, definitions[name], is_type, tensors)
                printed[is_type, name != "main", name] = printer
                pending |= printer.mentions - done
    printers = [_module_header(node, tensors), *(printed[key] for key in sorted(printed))]
    texts = {printer: printer.out.text() for printer in printers}
    by_name = {name: printer for (is_type, _, name), printer in printed.items() if not is_type}
    # With no named weights these are the test's own values, which print no more than inputs do.
    beside = "".join(
        call("supplied", f"{identifier(name)}={_supplied(tensor, tensors)}") + "\n"
        for name, tensor in (supplied.items() if supplied and weights else ())
    )
    return NormalForm(
        "\n".join(filter(None, [*texts.values(), beside])),
        tuple(op for printer in printers for op in printer.ops),
        (*tensors.numbers, *(number for printer in printers for number in printer.numbers)),
        {name: texts[printer] for name, printer in by_name.items()},
        {name: printer.mentions for name, printer in by_name.items()},
    )


def _supplied(value: Any, tensors: TensorPrinter) -> str:
    if isinstance(value, list | tuple):
        return tupled(_supplied(item, tensors) for item in value)
    return tensors(to_runtime(value, tvm.cpu()))


def _definition(name: str, value: Any, is_type: bool, tensors: TensorPrinter) -> Printer:
    if is_type:
        (type_printer := RelayPrinter(tensors)).data_type(name, value)
        return type_printer
    printer = _PRINTERS.get(kind_of(value), RelaxPrinter)(tensors)
    if kind_of(value) in _PRINTERS:
        printer.global_function(name, value)
    else:
        printer.out.add(f"{identifier(name)} = {printer.show(value)}")
    return printer


def _module_header(node: Node, tensors: TensorPrinter) -> Printer:
    printer = RelaxPrinter(tensors)
    for field, value in node.unread():
        if not hasattr(value, "items"):
            arguments = [] if value is None else [printer.show(value)]
        else:
            arguments = printer.keywords(attrs_dict(value))
        if arguments:
            printer.out.add(call(f"Module.{field}", *arguments))
    return printer
