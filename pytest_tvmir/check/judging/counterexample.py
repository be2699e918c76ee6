"""A failure, together with the data that shows it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pytest_tvmir.check.judging.oracle import Outputs
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.tensors.comparison import Tolerance


@dataclass(frozen=True)
class Counterexample:
    failure: Failure
    sample: Sample
    actual: Outputs
    """Empty if TVM failed before it had outputs."""
    expected: Outputs
    tolerance: Tolerance

    def but(self, **changes: Any) -> Counterexample:
        """Change some fields of the failure."""
        return replace(self, failure=replace(self.failure, **changes))
