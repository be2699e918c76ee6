"""Find the frontend for a case. IR that the test has built has one that imports nothing."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import failing_as
from pytest_tvmir.frontends import torch_reference
from pytest_tvmir.frontends.interface import Frontend, check_options, nearest
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for


def open_frontend(case: Case) -> Frontend:
    """Make the frontend that the case names, or else the first one that accepts its model."""
    by_name: dict[str, type[Frontend]] = {frontend.name: frontend for frontend in case.frontends}
    name = case.frontend
    if name is None:
        name = next(name for name, frontend in by_name.items() if frontend.accepts(case.model))
    elif is_ir(case.model):
        raise UsageError(f"the model is IR already, so frontend={name!r} has no use")
    if not isinstance(name, str) or name not in by_name:
        raise UsageError(f"unknown frontend {name!r}; {nearest(str(name), by_name)}")
    kind = by_name[name].for_calls() if case.calls else by_name[name]
    frontend = kind(case)
    if case.dynamic_shapes and not frontend.takes_dynamic_shapes:
        raise UsageError(f"dynamic_shapes= does not apply to the {name} frontend")
    if case.options and frontend.importer:
        check_options(case.options, importer_of(type(frontend)), frontend.model_parameters)
    return frontend


def registered(answers: Iterable[Any]) -> list[type[Frontend]]:
    """Check and collect what the implementations of `pytest_tvmir_frontends` returned."""
    by_name: dict[str, type[Frontend]] = {}
    for answer in answers:
        frontends = answer if isinstance(answer, Iterable) else [answer]
        for frontend in frontends:
            if problem := _why_no_frontend(frontend):
                raise UsageError(f"pytest_tvmir_frontends gave {frontend!r}, which {problem}")
            if by_name.setdefault(frontend.name, frontend) is not frontend:
                raise UsageError(f"two frontends have the name {frontend.name!r}")
    return list(by_name.values())


def importer_of(frontend: type[Frontend]) -> Any:
    try:
        return pkgutil.resolve_name(str(frontend.importer))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"the importer of the {frontend.name} frontend, {frontend.importer}, "
            f"cannot be found: {error}"
        ) from None


def _why_no_frontend(frontend: Any) -> str | None:
    if not (isinstance(frontend, type) and issubclass(frontend, Frontend)):
        return "is not a subclass of pytest_tvmir.Frontend"
    if not isinstance(getattr(frontend, "name", None), str):
        return "has no name"
    if lacking := sorted(frontend.__abstractmethods__):
        return f"lacks {' and '.join(lacking)}"
    return None


class HandBuilt(Frontend):
    """The frontend for a model that is IR already."""

    name = "hand-built"

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return is_ir(model)

    def capture(self) -> None:
        case = self.case
        if case.options:
            raise UsageError(f"options= does not apply to the {self.name} frontend")
        count = len(case.inputs) + len(case.kwargs)
        torch_module = torch_reference.module_of(case.reference)
        fill = None
        if torch_module is not None:
            fill = functools.partial(torch_reference.weights_for, module=torch_module)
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
        if self.case.needs_made_inputs and program.has_entry():
            program = program.with_parameters(program.guessed_parameters())
        self.program = program

    def arguments(self, sample: Sample) -> list[Any]:
        """Fill in the inputs that passes have bound, if the sample leaves them out."""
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
