"""IR that the test built itself, or got from an importer that has no frontend here."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.foreign_errors import failing_as
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import torch_reference
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for


class HandBuilt(Frontend):
    name = "hand-built"

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return is_ir(model)

    def capture(self) -> None:
        case = self.case
        if case.options:
            raise UsageError(f"options= does not apply to the {self.name} frontend")
        count, torch_module = (
            len(case.inputs) + len(case.kwargs),
            torch_reference.module_of(case.reference),
        )
        fill = (
            None
            if torch_module is None
            else lambda named: torch_reference.weights_for(named, torch_module)
        )
        with failing_as(ConversionError, "making a module of the IR failed"):
            self.given = program_for(case.model, count, case.function, fill)
        if case.passes is None:
            self.adopt(self.given)
        if case.reference is None and case.passes is None and not case.unverified:
            raise UsageError(
                "IR has no framework to be compared with. Pass reference= (a callable that takes "
                'the inputs, or the expected outputs), or unverified="reason" to snapshot it '
                "without running it"
            )

    def adopt(self, program: Program) -> None:
        """Take this as the function that the inputs are for."""
        is_open = self.case.needs_made_inputs and program.has_entry()
        self.program = program.with_parameters(program.guessed_parameters()) if is_open else program

    def arguments(self, sample: Sample) -> list[Any]:
        """The inputs that passes have bound may be left out."""
        parameters = self.parameters() or []
        bound = [parameter.value for parameter in parameters]
        if len(sample.args) == sum(value is None for value in bound) < len(bound):
            given = iter(sample.args)
            sample = replace(sample, args=tuple(next(given) if v is None else v for v in bound))
        return super().arguments(sample)

    def convert(self) -> Program:
        return self.given

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        raise AssertionError("`capture` demands a reference")
