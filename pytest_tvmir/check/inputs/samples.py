"""The samples of one check, and the outputs that the oracle expects for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failed, failure_of
from pytest_tvmir.core.samples import FIRST, Origin, Sample, SampleId

_MADE_INPUTS = "The inputs were made from the signature; pass your own if they are the cause."


class Inputs:
    """It starts with the samples that the test gave. If there are none, the first is made."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.frontend = oracle, oracle.frontend
        self.samples = {SampleId(number=n): s for n, s in enumerate(self.frontend.samples)}
        self.are_made = False

    @property
    def are_known(self) -> bool:
        """Some frontends can make inputs only from the signature of the converted IR."""
        return not self.frontend.case.needs_made_inputs or self._made_before_conversion is not None

    @cached_property
    def expected(self) -> dict[SampleId, Outputs]:
        """The oracle runs when this is first read. It takes the first made input that it can."""
        frontend, given, errors = self.frontend, self.samples[FIRST], []
        made = None
        if frontend.case.needs_made_inputs:
            made = self._made_before_conversion or frontend.made_inputs()
        for first in made or [given]:
            self.samples[FIRST], self.are_made = first, first is not given
            if frontend.parameters() is not None:
                self.arguments()  # Its error says best why some inputs do not fit.
            try:
                return self.oracle.outputs(self.samples)
            except SourceError as error:
                errors.append(error)
        failure = failure_of(errors[0])
        if self.are_made:
            failure = replace(
                failure, advice="\n".join(filter(None, [failure.advice, _MADE_INPUTS]))
            )
        raise Failed(failure)

    def arguments(self) -> dict[SampleId, list[Any]]:
        """Give each sample in the form that the converted function takes."""
        return {key: self.frontend.arguments(sample) for key, sample in self.samples.items()}

    def add(self, sample: Sample, expected: Outputs) -> None:
        key = SampleId(Origin.MADE, max(key.number for key in self.samples) + 1)
        self.samples[key], self.expected[key] = sample, expected

    def keep(self, is_wanted: Callable[[SampleId], bool]) -> None:
        """Forget the other generated samples."""
        for key in [k for k in self.samples if k.origin is Origin.MADE and not is_wanted(k)]:
            del self.samples[key], self.expected[key]

    def is_valid(self, key: SampleId) -> bool:
        """Say whether what TVM was given stands for the model on a generated sample."""
        is_made = key.origin is Origin.MADE
        return not is_made or self.frontend.was_captured_for(self.samples[key], self.expected[key])

    @cached_property
    def _made_before_conversion(self) -> list[Sample] | None:
        return self.frontend.made_inputs()
