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
from pytest_tvmir.ir.orderings import orderings, reliances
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
    function = program.module[program.entry_name()]
    if not orderings(function):  # It sorts in a function that it calls.
        return None
    relying = dict(enumerate(reliances(function)))
    wrong = (
        [index for index, _ in suspect.failure.mismatch.wrong] if suspect.failure.mismatch else []
    )
    open_outputs = {
        index: relying[index] for index in wrong if index in relying and relying[index].depends
    }
    sorts = _sorts(program, arguments, suspect, supervisor) if open_outputs else []
    if sorts is not None and not any(has_ties(*sort) for sort in sorts):
        return suspect.expected
    outputs, is_wrong, is_undecided = list(suspect.expected), len(open_outputs) < len(wrong), False
    for index, reliance in open_outputs.items():
        actual, expected = np.asarray(suspect.actual[index]), np.asarray(outputs[index])
        operand, axis = (
            (None, None) if not sorts or reliance.ordering is None else sorts[reliance.ordering]
        )
        if (
            operand is not None
            and axis is not None
            and not picks_the_same(operand, axis, actual, expected)
        ):
            is_wrong = True
            continue
        outputs[index] = actual
        # Only an input is known to be right. Had TVM computed zeros, any order would be valid.
        is_undecided |= (
            operand is None
            or axis is None
            or not any(np.array_equal(operand, a) for a in arguments if isinstance(a, np.ndarray))
        )
    return None if is_undecided and not is_wrong else outputs


def _sorts(
    program: Program, arguments: Sequence[Any], suspect: Suspect, supervisor: Supervisor
) -> list[tuple[Array, int | None]] | None:
    """What the program sorts or selects from, each with its axis, if that can be seen."""
    try:
        observing, axes = program.sort_operands()
    except Exception:  # They lie in a branch.
        return None
    execution = execute(observing, suspect.failure.target or LLVM, {FIRST: arguments}, supervisor)
    return list(zip(execution.outputs[FIRST], axes, strict=True)) if execution.outputs else None
