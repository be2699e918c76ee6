"""Print tuples and calls to operators, which Relax and Relay make alike."""

from __future__ import annotations

import re
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, kind_of
from pytest_tvmir.ir.text.defaults import DEFAULTS
from pytest_tvmir.ir.text.scalars import ScalarPrinter
from pytest_tvmir.ir.text.syntax import listed, tupled

LEAVES_DATAFLOW = "out"
_RESERVED_STEM = re.compile(rf"({LEAVES_DATAFLOW}(_\d+)*|s\d+|True|False|None|nan|inf|\d.*|)")


class OperatorPrinter(ScalarPrinter):
    def print_Tuple(self, node: Node) -> str:
        return tupled(map(self.show, node["fields"]))

    def print_TupleGetItem(self, node: Node) -> str:
        return f"{self.show(node['tuple_value'])}[{node['index']}]"

    print_relay_Tuple, print_relay_TupleGetItem = print_Tuple, print_TupleGetItem

    def operator_attributes(self, op: str, attrs: Any) -> list[str]:
        defaults = DEFAULTS.get(op, {})
        if attrs is None:
            return []
        if kind_of(attrs) == "DictAttrs":
            return [f"attrs={self.show(attrs)}"]
        keywords = []
        for name, value in Node(attrs).unread():
            is_void = name.endswith("dtype") and releases.dtype_name(value) is None
            text = "None" if is_void else self._operator_attribute(value)
            if text != defaults.get(name, "None"):
                keywords.append(f"{name}={text}")
        return keywords

    def _operator_attribute(self, value: Any) -> str:
        if isinstance(value, releases.Array | list):
            return listed(map(self._operator_attribute, value))
        return self.show(releases.unboxed(value))


def stem_for(name: str) -> str:
    """The name for a value made by the operator or function of this name."""
    stem = re.sub(r"\W", "_", name.rpartition(".")[2], flags=re.ASCII)
    return f"call_{stem}" if _RESERVED_STEM.fullmatch(stem) else stem
