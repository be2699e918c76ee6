"""The samples of one check, and the outputs that the oracle expects for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failed, failure_of
from pytest_tvmir.core.samples import AGAIN, FIRST, Origin, Sample, SampleId
from pytest_tvmir.core.tracebacks import failing_as
from pytest_tvmir.frontends import values

_MADE_INPUTS = "The inputs were made from the signature; pass your own if they are the cause."


class Inputs:
    """The samples that the test gave, and later the further ones.

    If the test gave none, the first is made from the signature.
    """

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.frontend = oracle.frontend
        first, *others = self.frontend.samples
        self.samples = {FIRST: first, AGAIN: first}
        self.samples |= {SampleId(number=n): sample for n, sample in enumerate(others, 1)}
        self.are_made = False

    @property
    def are_known(self) -> bool:
        """Say whether there are inputs yet. Some frontends make them from the converted IR."""
        return not self.frontend.case.needs_made_inputs or self._made_before_conversion is not None

    @cached_property
    def expected(self) -> dict[SampleId, Outputs]:
        """Run the oracle. Of several made inputs, the first that it can run is kept."""
        given = self.samples[FIRST]
        errors = []
        for first in self._choices_for_the_first():
            self.samples[FIRST] = self.samples[AGAIN] = first
            self.are_made = first is not given
            if self.frontend.parameters() is not None:
                self.arguments()  # Its error says best why some inputs do not fit.
            try:
                return self.oracle.outputs(self.samples)
            except SourceError as error:
                errors.append(error)
        failure = failure_of(errors[0])
        if self.are_made:
            advice = f"{failure.advice}\n{_MADE_INPUTS}" if failure.advice else _MADE_INPUTS
            failure = replace(failure, advice=advice)
        raise Failed(failure)

    def _choices_for_the_first(self) -> list[Sample]:
        given = self.samples[FIRST]
        if not self.frontend.case.needs_made_inputs:
            return [given]
        made = self._made_before_conversion or self.frontend.made_inputs() or [given]
        # Made inputs that meet the test's precondition come first.
        return sorted(made, key=lambda sample: sample is not given and not self._allows(sample))

    def answers(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """Return the expected outputs of further samples, and None for each that is not valid."""
        is_allowed = list(map(self._allows, samples))
        outputs = iter(self.oracle.try_outputs(list(itertools.compress(samples, is_allowed))))
        return [next(outputs) if is_valid else None for is_valid in is_allowed]

    def _allows(self, sample: Sample) -> bool:
        """Say whether a sample meets the precondition that a test gave as `further_inputs=`."""
        precondition = self.frontend.case.further_inputs
        if not callable(precondition):
            return True
        with failing_as(SourceError, "further_inputs= raised"), np.errstate(all="ignore"):
            args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
            return bool(precondition(*args, **kwargs))

    def arguments(self) -> dict[SampleId, list[Any]]:
        """Return each sample in the form that the converted function takes."""
        return {key: self.frontend.arguments(sample) for key, sample in self.samples.items()}

    def add(self, sample: Sample, expected: Outputs) -> None:
        key = SampleId(Origin.GENERATED, max(key.number for key in self.samples) + 1)
        self.expected[key] = expected  # This may run the oracle, on the samples so far.
        self.samples[key] = sample

    def keep(self, is_wanted: Callable[[SampleId], bool]) -> None:
        """Forget the generated samples that are not wanted."""
        for key in [k for k in self.samples if k.origin is Origin.GENERATED and not is_wanted(k)]:
            del self.samples[key], self.expected[key]

    def is_valid(self, key: SampleId) -> bool:
        """Say whether what TVM was given stands for the model on a generated sample."""
        is_made = key.origin is Origin.GENERATED
        return not is_made or self.frontend.was_captured_for(self.samples[key], self.expected[key])

    @cached_property
    def _made_before_conversion(self) -> list[Sample] | None:
        return self.frontend.made_inputs()
