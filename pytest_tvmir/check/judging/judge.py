"""Compare TVM's outputs with an oracle's. Every allowance for an error is made here.

Outputs match if they are within the tolerance, plus any slack that the frontend states. Beyond
that, an error passes only if something explains it: rounding, an undefined result, a narrow type
that passes have brought in, or a fault of the oracle. A sample which nobody chose is also excused
an overflow. In the other direction, strictness.py looks for faults that the tolerance hides. The
order of ties takes more runs, so ties.py has it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.check.judging import rounding
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.judging.narrowing import Precision, beyond_narrowing
from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.judging.strictness import Strictness
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Blame, Culprit, Failed, Failure, Mismatch, Stage, Step
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.core.samples import Origin, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.dictionary import Dictionary
from pytest_tvmir.tensors.comparison import (
    Tolerance,
    compare,
    largest_value,
    passing_atol,
    step_of,
    weakness,
)
from pytest_tvmir.tensors.dtypes import is_inexact, numpy_dtype

# Beyond these, a formula that is right may overflow on the way, as log(1 + exp(x)) does.
_MODEST_INPUT, _MODEST_NARROW_INPUT, _MODEST_INTEGER = 32, 8, 1000
_UNDEFINED_RESULTS = (0, 1, 100)
_SECOND_OPINIONS_SHARE_OF_THE_TIME = 1 / 16


class Judge:
    def __init__(
        self, oracle: Oracle, precision: Precision, dictionary: Dictionary, supervisor: Supervisor
    ) -> None:
        self._oracle, self._precision, self._dictionary = oracle, precision, dictionary
        self._supervisor, self._strictness = supervisor, Strictness(oracle, dictionary)
        self._warning: str | None = None
        """Says what a match has relied on, if the test should know."""

    def counterexample(
        self, target: Target, key: SampleId, sample: Sample, actual: Outputs, expected: Outputs
    ) -> Counterexample | None:
        """Give None if the outputs match."""
        oracle, tolerance = self._oracle, self._oracle.tolerance
        failure = Failure.at(Step(Stage.COMPARE, oracle.name, target, key))
        if self._precision.casts_outputs and len(actual) == len(expected):
            actual = list(map(_in_dtype_of, actual, expected))
        expected = oracle.closest_valid(actual, expected)
        found = Counterexample(failure, sample, actual, expected, tolerance)
        if mismatch := compare(actual, expected, tolerance):
            left = self._unexplained(found.but(mismatch=mismatch))
        else:
            left = self._strictness.hidden_error(found)
        left = left and self._beyond_narrowing(left)
        return left and self._beyond_the_oracles_faults(left) if mismatch else left

    def weakness(self, expected: Mapping[SampleId, Outputs]) -> str | None:
        """Say why a match proves little, if that is so for every sample."""
        oracle = self._oracle
        weaknesses = [
            weakness(
                oracle.own_outputs(outputs),
                oracle.tolerance,
                at_own_scale=oracle.takes_any_inputs and key not in self._strictness.noisy,
            )
            for key, outputs in expected.items()
        ]
        return self._warning or (weaknesses[0] if all(weaknesses) else None)

    def _unexplained(self, found: Counterexample) -> Counterexample | None:
        actual = found.actual
        for excuse in self._excuses(found):
            if (excused := excuse(actual, found.expected)) is not actual:
                actual, mismatch = excused, compare(excused, found.expected, found.tolerance)
                if mismatch is None:
                    return None
                found = replace(found.but(mismatch=mismatch), actual=actual)
        return found

    def _excuses(self, found: Counterexample) -> Iterator[Callable[[Outputs, Outputs], Outputs]]:
        """Yield the cheap ones first. Each puts the expected value in place of allowed errors."""
        oracle, sample, target = self._oracle, found.sample, found.failure.target
        origin, is_default = found.failure.sample.origin, oracle.tolerance == Tolerance()
        probes_nonfinite = origin is Origin.PROBE and self._supervisor.settings.probe == "nonfinite"
        if origin is not Origin.GIVEN and not probes_nonfinite:
            yield lambda got, wanted: rounding.without_nonfinite(got, wanted, where=wanted)
        if origin is Origin.MADE:
            yield rounding.without_saturated
            if self._may_overflow(sample):
                yield lambda got, wanted: rounding.without_nonfinite(got, wanted, where=got)
        if origin is Origin.MADE or (oracle.is_compiled and is_default):
            yield rounding.without_sum_errors
        is_on_a_device = is_default and target and target.kind == "cuda" and not target.is_emulated
        if is_on_a_device and any("tanh" in op for op in self._dictionary.subject.ops):
            yield rounding.without_fast_tanh
        if not found.failure.is_in_values:
            return
        how: dict[str, Any] = {"sample": sample, "oracle": oracle, "terms": self._terms(found)}
        if origin is not Origin.GIVEN:
            yield functools.partial(rounding.without_rounding, **how)
        # A framework sums more exactly than TVM does. The module before some passes does not.
        if is_default and oracle.takes_any_inputs and not oracle.is_compiled:
            yield functools.partial(rounding.without_accumulation, **how)
        if any("int" in dtype for dtype in self._dictionary.subject.casts):
            yield functools.partial(rounding.without_undefined, runs=self._undefined_runs(sample))

    def _terms(self, found: Counterexample) -> int:
        return self._dictionary.longest_sum(self._oracle.frontend.arguments(found.sample))

    def _undefined_runs(self, sample: Sample) -> list[Outputs]:
        frontend = self._oracle.frontend
        with Attempt():
            runs = [frontend.run_with_undefined_casts(n, sample) for n in _UNDEFINED_RESULTS]
            return [frontend.results(values.flat_outputs(run)) for run in runs if run is not None]
        return []

    def _may_overflow(self, sample: Sample) -> bool:
        """If TVM computes both sides, only a new cast can make one of them overflow alone.

        In 16 bits another order of the ops can too, but a lost widening is a fault.
        """
        dictionary = self._dictionary
        if not dictionary.source.can_overflow:
            return False
        has_other_formulas = self._precision.adds_casts or not self._oracle.is_compiled
        for array in values.arrays_in(sample):
            if not is_inexact(array.dtype):
                modest = _MODEST_INTEGER if has_other_formulas else np.inf
            elif array.itemsize > 2:
                modest = _MODEST_INPUT if has_other_formulas else np.inf
            else:
                has_lost_a_cast = dictionary.source.casts - dictionary.subject.casts
                modest = np.inf if has_lost_a_cast else _MODEST_NARROW_INPUT
            if modest < np.inf and largest_value(array) > modest:
                return True
        return False

    def _beyond_narrowing(self, found: Counterexample) -> Counterexample | None:
        precision, given, mismatch = self._precision, self._oracle.tolerance, found.failure.mismatch
        dtype = self._narrow_float(mismatch, found.expected) if mismatch else None
        if dtype is None:
            return self._unless_a_narrow_sum(found)
        left = beyond_narrowing(found, dtype, given, self._terms(found))
        if precision.narrowed_to is None or precision.is_meant:
            return left
        if found.failure.sample.origin is Origin.MADE and found.failure.is_in_values:
            left = None  # A narrow type may do any harm to some inputs.
        if left is None:
            self._warning = (
                f"the passes bring in {dtype.name}, and the outputs match only to its precision; "
                f"if that is meant, pass rtol={given.for_dtype(dtype)[0]:g}"
            )
        return left

    def _unless_a_narrow_sum(self, found: Counterexample) -> Counterexample:
        """A pass may reorder a sum of 16-bit floats whose result is then widened."""
        oracle, narrow = self._oracle, self._dictionary.source.dtypes & {"float16", "bfloat16"}
        if not (narrow and oracle.is_compiled and found.failure.is_in_values):
            return found
        dtype, terms = numpy_dtype(min(narrow)), self._terms(found)
        if dtype is None or terms < rounding.FEWEST_TERMS:
            return found
        left = beyond_narrowing(found, dtype, oracle.tolerance, terms)
        if left and not left.failure.is_blamed_on(Blame.DRIFT):
            return found
        atol = passing_atol(found.actual, found.expected, found.tolerance)
        return found.but(culprit=Culprit(Blame.DRIFT, dtype.name, passing_atol=atol))

    def _beyond_the_oracles_faults(self, found: Counterexample) -> Counterexample | None:
        oracle, supervisor, opinion = self._oracle, self._supervisor, None
        if found.failure.is_in_values and oracle.frontend.other_framework:
            # It may be very slow, and must not use up the time that TVM has.
            with suppress(Failed), supervisor.hurrying(_SECOND_OPINIONS_SHARE_OF_THE_TIME):
                opinion = supervisor.run_search(lambda: oracle.second_opinion(found.sample))
        if opinion is None:
            return found
        name, outputs = opinion
        dispute = compare(outputs, found.expected, found.tolerance)
        if not (dispute and dispute.is_in_values):
            return found
        text = f"{oracle.frontend.framework} and {name} disagree"
        if compare(found.actual, outputs, found.tolerance):
            return found.but(caveat=f"{text} on this input, and TVM matches neither.")
        # Quantized kernels part over ties, and later ops enlarge that. Then both are right.
        is_rounding = all(step_of(found.expected[index]) for index, _ in dispute.wrong)
        if found.failure.sample.origin is Origin.GIVEN and not is_rounding:
            self._warning = f"{text}, and TVM matches {name}; pass reference= to say which is right"
        return None

    def _narrow_float(self, mismatch: Mismatch, expected: Outputs) -> np.dtype[Any] | None:
        """In 16 bits, a pass that only reorders a sum rounds as much as one that narrows."""
        if self._precision.narrowed_to is not None:
            return self._precision.narrowed_to
        if not (self._oracle.is_compiled and mismatch.is_in_values):
            return None
        dtype, *others = {np.asarray(expected[index]).dtype for index, _ in mismatch.wrong}
        return dtype if not others and is_inexact(dtype) and dtype.itemsize <= 2 else None


def _in_dtype_of(actual: Any, expected: Any) -> Any:
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return actual.astype(expected.dtype) if are_arrays else actual
