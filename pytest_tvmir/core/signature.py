"""The parameters of a function, whatever its dialect or framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.core.errors import SourceError

Bounds = Mapping[str, tuple[int | None, int | None]]
"""The least and greatest value of each named size that has one."""


@dataclass(frozen=True)
class Symbol:
    """A size that varies."""

    name: str
    identity: int | None = None
    """Tells apart symbols that share a name."""


@dataclass(frozen=True)
class Formula:
    text: str
    operation: Callable[[int, int], int] | None = None
    """None if it is not one that can be worked out."""
    operands: tuple[Size, ...] = ()


Size = int | Symbol | Formula | None
"""None is a size of which nothing is known."""


@dataclass(frozen=True)
class Parameter:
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
    return [leaf for p in parameters for leaf in (leaves(p.fields) if p.kind == "tuple" else [p])]


def symbol_values(parameters: Iterable[Parameter], arguments: Iterable[Any]) -> dict[Symbol, int]:
    """Read off the symbols that stand alone as a size of some argument."""
    known: dict[Symbol, int] = {}
    for parameter, argument in zip(parameters, arguments, strict=False):
        if parameter.kind == "tuple":
            known |= symbol_values(parameter.fields, argument)
        elif argument is not None and parameter.sizes:
            given = (
                [argument] if parameter.kind == "scalar" else getattr(argument, "shape", argument)
            )
            pairs = zip(parameter.sizes, given, strict=False)
            known |= {size: value for size, value in pairs if isinstance(size, Symbol)}
    return known


def described(parameter: Parameter) -> str:
    if parameter.kind == "tuple":
        return f"({', '.join(map(described, parameter.fields))})"
    sizes = [getattr(s, "name", None) or getattr(s, "text", s) for s in parameter.sizes or ()]
    shape = ", ".join("?" if size is None else str(size) for size in sizes)
    return f"{parameter.dtype or parameter.kind}" + f"[{shape}]" * (parameter.sizes is not None)


def evaluate_size(size: Size, value_of: Callable[[Symbol | None], int]) -> int:
    if isinstance(size, int):
        return size
    if not isinstance(size, Formula):
        return value_of(size)
    if size.operation is None:
        raise SourceError(f"cannot work out the size {size.text}; pass all inputs")
    return size.operation(*(evaluate_size(operand, value_of) for operand in size.operands))
