"""Decide whether a mismatch is only another order of equal elements."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.judge.oracle import Counterexample, Outputs
from pytest_tvmir.check.running.execution import execute, observe
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failed, Reason
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.graph import Diagnosable
from pytest_tvmir.ir.orderings import may_order_ties, orderings, picks_by_loop_order, reliances
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.printer import NormalForm
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.open_results import has_ties, picks_the_same


def beyond_ties(
    found: Counterexample,
    program: Program,
    arguments: Sequence[Any],
    source: Diagnosable | None,
    supervisor: Supervisor,
) -> Counterexample | None:
    """Return what is left of a mismatch once every valid order of ties counts as right."""
    expected = _by_the_graph(source, arguments, found, supervisor) if source else None
    if expected is None:
        expected = _by_the_ir(program, arguments, found, supervisor)
    if expected is None:
        return found.but(kind=SourceError, reason=Reason.TIES)
    mismatch = compare(found.actual, expected, found.tolerance)
    return replace(found.but(mismatch=mismatch), expected=expected) if mismatch else None


def beyond_loop_order(
    found: Counterexample, before: Program, arguments: Sequence[Any]
) -> Counterexample:
    """Excuse a schedule after which a reduction gives the index of another of some equal inputs."""
    if any(is_inexact(np.asarray(found.expected[index]).dtype) for index in _wrong_outputs(found)):
        return found
    if not picks_by_loop_order(before.module[before.entry_name()]):
        return found
    arrays = [a for a in arguments if isinstance(a, np.ndarray)]
    floats = [a for a in arrays if is_inexact(a.dtype)]
    for array in floats or arrays:
        if any(has_ties(array, axis) for axis in range(array.ndim)):
            return found.but(kind=SourceError, reason=Reason.TIES)
    return found


def orders_elements(program: Program, printed: NormalForm) -> bool:
    """Say whether the function that runs, or one that it calls, sorts or selects."""
    reached = printed.reached_from(program.entry_name())
    return may_order_ties(printed.ops) and any(orderings(program.module[n]) for n in reached)


def _by_the_graph(
    source: Diagnosable, arguments: Sequence[Any], found: Counterexample, supervisor: Supervisor
) -> Outputs | None:
    """Run the model's ops in its framework, taking over TVM's order wherever that is valid."""

    def replay() -> Outputs | None:
        with Attempt():
            graph = source.graph(found.sample)
            target = found.failure.target or LLVM
            observed = observe(graph, len(graph), arguments, target, supervisor)
            if observed and not compare(graph.outputs({}), found.expected, Tolerance()):
                return graph.outputs_with_ties(observed)
        return None

    with suppress(Failed):
        return supervisor.run_search(replay)
    return None


def _by_the_ir(
    program: Program, arguments: Sequence[Any], found: Counterexample, supervisor: Supervisor
) -> Outputs | None:
    """Accept indices that pick the right values. Give None if that cannot be decided."""
    function = program.module[program.entry_name()]
    if not orderings(function):  # It sorts in a function that it calls.
        return None
    relying = {n: reliance for n, reliance in enumerate(reliances(function)) if reliance.depends}
    wrong = _wrong_outputs(found)
    open_outputs = {index: relying[index] for index in wrong if index in relying}
    if not open_outputs:
        return found.expected
    sorts = _sorts(program, arguments, found, supervisor)
    if sorts is not None and not any(has_ties(*sort) for sort in sorts):
        return found.expected

    inputs = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    outputs = list(found.expected)
    is_wrong = len(open_outputs) < len(wrong)
    is_undecided = False
    for index, reliance in open_outputs.items():
        actual, expected = np.asarray(found.actual[index]), np.asarray(outputs[index])
        operand, axis = None, None
        if sorts and reliance.ordering is not None:
            operand, axis = sorts[reliance.ordering]
        if operand is None or axis is None:
            is_undecided = True
        elif not picks_the_same(operand, axis, actual, expected):
            is_wrong = True
            continue
        elif not any(np.array_equal(operand, array) for array in inputs):
            # Only an input is known to be right. Had TVM computed zeros, any order would be valid.
            is_undecided = True
        outputs[index] = actual
    return None if is_undecided and not is_wrong else outputs


def _wrong_outputs(found: Counterexample) -> list[int]:
    mismatch = found.failure.mismatch
    return [index for index, _ in mismatch.wrong] if mismatch else []


def _sorts(
    program: Program, arguments: Sequence[Any], found: Counterexample, supervisor: Supervisor
) -> list[tuple[Array, int | None]] | None:
    """Find the tensors that the program sorts or selects from, each with its axis."""
    with Attempt() as attempt:
        observing, axes = program.sort_operands()
    if attempt.error:  # The operands lie in a branch.
        return None
    execution = execute(observing, found.failure.target or LLVM, {FIRST: arguments}, supervisor)
    return list(zip(execution.outputs[FIRST], axes, strict=True)) if execution.outputs else None
