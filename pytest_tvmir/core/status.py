"""What `verify` can find: the IR is right, it is wrong, or the check is inconclusive."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.targets import Target


@dataclass(frozen=True, kw_only=True)
class Runs:
    """What ran, whatever the verdict."""

    matched: tuple[Target, ...] = ()
    """The targets that ran and agreed with the oracle."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """Says what was and was not done, by the name of each target that has no device."""
    outputs: list[Any] | None = field(default=None, compare=False)
    """What TVM computed for the first sample."""

    def as_keywords(self) -> dict[str, Any]:
        return {"matched": self.matched, "not_run": self.not_run, "outputs": self.outputs}


@dataclass(frozen=True)
class Right(Runs):
    failures: tuple[()] = field(default=(), init=False)
    reason: None = field(default=None, init=False)


@dataclass(frozen=True)
class Wrong(Runs):
    failures: tuple[Failure, ...]
    reason: None = field(default=None, init=False)


@dataclass(frozen=True)
class Inconclusive(Runs):
    reason: Reason
    failures: tuple[Failure, ...] = ()
    """What went wrong, although it does not show a fault of TVM's."""
    detail: str | None = None
    """Tells the user more than the reason does."""


Status = Right | Wrong | Inconclusive
