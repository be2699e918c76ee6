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
from pytest_tvmir.tensors.comparison import Tolerance, compare, differ_in_type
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
        """Prepare a search. With no `arguments`, parts of the graph are built and not run.

        `orders` says whether the model has an op such as a maximum, which may drop a NaN.
        """
        self._orders = orders
        self._is_strict = found.failure.is_from_probe and supervisor.settings.probe == "nonfinite"
        self._graph = graph
        self._found = found
        target = found.failure.target or LLVM
        self._observe = functools.cache(
            lambda count: observe(graph, count, arguments, target, supervisor)
        )

    def culprit(self) -> tuple[Culprit, int | None]:
        """Return the culprit, and its position if it is an op."""
        failure = self._found.failure
        is_a_mismatch = failure.kind is NumericsError
        count = len(self._graph)
        writer = self._dropped_write() if is_a_mismatch else None
        if writer is not None:
            return replace(self._blamed(writer), drops_a_write=True), None

        fails = self._cannot_convert if failure.kind is ConversionError else self._cannot_run
        broken = None
        if fails(count):
            if fails(0):
                return Culprit(Blame.NO_STEP, remark=_INPUTS_ALONE), None
            broken = first_wrong(range(count + 1), lambda ops: not fails(ops))[-1] - 1
            count = broken  # Only the ops before it can be observed.
        observed = self._observe(count) if count else {}
        replays = [] if observed is None else list(self._graph.replay(observed))

        if is_a_mismatch:
            if failure.sample.is_further:
                replays = self._defined(replays)
            wrong = self._first_wrong(replays)
        else:
            # Only a wrong shape or dtype can have made a later op fail to convert or build.
            mistyped = (r for r in replays if differ_in_type(r.actual, r.expected))
            wrong = next(mistyped, None)
            if wrong is None and broken is not None:
                return self._blamed(broken), broken
        if wrong is not None:
            mismatch = compare(wrong.actual, wrong.expected, Tolerance())
            if not mismatch:
                mismatch = compare(wrong.actual, wrong.expected, self._found.tolerance)
            return replace(self._blamed(wrong.op), alone=mismatch), wrong.op
        if is_a_mismatch and observed is not None and broken is None:
            return self._with_every_op_right(observed), None
        return Culprit(Blame.NO_STEP), None

    def _blamed(self, op: int) -> Culprit:
        return Culprit(Blame.OP, *self._graph.describe(op), op=op)

    def _dropped_write(self) -> int | None:
        found = self._found

        def matching(outputs: Sequence[Any]) -> Matches:
            return lambda others: not compare(others, outputs, found.tolerance)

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
        defined = []
        has_met_one = False
        for replayed in replays:
            actual = list(replayed.actual)
            if not differ_in_type(actual, replayed.expected):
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
        dtype_matters = differ_in_type(found.actual, found.expected)
        for tolerance, with_dtype in (
            (found.tolerance, dtype_matters),
            (Tolerance(), dtype_matters),
            (Tolerance(), True),
        ):
            for replayed in replays:
                if _is_wrong(replayed, tolerance, with_dtype):
                    return replayed
        if found.tolerance == comparison.FULL_FLOAT64:
            wrong = (r for r in replays if compare(r.actual, r.expected, found.tolerance))
            return next(wrong, None)
        is_at_own_scale = found.tolerance.atol is not None and not compare(
            found.actual, found.expected, Tolerance(found.tolerance.rtol)
        )
        # A further input may make a value tiny, and a later division make its error large.
        if is_at_own_scale or found.failure.sample.is_further:
            return next(filter(_is_wrong_at_own_scale, replays), None)
        return None

    def _with_every_op_right(self, observed: Observed) -> Culprit:
        found = self._found

        def differs(outputs: Sequence[Any]) -> bool:
            return compare(outputs, found.expected, found.tolerance) is not None

        if compare(self._graph.outputs_with_ties(observed), found.expected, Tolerance()):
            return Culprit(Blame.CAPTURE)
        if not differs(self._graph.outputs(observed)):
            return Culprit(Blame.NO_STEP, remark=_OUTPUTS_OR_BUILD)
        if differ_in_type(found.actual, found.expected):
            return Culprit(Blame.NO_STEP)
        atol = comparison.passing_atol(found.actual, found.expected, found.tolerance)
        return Culprit(Blame.DRIFT, passing_atol=atol)


def _is_wrong(replayed: Replayed, tolerance: Tolerance, with_dtype: bool) -> bool:
    """Compare the results of one op, under no tighter a tolerance than the usual one."""
    if len(replayed.actual) != len(replayed.expected):
        return True
    for actual, expected in zip(replayed.actual, replayed.expected, strict=True):
        local = Tolerance()
        if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            if not with_dtype and actual.dtype != expected.dtype:
                with np.errstate(all="ignore"):
                    actual = actual.astype(expected.dtype)
            if is_inexact(expected.dtype):
                given, usual = tolerance.for_dtype(expected.dtype), local.for_dtype(expected.dtype)
                rtol, atol = map(max, given, usual)
                local = Tolerance(rtol, atol + comparison.rounding_of(expected))
        if compare([actual], [expected], local):
            return True
    return False


def _is_wrong_at_own_scale(replayed: Replayed) -> bool:
    for actual, expected in zip(replayed.actual, replayed.expected, strict=True):
        atol = Tolerance().own_scale_atol(expected)
        if atol is not None and compare([actual], [expected], Tolerance(atol=atol)):
            return True
    return False
