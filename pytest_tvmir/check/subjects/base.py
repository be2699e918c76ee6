"""The interface of a subject."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judging.narrowing import Precision
from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.subjects.caches import wrong_cache
from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.targets import BYTECODE, Target
from pytest_tvmir.frontends.graph import Diagnosable, HasSubmodules
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm


def public_functions(program: Program, printed: NormalForm) -> list[str]:
    """Relay marks none as public. Its own are the ones that no other function mentions."""
    if program.function_kind != "relay.Function":
        return program.public_functions()
    called = {other for name, names in printed.mentions.items() for other in names - {name}}
    return sorted(printed.functions.keys() - called)


class Text(NamedTuple):
    """What the snapshot shows of a subject."""

    ir: str | None = None
    ops: tuple[str, ...] = ()
    preamble: str = ""


class Companion(NamedTuple):
    """Something else to verify along with a subject."""

    subject: Subject
    inputs: Inputs
    own_reasons: Collection[Reason] = ()
    """A snapshot gives these reasons for a lack of a verdict, and any other as NO_VERDICT."""


class Subject(ABC):
    """One function of the IR under test, and the way in which TVM makes that IR."""

    starts_from_ir = False
    """Whether the test gave IR, which a repro can hold, and which may need what is not here."""
    is_made_by_passes = False
    """If so, the interpreter judges the IR, and a build judges only itself."""
    oracle_can_run_first = True
    """Whether the parameters of the function are settled before `convert`."""

    def __init__(self, frontend: Frontend, supervisor: Supervisor) -> None:
        self.frontend = frontend
        """Puts samples into the form that the function takes."""
        self.case, self.supervisor = frontend.case, supervisor
        self.text = Text()
        self.program: Program
        self.printed: NormalForm
        self.precision = Precision()
        self.source_graph: Diagnosable | None = None
        """The ops of the source model, among which diagnosis can look for the wrong one."""
        self.submodules: HasSubmodules | None = None

    def capture(self) -> None:
        """Do the source framework's part, which comes before any call of TVM."""
        self.frontend.capture()

    @abstractmethod
    def oracle(self) -> Oracle: ...

    @abstractmethod
    def convert(self) -> None:
        """Have TVM make the IR, and set `program`, `printed` and `text`. This may raise Failed."""

    def prepare_to_run(self) -> None:
        """Do what is needed only if the IR is going to run."""
        if self.case.exec_mode != BYTECODE and self.program.function_kind != "Function":
            raise UsageError("exec_mode= is for Relax, and the function to run is not")
        self.program.size_bounds()  # Malformed bounds are the test's fault, and not the build's.

    @property
    def is_worth_interpreting(self) -> bool:
        """A race or an access outside a buffer shows in a run only by chance.

        TVM's own kernels are trusted not to have them, unless an importer makes a parallel one.
        """
        return self.program.has_prim_funcs() and (
            self.starts_from_ir or "parallel" in self.printed.text
        )

    @property
    def is_half_lowered(self) -> bool:
        """Whether passes have done only a part of TIR's lowering, so that it need not build."""
        return False

    @property
    def has_a_schedule(self) -> bool:
        return False

    def hidden_fault(self, inputs: Inputs, matched: Sequence[Target]) -> Failure | None:
        """Look for a fault that leaves all outputs right."""
        return wrong_cache(self.program, inputs, matched, self.supervisor)

    def second_opinion(self, inputs: Inputs, outputs: Outputs) -> Companion | None:
        """Give the same function with another oracle, if that sees what the first cannot."""
        return None

    def counts(self, failure: Failure) -> Failure | None:
        """Give a failure as it counts for the subject that this is a second opinion on."""
        return None if failure.kind is SourceError else failure

    def other_functions(self) -> Sequence[str]:
        """Name the other public functions that should run, or else be marked as not run."""
        called = self.program.called_functions()
        return [name for name in public_functions(self.program, self.printed) if name not in called]

    def other_function(self, name: str) -> Companion | Reason:
        return Reason.NOT_THE_ENTRY
