"""Print Relay's types and data type definitions."""

from __future__ import annotations

import functools
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, kind_of
from pytest_tvmir.ir.text.operators import OperatorPrinter
from pytest_tvmir.ir.text.syntax import call, identifier, listed, short_dtype


@functools.cache
def prelude_names() -> frozenset[str]:
    """Its functions and types, which importers add whether they use them or not."""
    from tvm.relay.prelude import Prelude

    module = Prelude(tvm.IRModule()).mod
    return frozenset(
        str(v.name_hint) for v in (*module.get_global_vars(), *module.get_global_type_vars())
    )


class RelayTypePrinter(OperatorPrinter):
    index_dtype = "int32"
    _is_inferred = False

    def inferred(self, ty: Any) -> str:
        """A type that follows from the program, where the width of a size means nothing."""
        self._is_inferred = True
        text = self.show(ty)
        self._is_inferred = False
        return text

    def data_type(self, name: str, definition: Any) -> None:
        with self.out.block(
            f"class {identifier(name)}{self.type_parameters(definition.type_vars)}"
        ):
            for constructor in definition.constructors:
                self.out.add(
                    call(identifier(constructor.name_hint), *map(self.show, constructor.inputs))
                )

    def type_parameters(self, variables: Any) -> str:
        return self.show(variables) if variables else ""

    def print_relay_TensorType(self, node: Node) -> str:
        sizes = [
            str(size.value) if self._is_inferred and kind_of(size) == "IntImm" else self.show(size)
            for size in node["shape"]
        ]
        return short_dtype(releases.dtype_name(node["dtype"]) or "Tensor") + listed(sizes)

    def print_Any(self, node: Node) -> str:
        return "?"

    def print_PrimFuncType(self, node: Node) -> str:
        generic = self.type_parameters(node["type_params"])
        parts = [self.show(node["arg_types"]), self.show(node["ret_type"])]
        if constraints := node["type_constraints"]:
            parts.append(self.show(constraints))
        return f"Callable{generic}{listed(parts)}"

    def print_TypeVar(self, node: Node) -> str:
        node.skip("name_hint")
        if identity(node.obj) not in self.names:
            self.names[identity(node.obj)] = self.numbered(
                "T", f"_kind{kind}" if (kind := node["kind"]) else ""
            )
        node.skip("kind")
        return self.names[identity(node.obj)]

    def print_GlobalTypeVar(self, node: Node) -> str:
        node.skip("kind")
        self.mentions.add(str(node["name_hint"]))
        return identifier(node["name_hint"])

    def print_TypeCall(self, node: Node) -> str:
        return self.show(node["func"]) + self.type_parameters(node["args"])

    def print_relay_RefType(self, node: Node) -> str:
        return f"Ref[{self.show(node['value'])}]"

    def print_relay_Constructor(self, node: Node) -> str:
        node.skip("inputs", "tag")  # They are in the type's definition.
        return f"{self.show(node['belong_to'])}.{identifier(node['name_hint'])}"
