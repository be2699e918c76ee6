"""A Relax function while it is being generated, and the random choices that go into it."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tvm
from tvm import relax

from pytest_tvmir.core.errors import Classified
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, RelaxTensor, identity

T = TypeVar("T")
Size = Any
"""An int, or a symbolic size."""


class Unfit(Classified):
    """The operator does not take this operand, so the program must be drawn again."""


def sizes(value: Any) -> list[Size]:
    return [getattr(size, "value", size) for size in Node(value)["ty"].shape]


def dtype_of(value: Any) -> str:
    return str(releases.dtype_name(Node(value)["ty"].dtype))


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def static(size: Size) -> int:
    if not isinstance(size, int):
        raise Unfit
    return size


class Draft:
    def __init__(
        self, seed: str, is_dataflow: bool = True, is_differentiated: bool = False
    ) -> None:
        """Start a function. Gradient takes only float parameters, so it gets constant indices."""
        self.random = random.Random(seed)
        self.is_differentiated = is_differentiated
        self._values = np.random.RandomState(self.random.getrandbits(32))
        self._share_of_constants = 0 if is_differentiated else self.pick(0, 0, 0.5, 1)
        self._variable = relax.DataflowVar if is_dataflow else relax.Var
        self._builder = relax.BlockBuilder()
        self._twins: dict[int, Callable[[], Any]] = {}
        self.parameters: list[Any] = []
        self.bindings: list[tuple[Any, Any]] = []

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def shape(self, rank: int) -> list[Size]:
        """Choose a shape. Equal sizes let a mix-up of axes past the type checker."""
        if self.chance(0.2):
            return [3] * rank
        return [self.pick(1, 2, 2, 3, 3, 4, 4, 5) for _ in range(rank)]

    def axis(self, rank: int) -> int:
        if not rank:
            raise Unfit
        return self.random.randrange(-rank, rank)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), abs(self.axis(rank)) or rank)
        return [axis - rank if self.chance(0.3) else axis for axis in chosen]

    def parameter(self, shape: Sequence[Size], dtype: str) -> Any:
        name = "xyzuvw"[len(self.parameters) % 6] + "_" * (len(self.parameters) // 6)
        self.parameters.append(relax.Var(name, RelaxTensor(list(shape), dtype)))
        return self.parameters[-1]

    def constant(self, shape: Sequence[Size], dtype: str, low: int = -8, high: int = 8) -> Any:
        """Make a constant. Floats are quarters, which are exact on every machine."""
        values = self._values.randint(low, high + 1, list(map(static, shape)))
        return relax.const(np.asarray(values / 4 if "float" in dtype else values, dtype), dtype)

    def weight(self, shape: Sequence[Size], dtype: str, is_positive: bool = False) -> Any:
        """Make a further operand, which is a constant or a parameter."""
        is_constant = self.chance(self._share_of_constants)
        if is_positive:
            return self.constant(shape, dtype, low=1)
        if is_constant and all(isinstance(size, int) for size in shape):
            return self.constant(shape, dtype)
        return self.parameter(shape, dtype)

    def indices(self, shape: Sequence[Size], size: Size) -> Any:
        """Make valid indices into an axis of some size."""
        dtype = self.pick("int64", "int64", "int32")
        if not isinstance(size, int):
            size = 1
        # Generated integer inputs are 0 or 1, so only an axis that has both can take a parameter.
        if self.chance(0.5) and size > 1 and not self.is_differentiated:
            return self.parameter(shape, dtype)
        return self.constant(shape, dtype, 0, size - 1)

    def like(self, value: Any) -> Any:
        """Return another operand of the same type: itself, one made alike, or a new one."""
        how = self.pick("itself", "twin", "twin", "twin", "new", "new")
        if how == "twin" and identity(value) in self._twins:
            return self._twins[identity(value)]()
        return value if how == "itself" else self.weight(sizes(value), dtype_of(value))

    def beside(self, value: Any) -> Any:
        """Return an operand that broadcasts with a value."""
        if self.chance(0.6):
            return self.like(value)
        shape = [1 if self.chance(0.3) else size for size in sizes(value)]
        shape = [2 if is_one(size) and self.chance(0.1) else size for size in shape]
        shape = self.pick(shape, shape[1:], shape[-1:], [], [2, *shape])
        return self.weight(shape, dtype_of(value))

    def either_way(self, first: Any, second: Any) -> tuple[Any, Any]:
        return (first, second) if self.chance(0.5) else (second, first)

    def emit(self, expression: Any) -> Any:
        expression = self._builder.normalize(expression)
        variable = self._variable(f"v{len(self.bindings)}", Node(expression)["ty"])
        self.bindings.append((variable, expression))
        return variable

    def apply(self, make: Callable[[Draft, Any], Any], operand: Any) -> Any:
        """Emit an operator, and return one tensor of its result."""
        state = self.random.getstate()
        value = self._one_tensor(self.emit(make(self, operand)))

        def twin() -> Any:
            # It repeats the operator with the same choices, on the same operand or a new one.
            is_shared = self.chance(0.6)
            now = self.random.getstate()
            source = operand if is_shared else self.parameter(sizes(operand), dtype_of(operand))
            self.random.setstate(state)
            result = self._one_tensor(self.emit(make(self, source)))
            self.random.setstate(now)
            return result

        self._twins[identity(value)] = twin
        return value

    def function(self, outputs: Sequence[Any], binds_the_call: bool = False) -> Any:
        """Finish the function. With `binds_the_call`, the last call is itself the output."""
        bindings = list(self.bindings)
        result = self._builder.normalize(relax.Tuple(outputs))
        if len(outputs) == 1:
            result = outputs[0]
            last, _ = bindings[-1]
            if binds_the_call and last.same_as(result):
                _, result = bindings.pop()
        output = relax.Var("out", Node(result)["ty"])
        kind = relax.DataflowBlock if self._variable is relax.DataflowVar else relax.BindingBlock
        block = kind([relax.VarBinding(*pair) for pair in (*bindings, (output, result))])
        body = relax.SeqExpr([block], output)
        return self._builder.normalize(relax.Function(self.parameters, body, Node(output)["ty"]))

    def _one_tensor(self, value: Any) -> Any:
        fields = getattr(Node(value)["ty"], "fields", None)
        if fields is None:
            return value
        return self.emit(relax.TupleGetItem(value, self.pick(0, 0, *range(len(fields)))))


def module_of(main: Any) -> Any:
    return tvm.IRModule({"main": main.with_attr("global_symbol", "main")})
