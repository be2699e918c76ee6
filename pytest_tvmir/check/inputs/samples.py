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
    """It starts with the samples that the test gave. If there are none, the first is made."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.frontend = oracle, oracle.frontend
        first, *others = self.frontend.samples
        self.samples = {FIRST: first, AGAIN: first}
        self.samples |= {SampleId(number=n): sample for n, sample in enumerate(others, 1)}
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
        # Made inputs that meet the test's precondition are preferred.
        for first in sorted(made or [given], key=lambda s: s is not given and not self._allows(s)):
            self.samples[FIRST] = self.samples[AGAIN] = first
            self.are_made = first is not given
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

    def answers(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """Give the expected outputs of further samples, and None for each that is not valid."""
        is_allowed = list(map(self._allows, samples))
        outputs = iter(self.oracle.try_outputs(list(itertools.compress(samples, is_allowed))))
        return [next(outputs) if is_valid else None for is_valid in is_allowed]

    def _allows(self, sample: Sample) -> bool:
        precondition = self.frontend.case.further_inputs
        if not callable(precondition):
            return True
        with failing_as(SourceError, "further_inputs= raised"), np.errstate(all="ignore"):
            args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
            return bool(precondition(*args, **kwargs))

    def arguments(self) -> dict[SampleId, list[Any]]:
        """Give each sample in the form that the converted function takes."""
        return {key: self.frontend.arguments(sample) for key, sample in self.samples.items()}

    def of_distinct_sizes(self) -> dict[SampleId, list[Any]]:
        """Give the arguments of one sample for each choice of shapes and numbers."""
        found: dict[str, tuple[SampleId, list[Any]]] = {}
        for key, arguments in self.arguments().items():
            sizes = repr([getattr(argument, "shape", argument) for argument in arguments])
            found.setdefault(sizes, (key, arguments))
        return dict(found.values())

    def add(self, sample: Sample, expected: Outputs) -> None:
        key = SampleId(Origin.MADE, max(key.number for key in self.samples) + 1)
        self.expected[key] = expected  # This may run the oracle, on the samples so far.
        self.samples[key] = sample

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
