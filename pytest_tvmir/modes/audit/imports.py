"""Evaluate one module that a test has imported."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.status import Inconclusive
from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.made_inputs import candidate_samples


def evaluate_import(case: Case, settings: Settings) -> Outcome:
    """Use the first inputs that the framework takes."""
    try:
        candidates = list(_with_inputs(case))
    except SourceError as error:
        return Outcome(Inconclusive(Reason.NO_INPUTS, detail=str(error)))
    outcomes = []
    for candidate in candidates:
        outcomes.append(evaluate(candidate, settings))
        if outcomes[-1].status.reason is not Reason.NO_REFERENCE:
            return outcomes[-1]
    return outcomes[0]


def _with_inputs(case: Case) -> Iterator[Case]:
    if examples := getattr(case.model, "example_inputs", None):
        yield replace(case, inputs=tuple(examples[0]), kwargs=examples[1])
        return
    if any(f.name == case.frontend and f.parameters_follow_options for f in case.frontends):
        yield case
        return
    # The IR's signature has the shapes that the test gave to the importer.
    program = program_for(case.imported)
    ops = normal_form(program.module).ops or ("none",)
    for sample in candidate_samples(program.parameters(), ops, program.size_bounds()):
        yield replace(case, inputs=sample.args)
