"""An oracle says what a subject should compute, and a counterexample shows that it does not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.samples import Sample, SampleId
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Tolerance

Outputs = list[Any]
"""The flat outputs of one run: arrays, scalars, shapes and Nones."""


class Oracle(ABC):
    """What a subject is compared with.

    `check.references` has the oracles that run in Python, and `passes` has those that are IR. The
    methods that have a default give the judge more means to explain a difference.
    """

    name: str
    """What messages call it."""
    takes_any_inputs = True
    """False if it can answer only for the inputs that the test gave."""
    is_a_module = False
    """Whether it is IR itself, as the module before some passes is.

    Such an oracle survives a crash, takes output buffers as inputs, and sums in an order that the
    subject may change.
    """
    is_the_tests_own = False
    """Whether it is a callable that the test gave."""
    repro_tolerance: Tolerance | None = None
    """Set if its outputs are too rough for the usual tolerance in a repro script."""

    def __init__(self, frontend: Frontend) -> None:
        self.frontend = frontend
        self.tolerance = Tolerance(frontend.case.rtol, frontend.case.atol)

    @property
    def checks_its_inputs(self) -> bool:
        """Say whether it rejects a bad index or divisor, and knows which results are open."""
        return False

    @property
    def has_effects(self) -> bool:
        """Say whether TVM must write to the inputs what it writes."""
        return False

    @abstractmethod
    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        """Return the outputs for the test's samples. Raise SourceError if it cannot run one."""

    @abstractmethod
    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """Return the outputs for samples that no test gave, and None for each that it rejects."""

    @abstractmethod
    def own_fault(self, sample: Sample, expected: Outputs, actual: Outputs) -> Failure | None:
        """Return a failure if, after a mismatch, it proves unsure of what it expects."""

    def in_float64(self, sample: Sample) -> Outputs | None:
        """Return the outputs with all floats widened, if that can be done."""
        return None

    def under_other_choices(self, sample: Sample) -> list[Outputs]:
        """Return the outputs of runs that each settle the format's open results another way."""
        return []

    def computes_nan(self, sample: Sample) -> bool:
        """Say whether it is known to make a NaN on the way to its outputs."""
        return False

    def second_opinion(self, sample: Sample) -> Opinion | None:
        """Return the name and the outputs of another implementation, if there is one that runs."""
        return None

    def excuse(self, failure: Failure, sample: Sample) -> Failure | None:
        """Return another failure in its place, if the oracle knows why it need not be a fault."""
        return None

    def closest_valid(self, sample: Sample, actual: Outputs, expected: Outputs) -> Outputs:
        """Choose the outputs that are nearest to TVM's, where a range of them is right."""
        return expected

    def observed(self, program: Program) -> Program:
        """Return the program with all the outputs that this oracle has an answer for."""
        return program

    def own_outputs(self, outputs: Outputs) -> Outputs:
        """Leave out the outputs that `observed` has added."""
        program = self.frontend.program
        added = len(self.observed(program).side_buffers()) if program else 0
        return outputs[: len(outputs) - added]


class Opinion(NamedTuple):
    """What another implementation of the model's format computes."""

    name: str
    outputs: Outputs


@dataclass(frozen=True)
class Counterexample:
    """A failure, with the inputs and the outputs that show it."""

    failure: Failure
    sample: Sample
    actual: Outputs
    """Empty if TVM failed before it had outputs."""
    expected: Outputs
    tolerance: Tolerance

    def but(self, **changes: Any) -> Counterexample:
        """Change some fields of the failure."""
        return replace(self, failure=replace(self.failure, **changes))
