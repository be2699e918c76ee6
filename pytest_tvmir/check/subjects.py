"""The IR under test: a model as TVM imports it, or IR that the test has built itself."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.check.judge.rounding import Precision
from pytest_tvmir.check.references import python_oracle
from pytest_tvmir.check.running.execution import execute, require_well_formed
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.running.targets import gpu_target
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import Failed, Failure, Reason, Stage, Step
from pytest_tvmir.core.samples import Origin
from pytest_tvmir.core.targets import BYTECODE, Target
from pytest_tvmir.core.tracebacks import failing_as
from pytest_tvmir.frontends.choosing import open_frontend
from pytest_tvmir.frontends.graph import Diagnosable, HasSubmodules
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.targets import devices
from pytest_tvmir.printer import NormalForm, normal_form
from pytest_tvmir.printer.kernels import kernels_text
from pytest_tvmir.tensors.comparison import compare
from pytest_tvmir.tensors.portable import seeded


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
        self.case = frontend.case
        self.supervisor = supervisor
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
        """Say whether to look for races and bad accesses, which a run shows only by chance.

        TVM's own kernels are trusted not to have them, unless an importer makes a parallel one.
        """
        return self.program.has_prim_funcs() and (
            self.starts_from_ir or "parallel" in self.printed.text
        )

    @property
    def is_half_lowered(self) -> bool:
        """Say whether passes have done only a part of TIR's lowering, so that it need not build."""
        return False

    @property
    def has_a_schedule(self) -> bool:
        return False

    def hidden_fault(self, inputs: Inputs, matched: Sequence[Target]) -> Failure | None:
        """Look for a fault that leaves all outputs right."""
        return _wrong_cache(self.program, inputs, matched, self.supervisor)

    def second_opinion(self, inputs: Inputs, outputs: Outputs) -> ExtraCheck | None:
        """Return the same function with another oracle, if that sees what the first cannot."""
        return None

    def counts(self, failure: Failure) -> Failure | None:
        """Return a failure as it counts for the subject that this is a second opinion on."""
        return None if failure.kind is SourceError else failure

    def other_functions(self) -> Sequence[str]:
        """Name the other public functions that should run, or else be marked as not run."""
        called = self.program.called_functions()
        return [name for name in public_functions(self.program, self.printed) if name not in called]

    def other_function(self, name: str) -> ExtraCheck | Reason:
        """Return a check of one of the other functions, or the reason why there is none."""
        return Reason.NOT_THE_ENTRY


class Text(NamedTuple):
    """What the snapshot shows of a subject."""

    ir: str | None = None
    ops: tuple[str, ...] = ()
    preamble: str = ""


class ExtraCheck(NamedTuple):
    """Something else to verify along with a subject."""

    subject: Subject
    inputs: Inputs
    own_reasons: Collection[Reason] = ()
    """A snapshot gives these reasons for a lack of a verdict, and any other as NO_VERDICT."""


class Model(Subject):
    """A model of some framework, as TVM's importer converts it."""

    def __init__(self, frontend: Frontend, supervisor: Supervisor) -> None:
        super().__init__(frontend, supervisor)
        self.source_graph = frontend if isinstance(frontend, Diagnosable) else None
        self.submodules = frontend if isinstance(frontend, HasSubmodules) else None

    def oracle(self) -> Oracle:
        oracle = python_oracle(self.frontend, self.supervisor)
        oracle.name += f" ({self.frontend.name} frontend)"
        return oracle

    def convert(self) -> None:
        frontend = self.frontend
        self.program = program = self._imported()
        frontend.program = frontend.program or program
        with failing_as(SourceError, f"the {frontend.name} frontend gave no weights by name"):
            weights = {name: np.asarray(array) for name, array in dict(frontend.weights()).items()}
        supplied = program.supplied_weights()
        self.printed = normal_form(
            program.printed_module, weights, frontend.shares_storage, supplied
        )
        self.text = Text(self.printed.text, self.printed.ops)
        require_well_formed(program, self.supervisor)
        if self.case.function is not None:
            program.entry_name()  # This raises if there is no such function.
        if self.case.kernels:
            self.text = Text()  # There is no text if scheduling fails.
            self.text = Text(_scheduled_text(program, self.supervisor))

    def _imported(self) -> Program:
        case, frontend = self.case, self.frontend
        try:
            with self.supervisor.doing(Step(Stage.IMPORT, frontend.name)):
                with seeded(f"{case.seed} convert"):
                    ir = frontend.convert() if case.imported is None else case.imported
                if not (isinstance(ir, Program) or is_ir(ir)):
                    given = type(ir).__name__
                    raise UsageError(f"the {frontend.name} frontend gave a {given}, not IR")
                return program_for(ir, len(case.inputs) + len(case.kwargs), case.function)
        except Failed as failed:
            if not isinstance(failed.__cause__, Exception):
                raise
            missing = tuple(sorted(frontend.missing_ops(failed.__cause__)))
            caveat = frontend.caveat_on(failed.failure)
            raise Failed(replace(failed.failure, missing_ops=missing, caveat=caveat)) from None


class HandBuiltIR(Model):
    """IR that the test has built itself."""

    starts_from_ir = True

    def oracle(self) -> Oracle:
        return python_oracle(self.frontend, self.supervisor)


def imported(case: Case, supervisor: Supervisor) -> Case:
    """Return a case of the IR that TVM imports from a model, with the inputs in the form it takes.

    The module is then its own reference, so that a fault of the importer is not laid on a pass.
    """
    model = Model(open_frontend(replace(case, passes=None, reference=None)), supervisor)
    model.capture()
    model.convert()
    frontend = model.frontend
    samples = frontend.samples
    if case.needs_made_inputs:
        samples = (frontend.made_inputs() or samples)[:1]
    first, *others = (tuple(frontend.arguments(sample)) for sample in samples)
    return replace(
        case,
        model=model.program.module,
        inputs=first,
        more_inputs=tuple(others),
        frontend=None,
        options={},
        dynamic_shapes=None,
    )


def public_functions(program: Program, printed: NormalForm) -> list[str]:
    """Name the public functions. In Relay, they are those that no other function mentions."""
    if program.function_kind != "relay.Function":
        return program.public_functions()
    called = set()
    for name, names in printed.mentions.items():
        called |= names - {name}
    return sorted(printed.functions.keys() - called)


def _wrong_cache(
    program: Program, inputs: Inputs, matched: Sequence[Target], supervisor: Supervisor
) -> Failure | None:
    """Look for a KV cache that is returned with other entries than a method has put in it."""
    programs = program.caches() if matched else None
    if programs is None:
        return None
    given = {key: each for key, each in inputs.arguments().items() if key.origin is Origin.GIVEN}
    actual, expected = (execute(each, matched[0], given, supervisor) for each in programs)
    if not expected.outputs:
        return None
    if actual.failure:
        return actual.failure
    for key, contents in actual.outputs.items():
        for number, (got, wanted) in enumerate(zip(contents, expected.outputs[key], strict=True)):
            if mismatch := compare([got], [wanted], inputs.oracle.tolerance):
                cause = (
                    f"KV cache {number} is returned with other entries than the method put in it\n"
                    + mismatch.details[0]
                )
                return Failure.at(Step(Stage.COMPARE, target=matched[0], sample=key), cause=cause)
    return None


def _scheduled_text(program: Program, supervisor: Supervisor) -> str:
    """Schedule for one fixed architecture, and have the program run those same schedules."""
    if not devices.has_code_generator("cuda"):
        raise Unavailable("kernels= needs a TVM that generates CUDA")
    spec = json.dumps({"kind": "cuda", "arch": devices.DEFAULT_CUDA_ARCH})
    program.scheduled_for = target = releases.make_target(spec)
    step = Step(Stage.BUILD, target=gpu_target(supervisor.settings.targets))

    def text() -> str:
        with supervisor.doing(step):
            return kernels_text(program.scheduled_functions(target), target)

    return supervisor.run(text, supervisor.place_to_build())
