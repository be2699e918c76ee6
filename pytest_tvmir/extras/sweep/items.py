"""The tests of a sweep, and the samples that a suite gives for each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pytest

from pytest_tvmir.core.case import Case
from pytest_tvmir.extras.sweep.variants import Variant, Variants
from pytest_tvmir.snapshot.identity import GeneratedItem

EDITED_OPERATORS = pytest.StashKey[Sequence[str]]()
"""Under --tvm-against, these get cases from their schemas if the suites have none."""
GENERATED_SWEEPS = ("passes", "gradients", "tir")


class SuiteSample(NamedTuple):
    label: str
    """It names the sample in the snapshot, so it holds no tensor's values."""
    case: Case
    is_extra: bool = False
    """Whether a snapshot may lack it, as those of earlier versions of the plugin do."""


class SweepItem(GeneratedItem):
    """One operator or pass of a sweep."""

    suite: str
    variants: Variants[Any] | None = None
    """It is set for an operator in a sweep of variants."""
    requested: list[Variant] | None = None
    """It is set if the command line has the test's id, and holds the variants that it names."""

    def cases(
        self, labels: Collection[str] | None = None, is_deep: bool = False
    ) -> Mapping[str, Case]:
        """Make the cases that --tvm-against needs: those with some labels, or else its own choice.

        A generated sweep chooses a few, which show what code it reaches, or with `is_deep` many.
        """
        raise NotImplementedError

    def plain_neighbours(self, sweeps: Collection[str]) -> list[str]:
        """Return the ids of its sweep's tests, or of those in `sweeps` that its sweep varies."""
        raise NotImplementedError


def sweep_id(suite: str, *operator: str) -> str:
    """Return the node id of a sweep, or of one of its operators."""
    return "::".join([f"sweep-{suite}", *operator])
