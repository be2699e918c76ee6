"""IR that the test built itself, or got from an importer that has no frontend here."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.made_inputs import candidate_samples


class HandBuilt(Frontend):
    name = "hand-built"
    program: Program

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return is_ir(model)

    def capture(self) -> None:
        case = self.case
        if case.options:
            raise UsageError(f"options= does not apply to the {self.name} frontend")
        with failing_as(ConversionError, "making a module of the IR failed"):
            self.program = program_for(case.model, len(case.inputs) + len(case.kwargs))
        if case.reference is None and case.passes is None and not case.unverified:
            raise UsageError(
                "IR has no framework to be compared with. Pass reference= (a callable that takes "
                'the inputs, or the expected outputs), or unverified="reason" to snapshot it '
                "without running it"
            )

    def made_inputs(self) -> list[Sample]:
        parameters = self.program.parameters()
        # A callable gets no output buffers. The module before does, to show what is not written.
        while self.case.reference is not None and parameters and parameters[-1].is_optional:
            if all(parameter.is_optional for parameter in parameters):
                break
            parameters.pop()
        ops = normal_form(self.program.module).ops
        return candidate_samples(parameters, ops, self.program.size_bounds())

    def convert(self) -> Program:
        return self.program

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        raise AssertionError("`capture` demands a reference")
