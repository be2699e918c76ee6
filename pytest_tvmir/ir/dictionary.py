"""What a program and its source contain. As a fuzzer's dictionary does, it guides the inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pytest_tvmir.core.signature import Formula, Size, Symbol, evaluate_size, symbol_values
from pytest_tvmir.ir.contents import Contents, Sizes
from pytest_tvmir.ir.input_uses import InputUses
from pytest_tvmir.ir.programs.base import Program

# Passing and comparing cost about as much as this many multiplications.
_WORK_OF_A_RUN, _WORK_OF_AN_ELEMENT = 2**20, 2**7


class Dictionary:
    def __init__(self, program: Program, source: Program) -> None:
        """`source` takes the inputs. It is the function before the passes, or else `program`."""
        self.program, self.source_program = program, source

    @cached_property
    def subject(self) -> Contents:
        return Contents(self.program.module)

    @cached_property
    def source(self) -> Contents:
        is_the_same = self.source_program.module is self.program.module
        return self.subject if is_the_same else Contents(self.source_program.module)

    @cached_property
    def uses(self) -> InputUses:
        return InputUses(self.source_program.module, self.source_program.variables())

    def work(self, arguments: Sequence[Any]) -> int:
        """Estimate the cost of one run and of judging it, in multiplications."""
        steps = sum(map(math.prod, self._evaluated(self.subject.loops, arguments)))
        tensors = map(math.prod, self.varying_shapes(arguments))
        elements = max([_elements_in(arguments), *tensors])
        return _WORK_OF_A_RUN + max(steps, 0) + _WORK_OF_AN_ELEMENT * elements

    def indexed_shapes(self, arguments: Sequence[Any]) -> list[list[int]]:
        return self._evaluated(list(self.uses.indexed_shapes), arguments)

    def varying_shapes(self, arguments: Sequence[Any]) -> list[list[int]]:
        """Work out the shapes that depend on the inputs. The order is the same for any inputs."""
        shapes = self.source.shapes | self.subject.shapes
        varying = [shape for shape in shapes if not all(isinstance(s, int) for s in shape)]
        return self._evaluated(varying, arguments)

    def longest_sum(self, arguments: Sequence[Any]) -> int:
        """Estimate the most terms that are added up for one result."""
        sums = (self._evaluated(each, arguments) for each in self.source.sums)
        return max((math.prod(a) // max(math.prod(b), 1) for a, b in sums), default=1) or 1

    def _evaluated(self, shapes: Sequence[Sizes], arguments: Sequence[Any]) -> list[list[int]]:
        known = symbol_values(self.source_program.parameters(), arguments)
        by_name = {symbol.name: value for symbol, value in known.items()}
        largest = max((n for n in known.values() if isinstance(n, int)), default=1)

        def value_of(symbol: Symbol | None) -> int:
            """A function that is called has symbols of its own, often with the caller's names."""
            return known.get(symbol, by_name.get(symbol.name, largest)) if symbol else largest

        def evaluated(size: Size) -> int:
            if not isinstance(size, Formula):
                return evaluate_size(size, value_of)
            try:
                return size.operation(*map(evaluated, size.operands)) if size.operation else largest
            except ZeroDivisionError:
                return 0

        return [list(map(evaluated, shape)) for shape in shapes]


def _elements_in(nest: Any) -> int:
    if isinstance(nest, list | tuple):
        return sum(map(_elements_in, nest))
    return math.prod(getattr(nest, "shape", ()))
