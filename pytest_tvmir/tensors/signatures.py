"""The parameters of a function, whatever its dialect or framework, and inputs made to fit them.

Made inputs are the same on every machine, and safe to run.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import CannotJudge, Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.tensors.dtypes import is_inexact, numpy_dtype

Bounds = Mapping[str, tuple[int | None, int | None]]
"""The least and greatest value of each named size that has one."""

# These match the names of ops whose integer operands must be in range, or must not be 0.
_MAY_INDEX = re.compile(
    r"take|gather|scatter|index|hot|embed|nll|slice|reverse|call_", re.IGNORECASE
)
_DIVIDES = re.compile(r"div|mod", re.IGNORECASE)
_SMALLEST_SYMBOLIC_SIZE = 3  # Small sizes run fast, but 0 and 1 are special cases to many ops.
_STEPS = 512  # Floats are multiples of one over this. As a power of two, it divides exactly.


class _Integers(NamedTuple):
    """The range of made integers, with both ends."""

    low: int
    high: int
    shift: int = 0
    """How far the range moves up after each input."""


# These are for a function that rejects the first integers.
_FALLBACK_INTEGERS = (
    _Integers(1, 1),  # Ones are valid as most indices and sizes.
    _Integers(1, 9, shift=10),  # Inputs that lie apart have no difference of 0.
    _Integers(0, 0),
)


@dataclass(frozen=True)
class Symbol:
    """A size that varies."""

    name: str
    identity: int | None = None
    """Tells apart symbols that share a name."""


@dataclass(frozen=True)
class Formula:
    """A size that is computed from other sizes."""

    text: str
    operation: Callable[[int, int], int] | None = None
    """None if it is not one that can be worked out."""
    operands: tuple[Size, ...] = ()


Size = int | Symbol | Formula | None
"""None is a size of which nothing is known."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a function or a model."""

    name: str
    kind: str
    """One of: tensor, scalar, shape, tuple, other."""
    dtype: str | None = None
    sizes: tuple[Size, ...] | None = None
    """For a scalar, the symbol that stands for it in other parameters' sizes."""
    fields: tuple[Parameter, ...] = ()
    is_optional: bool = False
    """Whether it is a buffer for an output, which is allocated if the caller leaves it out."""
    value: Any = field(default=None, compare=False)
    """What a made input has to be, since a pass has bound it."""


def leaves(parameters: Iterable[Parameter]) -> list[Parameter]:
    """Return the parameters with each tuple replaced by its fields."""
    found = []
    for parameter in parameters:
        found += leaves(parameter.fields) if parameter.kind == "tuple" else [parameter]
    return found


def symbol_values(parameters: Iterable[Parameter], arguments: Iterable[Any]) -> dict[Symbol, int]:
    """Read off the symbols that stand alone as a size of some argument."""
    known: dict[Symbol, int] = {}
    for parameter, argument in zip(parameters, arguments, strict=False):
        if parameter.kind == "tuple":
            known |= symbol_values(parameter.fields, argument)
        elif argument is not None and parameter.sizes:
            if parameter.kind == "scalar":
                given = [argument]
            else:
                given = getattr(argument, "shape", argument)
            pairs = zip(parameter.sizes, given, strict=False)
            known |= {size: value for size, value in pairs if isinstance(size, Symbol)}
    return known


def described(parameter: Parameter) -> str:
    """Write the type of a parameter for a message, such as `float32[n, 4]`."""
    if parameter.kind == "tuple":
        return f"({', '.join(map(described, parameter.fields))})"
    element = parameter.dtype or parameter.kind
    if parameter.sizes is None:
        return element
    sizes = [getattr(s, "name", None) or getattr(s, "text", s) for s in parameter.sizes]
    shape = ", ".join("?" if size is None else str(size) for size in sizes)
    return f"{element}[{shape}]"


def evaluate_size(size: Size, value_of: Callable[[Symbol | None], int]) -> int:
    if isinstance(size, int):
        return size
    if not isinstance(size, Formula):
        return value_of(size)
    if size.operation is None:
        raise SourceError(f"cannot work out the size {size.text}; pass all inputs")
    return size.operation(*(evaluate_size(operand, value_of) for operand in size.operands))


def candidate_samples(
    parameters: Sequence[Parameter], ops: Iterable[str], bounds: Bounds | None = None
) -> list[Sample]:
    """Make sets of inputs, the best first. Only a run can tell whether unnamed sizes must agree.

    With no `ops` to go by, as in TIR, any integer may be an index.
    """
    names = " ".join(ops)
    low = 1 if _DIVIDES.search(names) else 0
    high = 1 if not names or _MAY_INDEX.search(names) else 9
    first = _InputMaker(_Integers(low, high), bounds or {}, distinct_sizes=True)
    samples = [Sample(first.inputs(parameters))]
    ranges = [_Integers(low, high)] if first.made_sizes else []
    if first.made_integers:
        ranges += _FALLBACK_INTEGERS
    for integers in ranges:
        maker = _InputMaker(integers, bounds or {}, distinct_sizes=False)
        samples.append(Sample(maker.inputs(parameters)))
    return samples


class _InputMaker:
    def __init__(self, integers: _Integers, bounds: Bounds, distinct_sizes: bool) -> None:
        self.made_sizes: dict[Any, int] = {}
        self.made_integers = False
        self._low, self._high, self._shift = integers
        self._bounds = bounds
        self._distinct_sizes = distinct_sizes
        self._random = np.random.RandomState(0)

    def inputs(self, parameters: Sequence[Parameter]) -> tuple[Any, ...]:
        # Scalars last, since one may be the size of a tensor.
        order = sorted(range(len(parameters)), key=lambda i: parameters[i].kind == "scalar")
        made = {index: self._input(parameters[index]) for index in order}
        return tuple(made[index] for index in range(len(parameters)))

    def _input(self, parameter: Parameter) -> Any:
        if parameter.value is not None:
            return parameter.value
        if parameter.kind == "tuple":
            return self.inputs(parameter.fields)
        dtype = numpy_dtype(parameter.dtype or "float32")
        if dtype is None or (parameter.sizes is None and parameter.kind != "scalar"):
            raise CannotJudge(
                Reason.NO_INPUTS,
                f"cannot make the input {parameter.name} from its type; pass the inputs",
            )
        if parameter.kind == "scalar":
            (symbol,) = parameter.sizes or (None,)
            return self.made_sizes.get(symbol) or self._array([], dtype).item()
        shape = [evaluate_size(size, self._size) for size in parameter.sizes or ()]
        return tuple(shape) if parameter.kind == "shape" else self._array(shape, dtype)

    def _array(self, shape: list[int], dtype: np.dtype[Any]) -> Any:
        values: Any
        if is_inexact(dtype):
            values = self._random.randint(1 - 2 * _STEPS, 2 * _STEPS, shape) / _STEPS
        elif dtype.kind == "b":
            values = self._random.randint(0, 2, shape)
        else:
            self.made_integers = True
            values = self._random.randint(self._low, self._high + 1, shape)
            self._low += self._shift
            self._high += self._shift
        return np.asarray(values).astype(dtype)

    def _size(self, symbol: Symbol | None) -> int:
        key = symbol or object()
        if key not in self.made_sizes:
            least, most = self._bounds.get(symbol.name if symbol else "", (0, None))
            taken = self.made_sizes.values() if self._distinct_sizes else ()
            sizes = itertools.count(max(least or 0, _SMALLEST_SYMBOLIC_SIZE))
            size = next(size for size in sizes if size not in taken)
            self.made_sizes[key] = size if most is None else min(size, most)
        return self.made_sizes[key]
