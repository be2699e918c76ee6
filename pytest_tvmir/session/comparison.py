"""The interface through which --tvm-against takes over the checks of a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.records import CheckRecord
import pytest

if TYPE_CHECKING:
    from pytest_tvmir.session.pending import PendingTest

Evaluate = Callable[[Case, Settings], Outcome]


class Comparison(Protocol):
    """Compares each check with the same check on another TVM, and not with a snapshot."""

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        """Compare a check that a test makes. This may raise the check's error."""

    def of_a_call(
        self,
        test: PendingTest,
        record: CheckRecord,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
    ) -> None:
        """Compare a call that an audit has seen."""

    def of_an_operator(self, test: PendingTest, record: CheckRecord, settings: Settings) -> None:
        """Compare the cases of a sweep's test."""

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Any, settings: Settings
    ) -> None:
        """Search an operator's variants for those that the change fixes or breaks."""


COMPARISON = pytest.StashKey[Comparison]()
"""It is set under --tvm-against."""
