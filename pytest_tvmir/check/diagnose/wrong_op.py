"""Find the first op of the source whose result is wrong.

One build makes every value an output. Each op is then replayed in the framework on the operands
that TVM had, so an op is blamed for its own error and never for one that it inherited. Where
that build cannot be made or run, the shortest prefix of the graph that fails names the op.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.diagnose.stepping import first_wrong
from pytest_tvmir.check.judge.oracle import Counterexample
from pytest_tvmir.check.running.execution import observe
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import ConversionError, NumericsError
from pytest_tvmir.core.failure import Blame, Culprit
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.graph import Graph, Matches, Observed, Replayed
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.comparison import Tolerance
from pytest_tvmir.tensors.dtypes import is_inexact

_INPUTS_ALONE = "No single op is at fault: it fails with the inputs alone."
_OUTPUTS_OR_BUILD = (
    "Every op is right, and so is the whole once their results are kept: look at how the importer "
    "returns outputs, or at the build's passes."
)


class OpSearch:
    def __init__(
        self,
        graph: Graph,
        arguments: Sequence[Any] | None,
        found: Counterexample,
        supervisor: Supervisor,
        orders: bool,
    ) -> None:
        """With no `arguments`, parts of the graph are built and not run.

        `orders` says whether the model has an op such as a maximum, which may drop a NaN.
        """
        self._orders = orders
        self._is_strict = found.failure.is_from_probe and supervisor.settings.probe == "nonfinite"
        self._graph, self._found, target = graph, found, found.failure.target or LLVM
        self._observe = functools.cache(
            lambda count: observe(graph, count, arguments, target, supervisor)
        )

    def culprit(self) -> tuple[Culprit, int | None]:
        """Give the culprit, and its position if it is an op."""
        count, error = len(self._graph), self._found.failure.kind
        if error is NumericsError and (writer := self._dropped_write()) is not None:
            return replace(self._blamed(writer), drops_a_write=True), None
        fails = self._cannot_convert if error is ConversionError else self._cannot_run
        broken = None
        if fails(count):
            if fails(0):
                return Culprit(Blame.NO_STEP, remark=_INPUTS_ALONE), None
            broken = count = first_wrong(range(count + 1), lambda ops: not fails(ops))[-1] - 1
        observed = self._observe(count) if count else {}
        replays = [] if observed is None else list(self._graph.replay(observed))
        if error is not NumericsError:
            # Only a wrong shape or dtype can have made a later op fail to convert or build.
            mistyped = (r for r in replays if comparison.differ_in_type(r.actual, r.expected))
            culprit = next(mistyped, None)
            if culprit is None and broken is not None:
                return self._blamed(broken), broken
        else:
            is_further = self._found.failure.sample.is_further
            culprit = self._first_wrong(self._defined(replays) if is_further else replays)
        if culprit is not None:
            mismatch = comparison.compare(
                culprit.actual, culprit.expected, Tolerance()
            ) or comparison.compare(culprit.actual, culprit.expected, self._found.tolerance)
            return replace(self._blamed(culprit.op), alone=mismatch), culprit.op
        if error is NumericsError and observed is not None and broken is None:
            return self._with_every_op_right(observed), None
        return Culprit(Blame.NO_STEP), None

    def _blamed(self, op: int) -> Culprit:
        return Culprit(Blame.OP, *self._graph.describe(op), op=op)

    def _dropped_write(self) -> int | None:
        found = self._found

        def matching(outputs: Sequence[Any]) -> Matches:
            return lambda others: not comparison.compare(others, outputs, found.tolerance)

        return self._graph.dropped_write(matching(found.actual), matching(found.expected))

    def _cannot_convert(self, count: int) -> bool:
        with Attempt() as attempt:
            RelaxProgram(self._graph.convert(count)[0]).check()
        return attempt.error is not None

    def _cannot_run(self, count: int) -> bool:
        return self._observe(count) is None

    def _defined(self, replays: Sequence[Replayed]) -> list[Replayed]:
        """Leave out each NaN or infinity of the reference, and what a maximum then makes of it."""
        if self._is_strict:
            return list(replays)
        defined, has_met_one = [], False
        for replayed in replays:
            actual = list(replayed.actual)
            if not comparison.differ_in_type(actual, replayed.expected):
                for place, (got, wanted) in enumerate(zip(actual, replayed.expected, strict=False)):
                    is_open = ~np.isfinite(wanted)
                    if has_met_one and self._orders:
                        is_open |= np.isfinite(got)
                    actual[place] = np.where(is_open, wanted, got)
            has_met_one |= not all(np.isfinite(wanted).all() for wanted in replayed.expected)
            defined.append(replace(replayed, actual=actual))
        return defined

    def _first_wrong(self, replays: Sequence[Replayed]) -> Replayed | None:
        """Look for a plain fault first, since a small error or another dtype may be harmless."""
        found = self._found
        dtype_matters = comparison.differ_in_type(found.actual, found.expected)
        for tolerance, with_dtype in (
            (found.tolerance, dtype_matters),
            (Tolerance(), dtype_matters),
            (Tolerance(), True),
        ):
            for replayed in replays:
                if _is_wrong(replayed, tolerance, with_dtype):
                    return replayed
        if found.tolerance == comparison.FULL_FLOAT64:
            wrong = (
                r for r in replays if comparison.compare(r.actual, r.expected, found.tolerance)
            )
            return next(wrong, None)
        is_at_own_scale = found.tolerance.atol is not None and not comparison.compare(
            found.actual, found.expected, Tolerance(found.tolerance.rtol)
        )
        # A further input may make a value tiny, and a later division make its error large.
        if is_at_own_scale or found.failure.sample.is_further:
            return next(filter(_is_wrong_at_own_scale, replays), None)
        return None

    def _with_every_op_right(self, observed: Observed) -> Culprit:
        found = self._found

        def differs(outputs: Sequence[Any]) -> bool:
            return comparison.compare(outputs, found.expected, found.tolerance) is not None

        if comparison.compare(self._graph.outputs_with_ties(observed), found.expected, Tolerance()):
            return Culprit(Blame.CAPTURE)
        if not differs(self._graph.outputs(observed)):
            return Culprit(Blame.NO_STEP, remark=_OUTPUTS_OR_BUILD)
        if comparison.differ_in_type(found.actual, found.expected):
            return Culprit(Blame.NO_STEP)
        atol = comparison.passing_atol(found.actual, found.expected, found.tolerance)
        return Culprit(Blame.DRIFT, passing_atol=atol)


def _is_wrong(replayed: Replayed, tolerance: Tolerance, with_dtype: bool) -> bool:
    if len(replayed.actual) != len(replayed.expected):
        return True
    for actual, expected in zip(replayed.actual, replayed.expected, strict=True):
        local = Tolerance()
        if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            if not with_dtype and actual.dtype != expected.dtype:
                with np.errstate(all="ignore"):
                    actual = actual.astype(expected.dtype)
            if is_inexact(expected.dtype):
                rtol, atol = map(
                    max, tolerance.for_dtype(expected.dtype), local.for_dtype(expected.dtype)
                )
                local = Tolerance(rtol, atol + comparison.rounding_of(expected))
        if comparison.compare([actual], [expected], local):
            return True
    return False


def _is_wrong_at_own_scale(replayed: Replayed) -> bool:
    atols = map(Tolerance().own_scale_atol, replayed.expected)
    return any(
        atol is not None and comparison.compare([actual], [expected], Tolerance(atol=atol))
        for actual, expected, atol in zip(replayed.actual, replayed.expected, atols, strict=True)
    )
