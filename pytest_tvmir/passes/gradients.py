"""Central differences of a function, as the oracle for the adjoint that Gradient makes of it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.core.failure import CannotJudge, Failure, Reason
from pytest_tvmir.core.samples import FIRST, Sample, SampleId
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.calling import have_one_form
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.releases import identity, name_of
from pytest_tvmir.ir.walking import is_variable, walk
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare, differ_in_type
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact
from pytest_tvmir.tensors.effects import has_the_same_bits
from pytest_tvmir.tensors.signatures import Parameter, leaves

ADJOINT = "_adjoint"  # Gradient adds this to the names of what it makes.
# A gradient is wrong only if both steps say so. A kink may lie within the large one, and rounding
# may swamp the small one.
_STEPS = (2.0**-6, 2.0**-9)
_PLACES_PER_INPUT = 48  # Only so many elements are moved, since each takes four runs.
_MOST_ELEMENTS = 2**24  # Large inputs get fewer places, so that their copies stay near this size.
_RTOL = 2e-3  # A gradient may differ from the central difference by this share of it.
_NOISE_ULPS = 4  # The function's own result is taken to be this far off.
_SHARE_OF_THE_GAP = 8  # Curvature costs the gap between the two steps' slopes, divided by this.
_LARGER = 4  # One further sample is this many times the first.
_WEAKEST_SHARE = 0.25  # A margin wider than this share of the largest gradient tells nothing.

_Place = tuple[int, int]
"""The number of an array among the inputs, and of one of its elements."""
_Moves = dict[_Place, list[tuple[float, Outputs | None]]]
"""For each place: each step, up and then down, and the outputs after it."""


class Differences(Oracle):
    """The oracle of an adjoint, which returns the function's outputs and then its gradients.

    Differences are too rough to serve as expected values. So `closest_valid` takes over TVM's
    gradients, and corrects only the elements that the differences contradict.
    """

    name = "central differences of the module before the passes"
    takes_any_inputs = False
    repro_tolerance = Tolerance(1e-2, 1e-2)

    def __init__(
        self,
        frontend: Frontend,
        primal: Oracle,
        sample: Sample,
        outputs: Outputs,
        arrays: Sequence[int],
    ) -> None:
        super().__init__(frontend)
        self._primal = primal
        self._arrays = arrays
        self._first = _Point(primal, sample, outputs, arrays, is_further=False)
        self._further: dict[int, _Point] = {}
        if not self._first.scalars:
            raise CannotJudge(Reason.NO_SCALAR_RESULT)

    def add_to(self, inputs: Inputs, sample: Sample, outputs: Outputs) -> None:
        """Answer for one more sample, given the function's outputs for it."""
        point = _Point(self._primal, sample, outputs, self._arrays, is_further=True)
        if point.scalars == self._first.scalars:
            self._further[id(sample)] = point
            inputs.add(sample, point.stand_ins)

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        return dict.fromkeys(samples, self._first.stand_ins)

    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        return [None] * len(samples)

    def own_fault(self, sample: Sample, expected: Outputs, actual: Outputs) -> Failure | None:
        return None

    def closest_valid(self, sample: Sample, actual: Outputs, expected: Outputs) -> Outputs:
        if len(actual) != len(expected):
            return expected
        if differ_in_type(actual, expected):
            pairs = zip(actual, expected, strict=True)
            return [like if differ_in_type([got], [like]) else got for got, like in pairs]
        point = self._further.get(id(sample), self._first)
        gradients = actual[len(point.outputs) :]
        options = [[*point.outputs, *point.corrected(gradients, n)] for n in point.scalars]
        fitting = (option for option in options if not compare(actual, option, self.tolerance))
        return next(fitting, options[0])


def telling_sample(primal: Inputs) -> tuple[Sample, Outputs]:
    """Return the first sample, or a positive one if a made input is outside the domain."""
    oracle = primal.oracle
    outputs = oracle.own_outputs(primal.expected[FIRST])
    sample = primal.samples[FIRST]
    if not primal.are_made or all(np.isfinite(output).all() for output in outputs):
        return sample, outputs
    positive = [
        np.asarray(abs(array) + 0.25, array.dtype) if is_inexact(array.dtype) else array
        for array in values.arrays_in(sample)
    ]
    sample = values.with_arrays(sample, positive)
    return sample, oracle.own_outputs(oracle.try_outputs([sample])[0] or [])


def gradients_of(adjoint: Any) -> list[str]:
    """Name the parameters whose gradients an adjoint returns, going by its variables' names."""
    bound = {identity(n["var"]): n["value"] for n in walk(adjoint.body) if n.kind == "VarBinding"}

    def fields(expr: Any) -> list[Any]:
        while identity(expr) in bound:
            expr = bound[identity(expr)]
        return list(getattr(expr, "fields", ()))

    results = fields(adjoint.body.body)
    if len(results) < 2:
        return []
    return [name_of(var).rpartition(ADJOINT)[0] for var in fields(results[1]) if is_variable(var)]


def differentiated_arrays(
    parameters: Sequence[Parameter], adjoint: RelaxProgram, names: Sequence[str]
) -> list[int]:
    """Find the place among a sample's arrays of each gradient that the adjoint returns."""
    results = adjoint.results().fields
    if len(results) != 2 or not have_one_form(parameters, adjoint.parameters()):
        raise CannotJudge(Reason.NEW_FUNCTION)
    known = [parameter.name for parameter in parameters]
    if all(names) and not set(names) <= set(known):
        raise CannotJudge(Reason.GRADIENTS_OF_OTHER_VALUES)
    if len(names) != len(results[1].fields) or not set(names) <= set(known):
        if len(results[1].fields) != len(parameters):
            raise CannotJudge(Reason.GRADIENTS_OF_UNKNOWN_VALUES)
        names = known
    owners = []
    for parameter in parameters:
        owners += [parameter.name for leaf in leaves([parameter]) if leaf.kind == "tensor"]
    places = []
    for name in names:
        places += [place for place, owner in enumerate(owners) if owner == name]
    return places


def further_points(primal: Inputs, first: Sample) -> list[tuple[Sample, Outputs]]:
    """Return samples with zeros and with larger values, and the function's outputs for them.

    There are few, since each takes hundreds of runs. Far from zero, a right chain of gradients may
    overflow where the function does not.
    """
    if primal.frontend.case.further_inputs is False:
        return []
    with_zeros, larger = [], []
    for array in values.arrays_in(first):
        is_zeroed = np.resize([True, False, False], array.shape) & is_inexact(array.dtype)
        with_zeros.append(np.where(is_zeroed, np.zeros_like(array), array))
        larger.append(np.asarray(array * (_LARGER if is_inexact(array.dtype) else 1), array.dtype))
    samples = [values.with_arrays(first, arrays) for arrays in (with_zeros, larger)]
    pairs = zip(samples, primal.answers(samples), strict=True)
    return [(sample, primal.oracle.own_outputs(outputs)) for sample, outputs in pairs if outputs]


class _Slopes(NamedTuple):
    """The one-sided slopes at a place. There is a row for each of `_STEPS`, with up and down."""

    steps: Array
    slopes: Array


class _Point:
    """The slopes of a function at one sample."""

    def __init__(
        self,
        primal: Oracle,
        sample: Sample,
        outputs: Outputs,
        arrays: Sequence[int],
        is_further: bool,
    ) -> None:
        self.outputs = outputs
        self._primal = primal
        self._sample = sample
        self._arrays = arrays
        self._inputs = values.arrays_in(sample)
        self._is_further = is_further
        self.stand_ins = [*outputs, *(self._inputs[array] for array in arrays)]
        """The inputs stand in for their gradients, whose shapes and dtypes they have."""
        self.scalars = [n for n, output in enumerate(outputs) if _is_a_finite_scalar(output)]
        """Any of these may be the result that Gradient was asked to differentiate."""

    @cached_property
    def _moves(self) -> _Moves:
        arrays = set(self._arrays)
        size = sum(self._inputs[array].size for array in arrays) or 1
        most = max(2, min(_PLACES_PER_INPUT, _MOST_ELEMENTS // (size * 2 * len(_STEPS))))
        places, steps, samples = [], [], []
        for array in sorted(n for n in arrays if is_inexact(self._inputs[n].dtype)):
            given = self._inputs[array]
            for element in np.random.RandomState(0).permutation(given.size)[:most]:
                start = float(given.flat[element])
                scale = max(1, abs(start))
                for step, sign in itertools.product(_STEPS, (1, -1)):
                    changed = given.copy()
                    changed.flat[element] = start + sign * step * scale
                    places.append((array, int(element)))
                    steps.append(float(changed.flat[element]) - start)
                    inputs = [changed if n == array else a for n, a in enumerate(self._inputs)]
                    samples.append(values.with_arrays(self._sample, inputs))
        moves: _Moves = defaultdict(list)
        answers = self._primal.try_outputs(samples)
        for place, step, outputs in zip(places, steps, answers, strict=True):
            moves[place].append((step, outputs))
        return moves

    def _slopes(self, scalar: int) -> dict[_Place, _Slopes]:
        """Return the slopes of one output at each place where they are finite."""
        found = {}
        for place, runs in self._moves.items():
            results = np.array([o[scalar] if o else np.nan for _, o in runs], "float64")
            steps = np.array([step for step, _ in runs]).reshape(-1, 2)
            with np.errstate(all="ignore"):
                slopes = (results - float(self.outputs[scalar])).reshape(-1, 2) / steps
            if np.isfinite(slopes).all():
                found[place] = _Slopes(steps, slopes)
        return found

    def _noise(self, scalar: int, slopes: Mapping[_Place, _Slopes]) -> float:
        """Estimate the rounding error of the function, without the gradients that are judged."""
        terms: dict[int, list[float]] = defaultdict(list)
        for (array, element), (_, each) in slopes.items():
            terms[array].append(abs(each[0].mean() * float(self._inputs[array].flat[element])))
        total = sum(np.mean(some) * self._inputs[array].size for array, some in terms.items())
        value = self.outputs[scalar]
        return _NOISE_ULPS * epsilon_of(value.dtype) * (abs(float(value)) + float(total))

    def corrected(self, gradients: Outputs, scalar: int) -> Outputs:
        """Put the central difference in place of each element that it contradicts."""
        found = self._slopes(scalar)
        noise = self._noise(scalar, found)
        expected = [gradient.copy() for gradient in gradients]
        largest = 0.0
        margins = []
        for gradient, array in zip(expected, self._arrays, strict=True):
            for (owner, element), (steps, slopes) in found.items():
                if owner != array:
                    continue
                # The true slope lies between the two one-sided ones, at a kink too.
                centre = slopes.mean(1)
                margin = np.ptp(slopes, 1) / 2 + _RTOL * abs(centre) + noise / steps[:, 0]
                # The function changes too fast for these steps, as near a pole.
                if np.ptp(centre) > (noise / steps[:, 0]).sum() + abs(centre).max() / 4:
                    continue
                # No gradient is promised at a kink, on which a further sample may well lie.
                is_smooth = np.ptp(slopes[-1]) <= np.ptp(slopes[0]) / 2 + noise / steps[-1, 0]
                if self._is_further and not is_smooth:
                    continue
                margin += np.ptp(centre) / _SHARE_OF_THE_GAP
                largest = max(largest, abs(centre[0]))
                margins.append(margin.min())
                if not (abs(float(gradient.flat[element]) - centre) <= margin).any():
                    gradient.flat[element] = centre[0]
        is_telling = margins and (not largest or min(margins) < _WEAKEST_SHARE * largest)
        is_confirmed = all(map(has_the_same_bits, expected, gradients))
        if is_confirmed and not (is_telling or self._is_further):
            raise CannotJudge(Reason.NOISY_DIFFERENCES)
        return expected


def _is_a_finite_scalar(output: Any) -> bool:
    if not isinstance(output, np.ndarray) or output.ndim:
        return False
    return is_inexact(output.dtype) and bool(np.isfinite(output))
