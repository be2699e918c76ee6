"""What a suite gives to a sweep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pytest_tvmir.core.records import Case


@dataclass(frozen=True)
class SweepSample:
    label: str
    """Names the sample in the snapshot, so it holds no tensor's values."""
    case: Case
    why_unspecified: Callable[[], str | None] = lambda: None
