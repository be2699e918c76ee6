"""The inputs of a check, and the outputs that they should give."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pytest_tvmir.check.execution import Execution
from pytest_tvmir.core.errors import NumericsError, SourceError
from pytest_tvmir.core.failure import Failure, Mismatch, Stage, failure_of
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.samples import FIRST, Sample, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.tensors.comparison import Tolerance, compare, weakness

Outputs = list[Any]


class Reference:
    """The source framework, or what the test gave as `reference=`."""

    reruns = 3
    """To see whether it repeats itself. Dropout on a few elements can do so by chance."""

    def __init__(self, frontend: Frontend) -> None:
        self.frontend, self.case = frontend, frontend.case
        self.tolerance = Tolerance(self.case.rtol, self.case.atol)
        self.samples = {SampleId(number=n): sample for n, sample in enumerate(frontend.samples)}

    @property
    def name(self) -> str:
        frontend = self.frontend
        name = frontend.framework if self.case.reference is None else "the reference"
        return name if isinstance(frontend, HandBuilt) else f"{name} ({frontend.name} frontend)"

    @property
    def is_ready(self) -> bool:
        """Whether it can run before the model is converted."""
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
            self.samples[FIRST] = first
            if self.frontend.parameters() is not None:
                self.arguments()  # Says best what is wrong with inputs that do not fit.
            try:
                return self.outputs(self.samples)
            except SourceError as error:
                errors.append(error)
        if first is given:
            raise errors[0]
        raise SourceError(
            f"{errors[0]}\n"
            "The inputs were made from the signature; pass your own if they are the cause."
        )

    def arguments(self) -> dict[SampleId, list[Any]]:
        return {key: self.frontend.arguments(sample) for key, sample in self.samples.items()}

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        """Raises SourceError."""
        return {key: self._outputs(sample) for key, sample in samples.items()}

    def _outputs(self, sample: Sample) -> Outputs:
        function, trouble = self.case.reference, "the reference raised"
        if function is None:
            function, trouble = self.frontend.run, f"{self.frontend.framework} cannot run the model"
        with failing_as(SourceError, trouble):
            if not callable(function):
                return values.flat_outputs(function)
            args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
            return values.flat_outputs(function(*args, **kwargs))

    def first_mismatch(self, execution: Execution) -> Failure | None:
        for key, outputs in execution.outputs.items():
            if mismatch := compare(outputs, self.expected[key], self.tolerance):
                return self.failure(mismatch, execution.target, key)
        return None

    def failure(self, mismatch: Mismatch, target: Target, sample: SampleId) -> Failure:
        return Failure(NumericsError, Stage.COMPARE, self.name, target, sample, mismatch=mismatch)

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

    def weakness(self) -> str | None:
        weaknesses = [weakness(outputs, self.tolerance) for outputs in self.expected.values()]
        return weaknesses[0] if all(weaknesses) else None
