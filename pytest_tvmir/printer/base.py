"""What the printers of all dialects share: attributes, reflection, lines, names and spelling."""

from __future__ import annotations

import functools
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of

_DTYPE = re.compile(r"(float|bfloat|int|uint)(\d+(?:x\d+)?)")
_DTYPE_LETTERS = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u"}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLACEHOLDER = re.compile("\0([0-9]+)\0")  # Quoting keeps NUL out of every other text.

# Passes that outline a function name its parameters after TVM's numbered variables.
_GENERATED_NAME = re.compile(r"[lg]v\d*(_\d+)*")
_LITERALS = ("IntImm", "FloatImm", "StringImm")


class Printer:
    """Prints one function. A method `print_<Kind>` returns the text of a Node of that kind."""

    def __init__(self, tensor: Callable[[Any], str]) -> None:
        self.tensor = tensor
        self.out = Listing()
        self.ops: list[str] = []
        self.mentions: set[str] = set()
        """The global functions and types that the text refers to."""
        self.names: dict[int, str] = {}
        """The name or placeholder of each variable and bound value, by its identity."""
        self._reflecting: set[int] = set()
        self._counts: dict[str, int] = defaultdict(int)

    def show(self, value: Any) -> str:
        """Return the text of anything that can be found in the IR."""
        if releases.is_node(value):
            node = Node(value)
            handler = getattr(self, "print_" + node.kind.replace(".", "_"), None)
            if handler is None:
                return self.reflect(node)
            return self.with_unread(handler(node), node)
        if isinstance(value, str | releases.DataType):
            return quoted(str(value))
        if isinstance(value, releases.Tensor):
            return self.tensor(value)
        if isinstance(value, releases.Map | dict):
            return self._mapping(value, self.show)
        if isinstance(value, releases.Array | releases.Shape | list | tuple):
            return listed(map(self.show, value))
        if value is None or isinstance(value, bool | int | float | bytes):
            return repr(value)
        if "0x" in repr(value):  # The repr of a foreign object may hold its address.
            return call(type(value).__name__)
        return call(type(value).__name__, quoted(repr(value)))

    def attribute(self, value: Any) -> str:
        """Return the text of a value in a free-form attribute, where 1 and IntImm(1) differ."""
        value = releases.unboxed(value)
        if isinstance(value, releases.Map | dict):
            return self._mapping(value, self.attribute)
        if isinstance(value, releases.Array | list | tuple):
            return listed(map(self.attribute, value))
        if kind_of(value) in _LITERALS:
            dtype = "StringImm" if isinstance(value.value, str) else releases.scalar_dtype(value)
            return call(short_dtype(str(dtype)), self.show(value.value))
        return self.show(value)

    def _mapping(self, mapping: Any, show: Callable[[Any], str]) -> str:
        # Keys first: printing a value may number a symbol, and must not do so in hash order.
        items = sorted(((show(key), value) for key, value in mapping.items()), key=lambda i: i[0])
        return "{" + ", ".join(f"{key}: {show(value)}" for key, value in items) + "}"

    def keywords(self, attrs: dict[str, Any]) -> list[str]:
        return [f"{identifier(name)}={self.attribute(attrs[name])}" for name in sorted(attrs)]

    def reflect(self, node: Node) -> str:
        """Return the kind and every field of a node that has no method of its own."""
        key = identity(node.obj)
        if key in self._reflecting:
            return call(node.kind, "...")
        self._reflecting.add(key)
        text = call(node.kind, *self.unread(node))
        self._reflecting.remove(key)
        return text

    def unread(self, node: Node) -> list[str]:
        return [f"{name}={self.show(value)}" for name, value in node.unread() if value is not None]

    def with_unread(self, text: str, *nodes: Node) -> str:
        """Add the fields that a later TVM has given to nodes that the printer knows."""
        for node in nodes:
            node.skip("ty")  # An expression's type follows from its operands.
        fields = [field for node in nodes for field in self.unread(node)]
        return call("with_fields", text, *fields) if fields else text

    def add_unread(self, node: Node) -> None:
        """Add a line with the unknown fields of a node that is itself printed as lines."""
        text = self.with_unread(node.kind, node)
        if text != node.kind:
            self.out.add(text)

    def name_parameters(self, parameters: Iterable[Any]) -> list[str]:
        names = []
        for index, parameter in enumerate(parameters):
            given = releases.name_of(parameter)
            stem = name = f"p{index}" if _GENERATED_NAME.fullmatch(given) else identifier(given)
            count = 1
            while name in self.out.reserved:  # Parameters may share a name.
                count += 1
                name = f"{stem}@{count}"
            self.out.reserved.add(name)
            self.names[identity(parameter)] = name
            names.append(name)
        return names

    def numbered(self, prefix: str, suffix: str = "") -> str:
        """Return a name that is never used again in this function: s0, s1 and so on."""
        while True:
            name = f"{prefix}{self._counts[prefix]}{suffix}"
            self._counts[prefix] += 1
            if name not in self.out.reserved:
                self.out.reserved.add(name)
                return name

    def linkage(self, name: str, attrs: dict[str, Any]) -> None:
        """Mark a function that has no symbol, and drop the symbol that only repeats its name."""
        if "global_symbol" not in attrs:
            self.out.add("@private")
        elif attrs["global_symbol"] == name:
            del attrs["global_symbol"]

    def print_GlobalVar(self, node: Node) -> str:
        self.mentions.add(str(node["name_hint"]))
        return "Module." + identifier(node["name_hint"])

    def print_DictAttrs(self, node: Node) -> str:
        node.skip("__dict__")
        return self.attribute(attrs_dict(node.obj))

    def print_Op(self, node: Node) -> str:
        return self._only_name("Op", node)

    def print_TargetKind(self, node: Node) -> str:
        return self._only_name("TargetKind", node)

    def print_EnvFunc(self, node: Node) -> str:
        return self._only_name("EnvFunc", node)

    def _only_name(self, kind: str, node: Node) -> str:
        """Print an entry of one of TVM's registries, whose other fields follow from its name."""
        text = call(kind, quoted(releases.registry_name(node["name"])))
        node.skip_rest()
        return text


class Listing:
    """The lines of one function.

    A value's name depends on where it is last used, which is unknown while its line is written. So
    lines hold placeholders, and `text` names them in one further pass.
    """

    def __init__(self) -> None:
        self.reserved: set[str] = set()
        """Names that no placeholder may take."""
        self._lines: list[str | None] = []
        self._indent = ""
        self._stems: list[str] = []

    def placeholder(self, stem: str) -> str:
        self._stems.append(stem)
        return f"\0{len(self._stems) - 1}\0"

    def add(self, line: str) -> None:
        self._lines.append(self._indent + line)

    def leave_room(self) -> int:
        """Keep a place for a line that `fill` may write later at the same depth."""
        self._lines.append(None)
        return len(self._lines) - 1

    def fill(self, place: int, line: str) -> None:
        self._lines[place] = self._indent + line

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head}:")
        outer, length = self._indent, len(self._lines)
        self._indent += "    "
        yield
        if len(self._lines) == length:
            self.add("pass")
        self._indent = outer

    def text(self) -> str:
        # The odd parts of each split line are its placeholders.
        lines = [_PLACEHOLDER.split(line) for line in self._lines if line is not None]
        last_line = {value: row for row, parts in enumerate(lines) for value in parts[1::2]}
        pool = _NamePool(self.reserved)
        names: dict[str, str] = {}
        for row, parts in enumerate(lines):
            values = dict.fromkeys(parts[1::2])
            new = [value for value in values if value not in names]
            # Operands that die here give their names up first, for the result to take.
            for value in values:
                if value in names and last_line[value] == row:
                    pool.release(names[value])
            for value in new:
                names[value] = pool.take(self._stems[int(value)])
            for value in new:
                if last_line[value] == row:
                    pool.release(names[value])
            parts[1::2] = [names[value] for value in parts[1::2]]
        return "".join("".join(parts) + "\n" for parts in lines)


class _NamePool:
    """Hands out `stem`, `stem_2`, `stem_3` and so on: always the first that is free."""

    def __init__(self, reserved: set[str]) -> None:
        self._reserved = reserved
        self._live: dict[str, tuple[str, int]] = {}
        self._released: dict[str, list[int]] = defaultdict(list)
        self._highest: dict[str, int] = defaultdict(int)

    def take(self, stem: str) -> str:
        released, clashes = self._released[stem], []
        while True:
            if released:
                number = heapq.heappop(released)
            else:
                self._highest[stem] += 1
                number = self._highest[stem]
            name = stem if number == 1 else f"{stem}_{number}"
            if name in self._live:  # Another stem may have it, as item 2 of a tuple does.
                clashes.append(number)
            elif name not in self._reserved:
                break
        for clash in clashes:
            heapq.heappush(released, clash)
        self._live[name] = stem, number
        return name

    def release(self, name: str) -> None:
        stem, number = self._live.pop(name)
        heapq.heappush(self._released[stem], number)


@functools.cache
def short_dtype(name: str) -> str:
    match = _DTYPE.fullmatch(name)
    return _DTYPE_LETTERS[match[1]] + match[2] if match else name


def quoted(text: str) -> str:
    """Write a string literal on one line, in ASCII so that no editor alters it."""
    return json.dumps(str(text))


def identifier(name: str) -> str:
    """Write a name as it is, or between backticks if it would not read as one word."""
    if _IDENTIFIER.fullmatch(name):
        return str(name)
    return "`" + quoted(name)[1:-1].replace("`", r"\u0060") + "`"


def call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(arguments)})"


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def tupled(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
