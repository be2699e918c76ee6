"""Hold what TVM computed against the reference."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pytest_tvmir.check.execution import Execution
from pytest_tvmir.core.errors import CheckError, NumericsError, SourceError
from pytest_tvmir.core.records import Failure, Target
from pytest_tvmir.frontends.interface import Source
from pytest_tvmir.tensors import comparison

# Dropout on a few elements can repeat itself by chance.
_REFERENCE_RERUNS = 3


class Oracle:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.tolerance = comparison.Tolerance(source.case.rtol, source.case.atol)

    @cached_property
    def expected(self) -> list[list[Any]]:
        """For each sample. Of made inputs, the first that the reference takes are used."""
        source, errors = self._source, []
        for first in (source.samples[0], *source.spare_samples):
            source.samples[0] = first
            try:
                return source.expected(source.samples)
            except SourceError as error:
                errors.append(error)
        made = "\nThe inputs were made from the signature; pass your own if they are the cause."
        raise SourceError(f"{errors[0]}{made if source.has_made_inputs else ''}")

    def first_mismatch(self, execution: Execution) -> tuple[int, comparison.Mismatch] | None:
        for index, pair in enumerate(zip(execution.outputs, self.expected, strict=False)):
            if mismatch := comparison.compare(*pair, self.tolerance):
                return index, mismatch
        return None

    def failure(self, mismatch: comparison.Mismatch, target: Target, inputs: str) -> Failure:
        place = f"on {target.name}{inputs}"
        headline = f"{mismatch.subject} {place} differs from {self._source.reference_name}"
        return Failure(
            NumericsError.__name__, headline, mismatch.details, target, picture=mismatch.picture
        )

    def unsteady(self, index: int) -> Failure | None:
        """Whether a mismatch is the reference's fault."""
        sample, first = self._source.samples[index], self.expected[index]
        for _ in range(1 if self._source.is_referenced_by_tvm else _REFERENCE_RERUNS):
            try:
                (again,) = self._source.expected([sample])
            except CheckError as error:
                return Failure.of(error)
            if mismatch := comparison.compare(again, first, self.tolerance):
                return Failure(
                    SourceError.__name__,
                    f"the reference differs from itself: {mismatch.subject} changes between runs",
                    (
                        mismatch.details[0],
                        "Call .eval() on a model with dropout, pass random values in as inputs, "
                        "or snapshot without running through unverified=.",
                    ),
                )
        return None

    def weakness(self) -> str | None:
        weaknesses = [comparison.weakness(outputs, self.tolerance) for outputs in self.expected]
        return weaknesses[0] if all(weaknesses) else None
