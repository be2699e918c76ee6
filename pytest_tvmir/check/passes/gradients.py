"""Hold the adjoint that Gradient makes against central differences of the function before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.check.diagnosis.tvmscript import Subject, with_script
from pytest_tvmir.check.execution import execute
from pytest_tvmir.check.limits import limit_behind
from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.reference import Outputs
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import targets_for
from pytest_tvmir.core.errors import NumericsError
from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.signature import leaves
from pytest_tvmir.frontends import values
from pytest_tvmir.ir import bindings
from pytest_tvmir.ir.programs.calling import have_one_form
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.tensors.comparison import Tolerance, compare, differ_in_type
from pytest_tvmir.tensors.dtypes import is_inexact

# A gradient is wrong only if it is so at both: a kink may lie within one, and noise fill the other.
_STEPS = (2.0**-6, 2.0**-9)
_PLACES_PER_INPUT, _MOST_ELEMENTS = 48, 2**24
_RTOL, _NOISE_ULPS = 2e-3, 4
_SHARE_OF_THE_GAP = 8
_REPRO_TOLERANCE = Tolerance(1e-2, 1e-2)  # Differences are no more exact than this.
_WEAKEST_SHARE = 0.25  # Of the largest gradient. A wider margin tells nothing.
_REFERENCE = "central differences of the module before the passes"


class NotRun(Exception):
    """Its text goes into the snapshot, so it is the same on every machine."""


def check_adjoint(
    before: ModuleBefore, adjoint: RelaxProgram, first_made: Any, supervisor: Supervisor
) -> Outcome:
    """`first_made` is the function as it was when it appeared, with Gradient's names in it."""
    differences = _Differences(before)
    arrays = _differentiated(before, adjoint, bindings.gradients_of(first_made))
    arguments = {FIRST: before.frontend.arguments(differences.sample)}
    failures, matched, not_run = [], [], {}
    for target in targets_for(adjoint, supervisor.settings.targets):
        execution = execute(adjoint, target, arguments, supervisor)
        if execution.not_run:
            not_run[target.name] = execution.not_run
        elif execution.failure:
            if limit := limit_behind(execution.failure, adjoint):
                raise NotRun(limit.limit.value)
            failures.append(execution.failure)
        else:
            expected = differences.expected(execution.outputs[FIRST], arrays)
            if mismatch := compare(execution.outputs[FIRST], expected, before.tolerance):
                failure = Failure(
                    NumericsError, Stage.COMPARE, _REFERENCE, target, mismatch=mismatch
                )
                subject = Subject(failure, adjoint, arguments[FIRST], expected, _REPRO_TOLERANCE)
                failures.append(with_script(subject, supervisor))
            else:
                matched.append(target)
    return Outcome(failures=tuple(failures), matched=tuple(matched), not_run=not_run)


def _differentiated(before: ModuleBefore, adjoint: RelaxProgram, names: Sequence[str]) -> list[int]:
    """For each gradient, its place among the arrays of a sample."""
    parameters = before.frontend.parameters() or []
    results = adjoint.results().fields
    if len(results) != 2 or not have_one_form(parameters, adjoint.parameters()):
        raise NotRun("it is new, so there is nothing to compare it with")
    known = [parameter.name for parameter in parameters]
    if all(names) and not set(names) <= set(known):
        raise NotRun("it returns the gradients of values that are not parameters")
    if len(names) != len(results[1].fields) or not set(names) <= set(known):
        if len(results[1].fields) != len(parameters):
            raise NotRun("it does not say whose gradients it returns")
        names = known
    owners = [p.name for p in parameters for leaf in leaves([p]) if leaf.kind == "tensor"]
    return [place for name in names for place, owner in enumerate(owners) if owner == name]


class _Differences:
    def __init__(self, before: ModuleBefore) -> None:
        self._before, self.sample = before, before.samples[FIRST]
        self._outputs = before.own(before.expected[FIRST])
        if before.has_made_inputs and not all(np.isfinite(o).all() for o in self._outputs):
            inputs = values.arrays_in(self.sample)  # For a logarithm or a root.
            positive = [
                np.asarray(abs(a) + 0.25, a.dtype) if is_inexact(a.dtype) else a for a in inputs
            ]
            self.sample = values.with_arrays(self.sample, positive)
            self._outputs = before.own(before.nearby([self.sample])[0] or [])
        self._inputs = values.arrays_in(self.sample)
        # Any of them may be the one that Gradient was asked for.
        self._targets = [
            index
            for index, output in enumerate(self._outputs)
            if isinstance(output, np.ndarray)
            and not output.ndim
            and is_inexact(output.dtype)
            and np.isfinite(output)
        ]
        if not self._targets:
            raise NotRun("the function has no finite scalar result on these inputs")

    def expected(self, actual: Outputs, arrays: Sequence[int]) -> Outputs:
        """For the result that the gradients fit, if there is one."""
        gradients, tolerance = actual[len(self._outputs) :], self._before.tolerance
        like_inputs = [*self._outputs, *(self._inputs[array] for array in arrays)]
        if differ_in_type(actual, like_inputs):
            if len(actual) != len(like_inputs):
                return like_inputs
            pairs = zip(actual, like_inputs, strict=True)
            return [like if differ_in_type([got], [like]) else got for got, like in pairs]
        moved = self._moved(set(arrays))
        options = [
            [*self._outputs, *self._gradients(gradients, arrays, moved, target)]
            for target in self._targets
        ]
        return next(
            (option for option in options if not compare(actual, option, tolerance)), options[0]
        )

    def _moved(self, arrays: set[int]) -> dict[tuple[int, int], list[tuple[float, Outputs | None]]]:
        """By array and element: each step, up and then down, with the outputs after it."""
        size = sum(self._inputs[array].size for array in arrays) or 1
        most = max(2, min(_PLACES_PER_INPUT, _MOST_ELEMENTS // (size * 2 * len(_STEPS))))
        places, steps, samples = [], [], []
        for array in sorted(n for n in arrays if is_inexact(self._inputs[n].dtype)):
            given = self._inputs[array]
            for element in np.random.RandomState(0).permutation(given.size)[:most]:
                start = float(given.flat[element])
                for step in (
                    sign * step * max(1, abs(start)) for step in _STEPS for sign in (1, -1)
                ):
                    changed = given.copy()
                    changed.flat[element] = start + step
                    places.append((array, int(element)))
                    steps.append(float(changed.flat[element]) - start)
                    inputs = [changed if n == array else a for n, a in enumerate(self._inputs)]
                    samples.append(values.with_arrays(self.sample, inputs))
        moved = defaultdict(list)
        for place, step, outputs in zip(places, steps, self._before.nearby(samples), strict=True):
            moved[place].append((step, outputs))
        return moved

    def _gradients(
        self, gradients: Outputs, arrays: Sequence[int], moved: Any, target: int
    ) -> Outputs:
        """The gradients, with the difference in place of each element that it contradicts."""
        import ml_dtypes

        value = self._outputs[target]
        terms = sum(
            float(np.nansum(np.abs(g * self._inputs[n]), dtype="float64"))
            for g, n in zip(gradients, arrays, strict=True)
        )
        noise = _NOISE_ULPS * float(ml_dtypes.finfo(value.dtype).eps) * (abs(float(value)) + terms)
        expected, largest, margins = [gradient.copy() for gradient in gradients], 0.0, []
        for gradient, array in zip(expected, arrays, strict=True):
            for element, runs in ((e, runs) for (a, e), runs in moved.items() if a == array):
                with np.errstate(all="ignore"):
                    changes = np.array(
                        [o[target] if o else np.nan for _, o in runs], "float64"
                    ) - float(value)
                    steps = np.array([step for step, _ in runs]).reshape(-1, 2)
                    slopes = changes.reshape(-1, 2) / steps
                if not np.isfinite(slopes).all():
                    continue
                # The true slope lies between the two one-sided ones, at a kink too.
                centre = slopes.mean(1)
                margin = np.ptp(slopes, 1) / 2 + _RTOL * abs(centre) + noise / steps[:, 0]
                # The function changes too fast for these steps, as near a pole.
                if np.ptp(centre) > (noise / steps[:, 0]).sum() + abs(centre).max() / 4:
                    continue
                margin += np.ptp(centre) / _SHARE_OF_THE_GAP  # What the curvature costs.
                largest = max(largest, abs(centre[0]))
                margins.append(margin.min())
                if not (abs(float(gradient.flat[element]) - centre) <= margin).any():
                    gradient.flat[element] = centre[0]
        is_telling = margins and (not largest or min(margins) < _WEAKEST_SHARE * largest)
        if not is_telling and all(map(np.array_equal, expected, gradients)):
            raise NotRun("rounding hides its differences")
        return expected
