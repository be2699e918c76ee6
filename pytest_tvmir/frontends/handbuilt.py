"""IR that the test built itself, or got from an importer that has no frontend here."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends import signatures
from pytest_tvmir.frontends.interface import Converted, Sample, Source
from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.made_inputs import candidate_samples


class HandBuiltSource(Source):
    frontend = "hand-built"
    converting = "reading the IR"
    reference_name = "the reference"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.refuse("options", "dynamic_shapes")
        with failing_as(ConversionError, "making a module of the IR failed"):
            self.program = program_for(case.model, len(case.inputs) + len(case.kwargs))
        if case.unverified:
            return
        if case.reference is None and case.passes is None:
            raise UsageError(
                "IR has no framework to be compared with. Pass reference= (a callable that takes "
                'the inputs, or the expected outputs), or unverified="reason" to snapshot it '
                "without running it"
            )
        if (
            not case.inputs
            and not case.kwargs
            and (case.reference is None or callable(case.reference))
        ):
            self._make_inputs()
        for sample in self.samples:
            self.arguments(sample)

    def _make_inputs(self) -> None:
        parameters = self.program.parameters()
        # A callable gets no output buffers. The module before does, to show what is not written.
        while self.case.reference is not None and parameters and parameters[-1].is_optional:
            if all(parameter.is_optional for parameter in parameters):
                break
            parameters.pop()
        ops = normal_form(self.program.module).ops
        self.use_made_inputs(candidate_samples(parameters, ops, self.program.size_bounds()))

    def convert(self) -> Converted:
        return Converted(self.program)

    def arguments(self, sample: Sample) -> list[Any]:
        return signatures.bind(self.program.parameters(), sample)

    def run_framework(self, sample: Sample) -> Any:
        raise AssertionError("the constructor demands a reference")
