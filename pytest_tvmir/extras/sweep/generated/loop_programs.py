"""Small TIR functions of loops, conditions, lets and integer arithmetic, as TVMScript."""

from __future__ import annotations

import ast
import copy
import random
import textwrap
from collections.abc import Iterator, Sequence

_SIZE = 16  # No loop counts this far, so a loop's variable is a valid index.
_HEAD = f"""@T.prim_func(s_tir=True)
def main(a: T.Buffer(({_SIZE},), "int32"), b: T.Buffer(({_SIZE},), "int32")):
"""
_DIVISIONS = ("T.floordiv", "T.floormod", "T.truncdiv", "T.truncmod")
_DIVISORS = (2, 2, 3, 4, 4, 8, -2, -3)
_COMPARISONS = ("<", "<", "<=", ">", ">=", "==", "!=")


def source_of(label: str) -> str:
    """Write a function that reads `a`, and reads and writes `b`. Every index is within bounds."""
    return _HEAD + textwrap.indent(_Writer(label).body(), "    ")


class _Writer:
    """A writer of one program. `known` lists the variables in scope, and `depth` limits nesting."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._count = 0
        self._buffers = ["a", "b"]

    def body(self) -> str:
        lines = []
        if self._chance(0.3):
            lines = [f't = T.alloc_buffer(({_SIZE},), "int32")', f"for i in range({_SIZE}):"]
            lines.append(f"    t[i] = {self._value(['i'], 1)}")
            self._buffers.append("t")
        lines += (self._loop([], 2) for _ in range(self._pick(1, 1, 2)))
        if "t" in self._buffers:
            lines += [f"for i in range({_SIZE}):", "    b[i] = b[i] + t[i]"]
        return "\n".join(lines) + "\n"

    def _pick(self, *choices: int) -> int:
        return self._random.choice(choices)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def _loop(self, known: Sequence[str], depth: int) -> str:
        variable = self._name("i")
        start = self._pick(0, 0, 0, 1, 3)
        extent = self._pick(1, 2, 3, 4, 4, 5, 8, 12)
        kind = self._random.choice(["range"] * 5 + ["T.unroll", "T.vectorized", "T.parallel"])
        known = [*known, variable]
        if kind in ("T.vectorized", "T.parallel"):
            # Its iterations must not depend on one another, so each has an element of its own.
            start = 0
            buffers = self._buffers
            self._buffers = ["a"]
            body = f"b[{variable}] = b[{variable}] + {self._value(known, 2)}"
            if self._chance(0.4):
                body = f"if {self._condition(known, 1)}:\n    {body}"
            self._buffers = buffers
        else:
            body = self._statements(known, depth - 1)
        head = f"for {variable} in {kind}({start}, {start + extent}):"
        return f"{head}\n{textwrap.indent(body, '    ')}"

    def _statements(self, known: Sequence[str], depth: int) -> str:
        lines = []
        known = list(known)
        if self._chance(0.3):
            value = self._random.choice([self._index, self._value])(known, 1)
            known.append(self._name("k"))
            lines.append(f"{known[-1]}: T.let[T.int32] = {value}")
        lines += (self._statement(known, depth) for _ in range(self._pick(1, 1, 2)))
        return "\n".join(lines)

    def _statement(self, known: Sequence[str], depth: int) -> str:
        kinds = ["store", "store", "if", "if", "loop"] if depth >= 0 else ["store"]
        kind = self._random.choice(kinds)
        if kind == "loop":
            return self._loop(known, depth)
        if kind == "store":
            element = self._element(self._random.choice(self._buffers[1:]), known)
            addition = self._random.choice([f"{element} + ", ""])
            return f"{element} = {addition}{self._value(known, 2)}"
        branches = [f"if {self._condition(known, 1)}:", "else:"][: self._pick(1, 1, 2)]
        bodies = (textwrap.indent(self._statements(known, depth - 1), "    ") for _ in branches)
        return "\n".join(f"{head}\n{body}" for head, body in zip(branches, bodies, strict=True))

    def _element(self, buffer: str, known: Sequence[str]) -> str:
        return f"{buffer}[T.floormod({self._index(known, self._pick(0, 1, 2))}, {_SIZE})]"

    def _index(self, known: Sequence[str], depth: int) -> str:
        """Write an integer expression. It has a variable in it, or Python would compute it."""
        if depth <= 0:
            return self._random.choice(known)
        first, second = self._index(known, depth - 1), self._index(known, depth - 1)
        number = self._pick(-8, -3, -1, 1, 2, 3, 4, 8)
        division = f"{self._random.choice(_DIVISIONS)}({{}}, {self._random.choice(_DIVISORS)})"
        return self._random.choice([
            f"({first} + {number})",
            f"({first} * {number} + {second})",
            f"({first} - {second})",
            division.format(first),
            division.format(f"{first} + {number}"),
            division.format(f"{first} * {number} + {second}"),
            f"{self._random.choice(['T.min', 'T.max'])}({first}, {number})",
        ])  # fmt: skip

    def _value(self, known: Sequence[str], depth: int) -> str:
        kinds = ["load", "index"]
        if depth > 0:
            kinds += ["sum", "sum", "choice"]
        kind = self._random.choice(kinds)
        if kind == "load":
            return self._element(self._random.choice(self._buffers), known)
        if kind == "index":
            return self._index(known, self._pick(1, 2, 2))
        first, second = self._value(known, depth - 1), self._value(known, depth - 1)
        if kind == "sum":
            return f"({first} {self._random.choice('++-')} {second})"
        choice = self._random.choice(["T.Select", "T.if_then_else"])
        return f"{choice}({self._condition(known, 0)}, {first}, {second})"

    def _condition(self, known: Sequence[str], depth: int) -> str:
        if depth and self._chance(0.3):
            first, second = self._condition(known, 0), self._condition(known, 0)
            return f"({first} {self._random.choice(['and', 'or'])} {second})"
        left = self._value(known, 0) if self._chance(0.3) else self._index(known, 1)
        right = self._random.choice([str(self._pick(-2, 0, 1, 2, 4, 7)), self._index(known, 1)])
        return f"{left} {self._random.choice(_COMPARISONS)} {right}"


def simpler(source: str) -> Iterator[str]:
    """Yield the program without each statement, and with each node replaced by one of its parts."""
    tree = ast.parse(source)
    for place, node in enumerate(_nodes_in_body(tree)):
        for choice in range(len(_replacements(node))):
            smaller = copy.deepcopy(tree)
            twin = _nodes_in_body(smaller)[place]
            _Replace(twin, _replacements(twin)[choice]).visit(smaller)
            yield ast.unparse(smaller)


def _nodes_in_body(tree: ast.Module) -> list[ast.AST]:
    (function,) = tree.body
    assert isinstance(function, ast.FunctionDef)
    return [node for statement in function.body for node in ast.walk(statement)]


def _replacements(node: ast.AST) -> Sequence[ast.AST | list[ast.stmt]]:
    if isinstance(node, ast.If):
        return [[], node.body]
    if isinstance(node, ast.stmt):
        return [[]]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("T.Select", "T.if_then_else"):
        return node.args[1:]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in (*_DIVISIONS, "T.min", "T.max"):
        return node.args[:1]
    return []


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST | list[ast.stmt]) -> None:
        self._old = old
        self._new = new

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        return self._new if node is self._old else self.generic_visit(node)
