"""Judge one module that a test has imported, or say why that cannot be done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir import frontends
from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.check.ties import may_be_tie_order
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.records import Case, Outcome, Settings
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.torch.randomness import why_unspecified
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.tensors.comparison import is_inexact
from pytest_tvmir.tensors.made_inputs import candidate_samples


def audit(
    frontend: str, model: Any, options: Mapping[str, Any], module: Any, settings: Settings
) -> Outcome | str:
    """A text is the reason why the module cannot be judged."""
    if options.get("default_image_layout", "NCHW") != "NCHW":
        return "default_image_layout changes what the model means"
    base = Case(model, frontend=frontend, options=options, imported=module.clone())
    reasons = []
    for case in _with_inputs(base):
        if frontend != "onnx":
            source = frontends.open_source(case)
            if reason := why_unspecified(lambda: source.expected(source.samples)[0]):  # noqa: B023
                return f"the result is unspecified ({reason})"
        outcome = evaluate(case, settings)
        if not outcome.failures or outcome.failures[0].error is not SourceError:
            return _why_inconclusive(case, outcome) or outcome
        reasons.append(outcome.failures[0].headline)
    return reasons[0]


def _with_inputs(case: Case) -> Iterator[Case]:
    if examples := getattr(case.model, "example_inputs", None):
        yield replace(case, inputs=tuple(examples[0]), kwargs=examples[1])
        return
    # From the IR's signature, which has the shapes that the test gave to the importer.
    program = RelaxProgram(case.imported)
    ops = normal_form(case.imported).ops or ("none",)
    for sample in candidate_samples(program.parameters(), ops, program.size_bounds()):
        yield replace(case, inputs=sample.args)


def _why_inconclusive(case: Case, outcome: Outcome) -> str | None:
    if not outcome.failures:
        if outcome.not_run or not outcome.matched:
            return "; ".join(outcome.not_run.values()) or "no target is left"
        return outcome.warnings[0] if outcome.warnings else None
    if all(failure.is_drift for failure in outcome.failures):
        return "every op is right, and their rounding adds up to more than the tolerance"
    if may_be_tie_order(case, outcome):
        return "the order of ties is unspecified"
    inputs = values.arrays_in((case.inputs, dict(case.kwargs)))
    if outcome.failures[0].is_in_values and not all(
        np.isfinite(a).all() for a in inputs if is_inexact(a.dtype)
    ):
        return "the inputs hold NaN or infinities, which TVM does not promise to propagate"
    return None
