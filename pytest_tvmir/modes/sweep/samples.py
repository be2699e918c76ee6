"""What a suite gives for an operator."""

from __future__ import annotations

from typing import NamedTuple

from pytest_tvmir.core.case import Case


class SuiteSample(NamedTuple):
    label: str
    """Names the sample in the snapshot, so it holds no tensor's values."""
    case: Case
    is_extra: bool = False
    """Whether a snapshot may lack it, as those of earlier versions of the plugin do."""
