"""What a check is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.targets import BYTECODE, LLVM, Target


class Extent(Enum):
    """How much of a model a test for TVM is to hold."""

    WRONG_OP = "the wrong op"
    WHOLE = "the whole model"


@dataclass(frozen=True)
class Case:
    """One check. docs/reference.md describes the fields that a test can set."""

    model: Any
    inputs: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    frontend: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    more_inputs: tuple[tuple[Any, ...], ...] = ()
    further_inputs: bool | Callable[..., Any] = True
    reference: Any = None
    rtol: float | None = None
    atol: float | None = None
    unverified: str | None = None
    function: str | None = None
    calls: tuple[str, ...] = ()
    """If given, these methods are called in turn, and each input is one call's arguments."""
    exec_mode: str = BYTECODE
    kernels: str | None = None
    """If given, the text is that of the kernels, and they are what runs."""
    passes: Any = None
    """If given, the model is IR to which they are applied."""
    imported: Any = None
    """The importer's result, if a test has called the importer already."""
    frontends: Sequence[Any] = ()
    """The classes to choose from, in the order in which they are asked."""
    seed: str = ""
    call: str | None = None
    """How a person would write a sweep's sample, for reports."""
    verified_text: str | None = None
    """This text is known to be right, so IR that prints the same need not run."""
    is_expected: Callable[[Failure], bool] = lambda failure: False
    """Says which failures need no diagnosis."""
    witness: Extent | None = None
    """If given, a failure's repro is a test, which runs to its end once the fault is gone."""
    simpler: Callable[[], Iterable[Case | None]] | None = None
    """For a generated program, this gives smaller ones, from which its repro is chosen."""
    is_a_part: bool = False
    """Whether the model is one op of a larger model that has failed."""
    is_automatic: bool = False
    """Whether a sweep or an audit made it. Nobody chose it, so it may be random or huge."""

    @property
    def has_fixed_reference(self) -> bool:
        return self.reference is not None and not callable(self.reference)

    @property
    def needs_made_inputs(self) -> bool:
        return not (self.inputs or self.kwargs or self.has_fixed_reference or self.unverified)


class Lowering(Enum):
    """How much of the IR inside the build a check prints."""

    NONE = auto()
    LEGALIZED = auto()
    RESULT = auto()
    EACH_PASS = auto()


@dataclass(frozen=True)
class Settings:
    """How checks are run."""

    targets: tuple[Target, ...] = (LLVM,)
    isolate: str = "run"
    timeout: float | None = None
    probe: str | None = None
    speedups: bool = True
    lowering: Lowering = Lowering.NONE
