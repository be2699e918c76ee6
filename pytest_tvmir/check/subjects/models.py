"""A model as TVM imports it, and IR that the test has built itself."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pytest_tvmir.check.judging.oracle import Oracle
from pytest_tvmir.check.oracles.function import python_oracle
from pytest_tvmir.check.running.execution import require_well_formed
from pytest_tvmir.check.running.kernels import scheduled_text
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.subjects.base import Subject, Text
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.failure import Failed, Stage, Step
from pytest_tvmir.core.foreign_errors import failing_as
from pytest_tvmir.frontends.choosing import open_frontend
from pytest_tvmir.frontends.graph import Diagnosable, HasSubmodules
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.seeding import seeded


class Model(Subject):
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
            self.text = Text(scheduled_text(program, self.supervisor))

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
    starts_from_ir = True

    def oracle(self) -> Oracle:
        return python_oracle(self.frontend, self.supervisor)


def imported(case: Case, supervisor: Supervisor) -> Case:
    """Give a case of the IR that TVM imports from a model, with the inputs in the form it takes.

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
