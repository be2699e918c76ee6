"""IR that the test built itself, or got from an importer that has no frontend here."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.raising import failing_as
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
        with failing_as(ConversionError, "making a module of the IR failed"):
            self.given = program_for(case.model, len(case.inputs) + len(case.kwargs), case.function)
        if case.passes is None:
            self.program = self.given
        if case.reference is None and case.passes is None and not case.unverified:
            raise UsageError(
                "IR has no framework to be compared with. Pass reference= (a callable that takes "
                'the inputs, or the expected outputs), or unverified="reason" to snapshot it '
                "without running it"
            )

    def convert(self) -> Program:
        return self.given

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        raise AssertionError("`capture` demands a reference")
