"""Print an IRModule in a normal form, which docs/normal-form.md specifies.

The text is the same on each release of TVM, and a small change to the IR changes few of its lines.
No field goes unprinted: a field or a kind of node that no printer knows is printed by reflection.

Read `base` first. `expressions` extends its Printer with what the dialects share, and `relax`,
`relay` and `tir` each print the functions of one dialect. `tensors` prints the constants.
"""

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
    functions: Mapping[str, str]
    """The text of each function, by its name."""
    mentions: Mapping[str, set[str]]
    """For each function, the global names in it."""

    def reached_from(self, name: str) -> set[str]:
        """Return the names of a function and of all those that it may call."""
        found, pending = set(), [name]
        while pending:
            name = pending.pop()
            if name in self.functions and name not in found:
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
    functions, types = _print_definitions(node, tensors)
    printers = [_print_header(node, tensors), *_in_order(functions), *_in_order(types)]
    texts = {printer: printer.out.text() for printer in printers}
    # With no named weights these are the test's own values, which print no more than inputs do.
    footer = ""
    if supplied and weights:
        for name, tensor in supplied.items():
            footer += f"supplied({identifier(name)}={_supplied_text(tensor, tensors)})\n"
    return NormalForm(
        text="\n".join(filter(None, [*texts.values(), footer])),
        ops=tuple(op for printer in printers for op in printer.ops),
        functions={name: texts[printer] for name, printer in functions.items()},
        mentions={name: printer.mentions for name, printer in functions.items()},
    )


def _print_definitions(
    module: Node, tensors: TensorPrinter
) -> tuple[dict[str, Printer], dict[str, Printer]]:
    """Return the printer of each function, and that of each of Relay's data types."""
    functions = _by_name(module["functions"])
    types = _by_name(module["type_definitions"])
    pending = functions.keys() | types.keys()
    # Relay's prelude, known by its list type, is printed only as far as it is used.
    if "List" in types:
        pending -= prelude_names()
    function_printers: dict[str, Printer] = {}
    type_printers: dict[str, Printer] = {}
    done = set()
    while pending:
        name = pending.pop()
        done.add(name)
        if name in functions:
            function_printers[name] = _print_function(name, functions[name], tensors)
            pending |= function_printers[name].mentions - done
        if name in types:
            type_printers[name] = printer = RelayPrinter(tensors)
            printer.data_type(name, types[name])
            pending |= printer.mentions - done
    return function_printers, type_printers


def _by_name(definitions: Any) -> dict[str, Any]:
    return {str(var.name_hint): value for var, value in (definitions or {}).items()}


def _in_order(printers: dict[str, Printer]) -> list[Printer]:
    """Put main first, and sort the others by name."""
    return [printers[name] for name in sorted(printers, key=lambda name: (name != "main", name))]


def _print_function(name: str, function: Any, tensors: TensorPrinter) -> Printer:
    printer = _PRINTERS.get(kind_of(function), RelaxPrinter)(tensors)
    if kind_of(function) in _PRINTERS:
        printer.global_function(name, function)
    else:
        printer.out.add(f"{identifier(name)} = {printer.show(function)}")
    return printer


def _print_header(module: Node, tensors: TensorPrinter) -> Printer:
    """Print the fields of a module other than its definitions, which must have been read."""
    printer = RelaxPrinter(tensors)
    for field, value in module.unread():
        if hasattr(value, "items"):
            if keywords := printer.keywords(attrs_dict(value)):
                printer.out.add(call(f"Module.{field}", *keywords))
        elif value is not None:
            printer.out.add(call(f"Module.{field}", printer.show(value)))
    return printer


def _supplied_text(value: Any, tensors: TensorPrinter) -> str:
    if isinstance(value, list | tuple):
        return tupled(_supplied_text(item, tensors) for item in value)
    return tensors(to_runtime(value, tvm.cpu()))
