"""Apply the rules for rounding and for open results to the outputs of one sample.

An element is judged only as far as the reference's runs agree, under each choice that it is free
to make. `Trial._explanations` lists every reason for which an element may differ.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pytest_tvmir.check.dictionary import Dictionary, Use
from pytest_tvmir.check.judge import rounding
from pytest_tvmir.check.judge.oracle import Counterexample, Opinion, Oracle, Outputs
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.samples import PROBE, SampleId
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.comparison import (
    Array,
    Tolerance,
    compare,
    differ_in_type,
    largest_value,
    widened,
)
from pytest_tvmir.tensors.dtypes import epsilon_of, is_inexact, largest_of

_FAST_TANH = 2**-11  # The error of the tanh that fast math gives on a CUDA device.
# A test should learn that its own inputs give mostly noise. So on those, the typical error counts
# as no more than this share of an output's largest value.
_MOST_NOISE = 1 / 64
_FLOAT32_NOISE = 1e-9  # Of the sensitivity. That of float64 is a thousand times less.
_HEADROOM = 16  # A value on the way may be this much larger than the outputs.
_SATURATION_SHIFT = 1 / 4  # One library's tanh reaches 1 at 8.7, and another's at 10.

Measured = dict[SampleId, list[rounding.Response] | None]
"""The reference's responses so far. They hold for every target and every version of the IR."""


class Trial:
    """One run under judgement. The reference runs again only if some element is off."""

    def __init__(
        self,
        run: Counterexample,
        oracle: Oracle,
        narrowed_to: np.dtype[Any] | None,
        dictionary: Dictionary,
        supervisor: Supervisor,
        measured: Measured,
    ) -> None:
        self.run = run
        self._oracle = oracle
        self._narrowed_to = narrowed_to
        self._dictionary = dictionary
        self._supervisor = supervisor
        self._measured = measured
        self._is_further = run.failure.sample.is_further
        self.sides_with_the_other = False
        """Whether an output has matched only a second implementation."""

    def unexplained(self, place: int, tolerance: Tolerance) -> Array | None:
        """Return an output with its explained elements put right, or None if none stays wrong."""
        got, wanted = self.run.actual[place], self.run.expected[place]
        if got is None or np.array_equal(got, wanted):
            return None
        wrong = comparison.wrong_elements(got, wanted, tolerance)
        explanations = self._explanations(place, tolerance)
        while wrong.any():
            explained = next(explanations, None)
            if explained is None:
                return np.asarray(np.where(wrong, got, wanted), np.asarray(got).dtype)
            wrong = wrong & ~explained
        return None

    def _explanations(self, place: int, tolerance: Tolerance) -> Iterator[Array]:
        """Yield the elements that need not match. The cheap reasons come first."""
        oracle, uses, is_further = self._oracle, self._dictionary.uses, self._is_further
        got, wanted = np.asarray(self.run.actual[place]), np.asarray(self.run.expected[place])
        is_probe = self.run.failure.is_from_probe
        if is_further and not (is_probe and self._supervisor.settings.probe == "nonfinite"):
            yield ~np.isfinite(wanted)  # TVM does not promise to propagate NaN.
            yield np.isfinite(got) & self._may_drop_an_input_nan
        if is_further and self._narrowed_to is not None:
            # The narrow type may overflow, which its warning covers.
            is_near_its_end = largest_value(wanted) > largest_of(self._narrowed_to) / _HEADROOM
            yield ~np.isfinite(got) | is_near_its_end
        if self._has_a_fast_tanh:
            yield abs(widened(got) - widened(wanted)) <= _FAST_TANH * largest_value(wanted)
        if is_further or oracle.tolerance == Tolerance():
            yield self._by_rounding(place, tolerance)
        yield self._open_by_the_format[place]
        if is_further and Use.RANKED in uses.of_rounded_values:
            yield self._open_by_saturation[place]
        # A maximum or a cast makes anything of a NaN that the model has computed.
        if is_further and (uses.orders or uses.casts) and oracle.computes_nan(self.run.sample):
            yield np.isfinite(got)
        yield self._by_the_second_opinion(place, tolerance)

    @cached_property
    def _may_drop_an_input_nan(self) -> bool:
        """Say whether the inputs hold a NaN or an infinity that may go into a maximum."""
        if not self._dictionary.uses.orders:
            return False
        if any(map(math.isnan, self._oracle.frontend.constants())):
            return False  # A model that tests for NaN must find it.
        return not all(np.isfinite(array).all() for array in values.arrays_in(self.run.sample))

    @property
    def _has_a_fast_tanh(self) -> bool:
        target = self.run.failure.target
        if target is None or target.kind != "cuda" or target.is_emulated:
            return False
        has_tanh = any("tanh" in op for op in self._dictionary.subject.ops)
        return has_tanh and self._oracle.tolerance == Tolerance()

    @cached_property
    def terms(self) -> int:
        """Return the most terms that are added up for one result."""
        return self._dictionary.longest_sum(self._oracle.frontend.arguments(self.run.sample))

    @cached_property
    def eps(self) -> float:
        """Return the epsilon of the narrowest float in use. An importer's IR has no say in it."""
        arrays = [*values.arrays_in(self.run.sample), *self.run.expected]
        dtypes = [array.dtype for array in arrays if isinstance(array, np.ndarray)]
        if self._oracle.is_a_module:
            dtypes += rounding.floats_among(self._dictionary.source.dtypes)
        if self._narrowed_to is not None:
            dtypes.append(self._narrowed_to)
        return max(map(epsilon_of, filter(is_inexact, dtypes)), default=0.0)

    @cached_property
    def _responses(self) -> list[rounding.Response] | None:
        if not (self.eps and self._oracle.takes_any_inputs):
            return None
        run, key = self.run, self.run.failure.sample
        if key == PROBE or key not in self._measured:
            self._measured[key] = rounding.responses(
                self._oracle, run.sample, run.expected, self.eps, self.terms
            )
        return self._measured[key]

    @cached_property
    def has_a_float32_part(self) -> bool:
        """Say whether the outputs are float64, and the reference is only as precise as float32."""
        outputs = [np.asarray(output) for output in self.run.expected]
        if any(output.dtype != "float64" for output in outputs) or self._responses is None:
            return False
        return any(
            output.size
            and np.median(response.noise) > _FLOAT32_NOISE * np.median(response.sensitivity)
            for output, response in zip(outputs, self._responses, strict=True)
        )

    def _by_rounding(self, place: int, tolerance: Tolerance) -> Array:
        """Mark the elements whose error is no more than the reference's response to nudges."""
        got, wanted = np.asarray(self.run.actual[place]), np.asarray(self.run.expected[place])
        explained = np.zeros(got.shape, bool)
        is_float = is_inexact(got.dtype)
        if not (is_float or self._may_round_at_a_jump) or self._responses is None:
            return explained
        response = self._responses[place]
        error = abs(widened(got) - widened(wanted))
        if self._may_round_at_a_jump:
            explained |= error <= 2 * response.jump
        if not is_float:  # An integer that is cut off from a large float moves as a slope does.
            return np.asarray(explained | (error <= rounding.K * self.eps * response.sensitivity))
        if self._is_further:
            explained |= ~np.isfinite(got) & response.is_unstable
        # A framework may widen narrow inputs at once. If it does not, its noise shows that.
        is_known_to_be_narrow = self._oracle.is_a_module or self._narrowed_to is not None
        eps = self.eps if is_known_to_be_narrow else epsilon_of(got.dtype)
        growth = rounding.growth(self.terms, may_be_systematic=self._is_further)
        typical = growth * response.error_of_one_step(wanted, eps)
        if not self._is_further:
            typical = np.minimum(typical, _MOST_NOISE * largest_value(wanted))
        tolerated = comparison.tolerated(self.run.expected[place], tolerance)
        return np.asarray(explained | rounding.is_rounding(error, tolerated, typical, ~explained))

    @property
    def _may_round_at_a_jump(self) -> bool:
        """Say whether TVM and the reference may reach a step with different last digits."""
        uses = self._dictionary.uses
        if not self._is_further:
            return False
        if self._narrowed_to is not None or Use.AT_A_JUMP in uses.of_rounded_values:
            return True
        # What looks like a step is then a steep slope, as that of a softmax of large values.
        return not uses.has_jumps and self._dictionary.source.can_overflow

    @cached_property
    def _open_by_the_format(self) -> list[Array]:
        """Mark what depends on an undefined cast, a shift by the width or an index that repeats."""
        return disagreements(self._oracle.under_other_choices(self.run.sample), self.run.expected)

    @cached_property
    def _open_by_saturation(self) -> list[Array]:
        """Mark the indices that depend on where a function saturates, and so makes ties."""
        sample, expected = self.run.sample, self.run.expected
        shares = (_SATURATION_SHIFT, -_SATURATION_SHIFT)
        runs = self._oracle.try_outputs([rounding.nudged(sample, share, None) for share in shares])
        marks = disagreements([expected, *filter(None, runs)], expected)
        return [
            mark & (not is_inexact(np.asarray(output).dtype))
            for mark, output in zip(marks, expected, strict=True)
        ]

    @cached_property
    def second_opinion(self) -> Opinion | None:
        """Return what another implementation computes, if its values differ from the oracle's."""
        oracle, run = self._oracle, self.run
        if not oracle.frontend.other_framework:
            return None
        try:
            opinion = self._supervisor.run_search(lambda: oracle.second_opinion(run.sample))
        except Failed:
            return None
        if opinion is None:
            return None
        dispute = compare(opinion.outputs, run.expected, run.tolerance)
        return opinion if dispute and dispute.is_in_values else None

    def _by_the_second_opinion(self, place: int, tolerance: Tolerance) -> Array:
        """Mark where TVM sides with another implementation that disagrees with the oracle."""
        got = self.run.actual[place]
        if self.second_opinion is None:
            return np.zeros(np.shape(got), bool)
        other = self.second_opinion.outputs[place]
        agrees = ~comparison.wrong_elements(got, other, tolerance)
        if self._is_further:
            # A plain formula may overflow as TVM's does, and is then no excuse for it.
            return np.asarray((agrees & np.isfinite(other)) | np.isnan(other))
        # Quantized kernels part over ties, and later ops enlarge that. Then both are right.
        if agrees.all() and not comparison.step_of(self.run.expected[place]):
            self.sides_with_the_other = True
        return np.asarray(agrees & agrees.all())


def disagreements(runs: Sequence[Outputs], expected: Outputs) -> list[Array]:
    """Mark the elements on which some runs differ. Runs of other shapes or dtypes do not count."""
    alike = [run for run in runs if len(run) == len(expected) and not differ_in_type(run, expected)]
    marks = [np.zeros(np.shape(output), bool) for output in expected]
    for run in alike[1:]:
        for place, (first, other) in enumerate(zip(alike[0], run, strict=True)):
            are_both_nan = (first != first) & (other != other)
            marks[place] = marks[place] | ((first != other) & ~np.asarray(are_both_nan))
    return marks
