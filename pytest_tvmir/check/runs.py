"""Run any version of a function on a reference's samples, and see where it differs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from pytest_tvmir.check.comparer import Comparer, Suspect
from pytest_tvmir.check.diagnosis.tvmscript import Subject
from pytest_tvmir.check.execution import Afterwards, Execution, execute
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.passes.narrowing import beyond_narrowing, tolerance_of
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import targets_for
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import LeftOut
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.dtypes import is_inexact


class Runs:
    def __init__(self, reference: Reference, supervisor: Supervisor) -> None:
        self.reference, self.supervisor = reference, supervisor
        self.narrowed_to: np.dtype[Any] | None = None
        """The dtype whose tolerance holds, where passes have narrowed the floats."""
        self.casts_outputs = False
        """Whether passes have changed the inputs' dtypes, which the outputs' may follow."""
        self.comparer = Comparer(reference)

    def execute(
        self, program: Program, target: Target, afterwards: Afterwards | None = None
    ) -> Execution:
        reference = self.reference
        self.supervisor.keep(None)
        return execute(
            reference.observed(program), target, reference.arguments(), self.supervisor, afterwards
        )

    def is_right(
        self, program: Program, like: Failure, without: LeftOut | None = None
    ) -> bool | None:
        """None if it fails, but in another way. `without` says what the builds leave out."""
        reference = self.reference
        with passes.context_without(without) if without else nullcontext():
            execution = self.execute(program, self.target_like(like, program))
            if execution.failure or execution.not_run:
                return False if execution.failure and execution.failure.kind is like.kind else None
            if without and isinstance(reference, ModuleBefore):
                expected = reference.execute(reference.samples).outputs
                if not expected:
                    return None
                with mock.patch.object(reference, "expected", expected):
                    return not any(self.suspects(execution))
        return not any(self.suspects(execution))

    def target_like(self, failure: Failure, program: Program) -> Target:
        asked = self.supervisor.settings.targets  # A stage before the schedule runs on llvm.
        is_asked = failure.target in asked or self.reference.case.kernels
        return targets_for(program, [failure.target if failure.target and is_asked else LLVM])[0]

    def suspects(self, execution: Execution) -> Iterator[Suspect]:
        outputs = dict(execution.outputs)
        for key, actual in outputs.items() if self.casts_outputs else ():
            if len(actual) == len(expected := self.reference.expected[key]):
                outputs[key] = list(map(_in_dtype_of, actual, expected))
        suspects = self.comparer.suspects(replace(execution, outputs=outputs))
        return filter(None, map(self._beyond_narrow_floats, suspects))

    def _beyond_narrow_floats(self, suspect: Suspect) -> Suspect | None:
        """In 16 bits, a pass that only sums in another order rounds as much as one that narrows."""
        dtype, mismatch = self.narrowed_to, suspect.failure.mismatch
        if (
            dtype is None
            and self.reference.may_reorder_sums
            and suspect.failure.is_in_values
            and mismatch
        ):
            dtypes = {np.asarray(suspect.expected[index]).dtype for index, _ in mismatch.wrong}
            is_narrow = len(dtypes) == 1 and all(is_inexact(d) and d.itemsize <= 2 for d in dtypes)
            dtype = dtypes.pop() if is_narrow else None
        return (
            suspect if dtype is None else beyond_narrowing(suspect, dtype, self.reference.tolerance)
        )

    def subject(self, failure: Failure, program: Program) -> Subject:
        """For a repro."""
        reference, key = self.reference, failure.sample
        if failure.target is None or key not in reference.samples:
            return Subject(failure, program)
        arguments = reference.frontend.arguments(reference.samples[key])
        expected, tolerance = reference.expected[key], reference.tolerance
        if self.narrowed_to is not None and failure.mismatch and failure.is_in_values:
            wrong = np.asarray(expected[failure.mismatch.wrong[0][0]])
            tolerance = tolerance_of(wrong, self.narrowed_to, tolerance)
        return Subject(failure, reference.observed(program), arguments, expected, tolerance)


def _in_dtype_of(actual: Any, expected: Any) -> Any:
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return actual.astype(expected.dtype) if are_arrays else actual
