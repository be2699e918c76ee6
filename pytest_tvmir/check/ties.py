"""Decide whether a mismatch is only another order of equal elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.check.comparer import Suspect
from pytest_tvmir.check.diagnosis.wrong_op import Investigation
from pytest_tvmir.check.execution import execute
from pytest_tvmir.check.reference import Outputs
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError, SourceError, UsageError
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.graph import Diagnosable
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.ties import has_ties, picks_the_same


def outputs_with_ties(
    frontend: Frontend, program: Program, suspect: Suspect, supervisor: Supervisor
) -> Outputs | None:
    """The expected outputs, with ties in TVM's order where that is valid. None if undecided."""
    arguments = frontend.arguments(suspect.sample)

    def by_the_graph(diagnosable: Diagnosable) -> None:
        with failing_as(SourceError, "it raised"):
            graph = diagnosable.graph(suspect.sample)
            investigation = Investigation(graph, arguments, suspect, supervisor)
            supervisor.keep(investigation.outputs_with_ties())

    if isinstance(frontend, Diagnosable):
        with suppress(Failed, CheckError, UsageError):
            supervisor.aside(functools.partial(by_the_graph, frontend))
            if supervisor.kept is not None:
                return supervisor.kept
    return _by_the_ir(program, arguments, suspect, supervisor)


def _by_the_ir(
    program: Program, arguments: Sequence[Any], suspect: Suspect, supervisor: Supervisor
) -> Outputs | None:
    try:
        observing, axes = program.sort_operands()
    except Exception:  # They lie in a branch, or in another function.
        return None
    execution = execute(observing, suspect.failure.target or LLVM, {FIRST: arguments}, supervisor)
    if not execution.outputs:
        return None
    sorts = list(zip(execution.outputs[FIRST], axes, strict=True))
    if not any(has_ties(operand, axis) for operand, axis in sorts):
        return suspect.expected
    # Only an input is known to be right. Had TVM computed zeros, any order would be valid.
    inputs = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    known = [
        (operand, axis)
        for operand, axis in sorts
        if axis is not None and any(np.array_equal(operand, array) for array in inputs)
    ]
    outputs = list(suspect.expected)
    for index, _ in suspect.failure.mismatch.wrong if suspect.failure.mismatch else ():
        actual, expected = np.asarray(suspect.actual[index]), np.asarray(outputs[index])
        if not any(
            _fits(actual, operand, axis) and picks_the_same(operand, axis, actual, expected)
            for operand, axis in known
        ):
            return None
        outputs[index] = actual
    return outputs


def _fits(indices: Array, operand: Array, axis: int) -> bool:
    return indices.ndim == operand.ndim and np.array_equal(
        np.delete(indices.shape, axis), np.delete(operand.shape, axis)
    )
