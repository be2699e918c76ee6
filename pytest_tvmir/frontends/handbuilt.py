"""IR that the test built itself, or got from an importer that has no frontend here."""

from __future__ import annotations

from typing import Any

import tvm

from pytest_tvmir.dialects import releases
from pytest_tvmir.dialects.programs import program_for
from pytest_tvmir.errors import UsageError
from pytest_tvmir.frontends import signatures
from pytest_tvmir.frontends.base import Converted, Sample, Source
from pytest_tvmir.records import Case


class HandBuiltSource(Source):
    frontend = "hand-built"
    converting = "reading the IR"
    reference_name = "the reference"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.refuse("options", "dynamic_shapes")
        self.program = program_for(as_module(case.model))
        if not case.unverified:
            for sample in self.samples:
                self.arguments(sample)

    def convert(self) -> Converted:
        return Converted(self.program)

    def arguments(self, sample: Sample) -> list[Any]:
        return signatures.bind(self.program.parameters(), sample)

    def run_framework(self, sample: Sample) -> Any:
        raise UsageError(
            "IR has no framework to be compared with. Pass reference= (a callable that takes "
            'the inputs, or the expected outputs), or unverified="reason" to snapshot it '
            "without running it"
        )


def as_module(ir: Any) -> Any:
    if isinstance(ir, tvm.IRModule):
        return ir
    raise UsageError(f"cannot check a {releases.kind_of(ir)}; pass an IRModule")
