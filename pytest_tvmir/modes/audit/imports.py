"""Evaluate one module that a test has imported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

from pytest_tvmir.check.both import evaluate_both
from pytest_tvmir.check.evaluate import checking, evaluate
from pytest_tvmir.core.case import Base, Case, Settings
from pytest_tvmir.core.outcome import Doubt, Outcome, Pair
from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.made_inputs import candidate_samples


def evaluate_import(case: Case, settings: Settings) -> Outcome:
    """On the first inputs that the framework takes."""
    outcomes = []
    for candidate in _with_inputs(case):
        outcomes.append(evaluate(candidate, settings))
        if outcomes[-1].doubt is not Doubt.NO_REFERENCE:
            return outcomes[-1]
    return outcomes[0]


def compare_import(case: Case, settings: Settings, base: Base) -> Pair:
    """Likewise, with the signature that either version gives."""
    module = None
    for version in (
        (nullcontext, base.in_use) if not getattr(case.model, "example_inputs", None) else ()
    ):
        with checking(case, settings), version(), suppress(Exception):
            module = module or (case.call_importer and case.call_importer())
    pair = Pair(Outcome(), Outcome(), is_alike=True)
    is_known = module is not None or getattr(case.model, "example_inputs", None)
    for candidate in _with_inputs(replace(case, imported=module)) if is_known else ():
        pair = evaluate_both(replace(candidate, imported=None), settings, base)
        if Doubt.NO_REFERENCE not in (pair.base.doubt, pair.change.doubt):
            break
    return pair


def _with_inputs(case: Case) -> Iterator[Case]:
    if examples := getattr(case.model, "example_inputs", None):
        yield replace(case, inputs=tuple(examples[0]), kwargs=examples[1])
        return
    if any(f.name == case.frontend and f.parameters_follow_options for f in case.frontends):
        yield case
        return
    # From the IR's signature, which has the shapes that the test gave to the importer.
    program = program_for(case.imported)
    ops = normal_form(program.module).ops or ("none",)
    for sample in candidate_samples(program.parameters(), ops, program.size_bounds()):
        yield replace(case, inputs=sample.args)
