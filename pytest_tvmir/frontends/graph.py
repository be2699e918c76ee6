"""The optional second interface of a frontend, which gives it diagnosis.

The model is a list of ops that can be converted, replayed and written out in parts.
"""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Array, Tolerance

SMALL_CONSTANT = 64
"""A constant of up to this many elements may be a shape or some axes, so its values matter."""

Observed = Mapping[str, list[Any]]
"""TVM's flat outputs for each value of the graph."""


@dataclass(frozen=True)
class Replayed:
    """One value as TVM computed it, and as the framework does from the same operands."""

    op: int
    actual: list[Any]
    expected: list[Any]


Matches = Callable[[Sequence[Any]], bool]


@dataclass(frozen=True)
class Part:
    """Some ops of a graph, ready to be written out for any values of their inputs."""

    inputs: Sequence[Array]
    write: Callable[[Sequence[Array], int, bool], ScriptStart]
    """Takes inputs, the most elements to spell out for a tensor, and whether to compare outputs."""


@dataclass(frozen=True)
class LoneOp:
    """One op of a graph as a model of its own, whose inputs are the reference's values."""

    op: int
    case: Case
    call: Hashable
    """Ops have this in common if one converted model can stand for them all."""
    needed_ops: Sequence[int] = ()
    """The other ops in the model. They make operands that cannot be inputs, such as sizes."""
    may_be_a_size: bool = False
    """Whether the importer may hold its result as a shape or a number, of another rank and type."""


class Graph(ABC):
    """The graph as TVM's importer sees it, with one set of inputs."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def describe(self, op: int) -> tuple[str, str]:
        """Name an op, and say which of the importer's functions converts it."""

    @abstractmethod
    def convert(self, count: int) -> tuple[Any, list[str]]:
        """Import the first ops with all their values as outputs. Return the module and names."""

    @abstractmethod
    def replay(self, observed: Observed) -> Iterator[Replayed]:
        """Run each op in the framework, on the operands that TVM has computed."""

    @abstractmethod
    def outputs(self, observed: Observed) -> list[Any]:
        """Return the model's outputs: TVM's where they were observed, and else the framework's."""

    def outputs_with_ties(self, observed: Observed) -> list[Any]:
        """Return the framework's outputs, with ties in TVM's order wherever that is valid."""
        return self.outputs({})

    def dropped_write(self, gives_actual: Matches, gives_expected: Matches) -> int | None:
        """Find an op that writes in place, if TVM's outputs are those without that write."""
        return None

    @abstractmethod
    def alone(self, op: int) -> LoneOp | None:
        """Make a model of one op. Return None if it computes nothing, as a pick from a tuple."""

    @abstractmethod
    def part(self, op: int | None) -> Part:
        """Return one op with the operands that the framework gives it, or for None all ops."""


class Diagnosable(ABC):
    """A frontend that also inherits from this gets the first wrong op named, and repros."""

    @abstractmethod
    def graph(self, sample: Sample) -> Graph: ...

    def captured_graph(self, sample: Sample) -> Graph | None:
        """Return the ops before the importer rewrites them, as the last resort for a repro."""
        return None


class HasSubmodules(ABC):
    """A frontend whose model has no graph of ops, and has named parts as its reference does."""

    @abstractmethod
    def first_wrong_submodule(
        self, sample: Sample, run: Callable[[Program], list[Any]], tolerance: Tolerance
    ) -> str | None:
        """Name it, or raise. `run` gives the outputs of another program for this sample."""


def without_input_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the importer's options that describe the model's inputs, since a part has others."""
    return {k: v for k, v in options.items() if k not in ("shape_dict", "dtype_dict")}


def converted_by(converter: Any) -> str:
    """Name the function behind an entry of an importer's table."""
    if converter is None:
        return "which has no converter"
    while isinstance(converter, functools.partial):
        converter = converter.func
    function = inspect.unwrap(getattr(converter, "__func__", converter))
    code = getattr(function, "__code__", None)
    if code is None:
        return f"converted by {type(converter).__name__}"
    # Many are closures called `convert`, or lambdas; what made them says more.
    *outer, name = function.__qualname__.replace(".<locals>", "").split(".")
    if outer and (name in ("convert", "<lambda>") or name.startswith("_impl_v")):
        name = f"{outer[-1]}.{name}"
    return f"converted by {name} ({short_path(code.co_filename)}:{code.co_firstlineno})"
