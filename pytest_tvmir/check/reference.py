"""The inputs of a check, and the outputs that they should give."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from pytest_tvmir.check.rounding import widened
from pytest_tvmir.core.errors import OutOfReach, SourceError
from pytest_tvmir.core.failure import Failure, Stage, failure_of
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.samples import FIRST, Origin, Sample, SampleId
from pytest_tvmir.frontends import twins, values
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.comparison import Tolerance, compare, loosened

Outputs = list[Any]


class Reference:
    """The source framework, or what the test gave as `reference=`."""

    reruns = 3
    """To see whether it repeats itself. Dropout on a few elements can do so by chance."""
    may_overflow = True
    """Whether TVM may overflow on large inputs where this does not, and still be right."""
    may_reorder_sums = False
    """Whether what a long sum loses in another order is no error, even on the test's inputs."""

    def __init__(self, frontend: Frontend) -> None:
        self.frontend, self.case = frontend, frontend.case
        self.tolerance = Tolerance(self.case.rtol, self.case.atol)
        self.samples = {SampleId(number=n): sample for n, sample in enumerate(frontend.samples)}
        self.has_made_inputs = False

    @property
    def name(self) -> str:
        frontend = self.frontend
        name = frontend.framework if self.case.reference is None else "the reference"
        return name if isinstance(frontend, HandBuilt) else f"{name} ({frontend.name} frontend)"

    @property
    def is_ready(self) -> bool:
        """Whether it can run before the model is converted."""
        if self.case.passes is not None:  # They may add the function that it is for.
            return False
        return not self.case.needs_made_inputs or self._made_inputs is not None

    @cached_property
    def _made_inputs(self) -> list[Sample] | None:
        return self.frontend.made_inputs()

    @cached_property
    def expected(self) -> dict[SampleId, Outputs]:
        """Of made inputs, the first that the reference takes are used."""
        given, errors = self.samples[FIRST], []
        made = (
            self._made_inputs or self.frontend.made_inputs() if self.case.needs_made_inputs else []
        )
        for first in made or [given]:
            self.samples[FIRST], self.has_made_inputs = first, first is not given
            if self.frontend.parameters() is not None:
                self.arguments()  # Says best what is wrong with inputs that do not fit.
            try:
                return self.outputs(self.samples)
            except SourceError as error:
                errors.append(error)
        if not self.has_made_inputs:
            raise errors[0]
        text = (
            f"{errors[0]}\n"
            "The inputs were made from the signature; pass your own if they are the cause."
        )
        raise (
            OutOfReach(errors[0].limit, text)
            if isinstance(errors[0], OutOfReach)
            else SourceError(text)
        )

    def arguments(self) -> dict[SampleId, list[Any]]:
        return {key: self.frontend.arguments(sample) for key, sample in self.samples.items()}

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        """Raises SourceError."""
        return {key: self._outputs(sample, self._function) for key, sample in samples.items()}

    def nearby(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """For inputs that the test did not give: None for each that it rejects."""
        return [self._attempt(sample, self._function) for sample in samples]

    def in_float64(self, sample: Sample) -> Outputs | None:
        is_framework = self.case.reference is None
        function = self.frontend.run_in_float64 if is_framework else self.case.reference
        return self._attempt(widened(sample), function)

    def observed(self, program: Program) -> Program:
        """The program, with the outputs that are compared."""
        return program

    def adapt_to(self, printed: NormalForm) -> None:
        """Take note of the IR that is to be compared."""

    def own(self, outputs: Outputs) -> Outputs:
        """Less what `observed` has added."""
        program = self.frontend.program
        added = len(self.observed(program).side_buffers()) if program else 0
        return outputs[: len(outputs) - added]

    def add(self, sample: Sample, expected: Outputs) -> None:
        key = SampleId(Origin.MADE, len(self.samples))
        self.samples[key], self.expected[key] = sample, expected

    @property
    def _function(self) -> Any:
        return self.frontend.run if self.case.reference is None else self.case.reference

    def _attempt(self, sample: Sample, function: Any) -> Outputs | None:
        with suppress(SourceError), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about inputs that are not the user's.
            return self._outputs(sample, function)
        return None

    def _outputs(self, sample: Sample, function: Any) -> Outputs:
        is_framework = self.case.reference is None
        trouble = "the reference raised"
        if is_framework:
            trouble = f"{self.frontend.framework} cannot run the model"
        with failing_as(SourceError, trouble):
            if callable(function):
                args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
                returned = twins.call(function, args, kwargs)
                # A user's callable may fill the same array each time.
                outputs = values.flat_outputs(returned, copy=not is_framework)
            else:
                outputs = values.flat_outputs(function)
            outputs = self.frontend.results(outputs)
            slack = self.frontend.slack(sample, outputs)
        return [loosened(output, slack.get(n, 0)) for n, output in enumerate(outputs)]

    def own_fault(self, key: SampleId) -> Failure | None:
        """After a mismatch: whether the reference differs from itself."""
        for _ in range(self.reruns):
            try:
                again = self.outputs({key: self.samples[key]})[key]
            except SourceError as error:
                return failure_of(error)
            if mismatch := compare(again, self.expected[key], self.tolerance):
                return Failure(SourceError, Stage.SOURCE, mismatch=mismatch)
        return None
