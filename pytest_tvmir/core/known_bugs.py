"""A bug that a test says TVM has."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_tvmir.core.errors import CheckError, NumericsError, SourceError
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.targets import Target


@dataclass(frozen=True)
class KnownBug:
    reason: str
    kinds: tuple[type[CheckError], ...] = (NumericsError,)
    target: str | None = None
    is_of_some_releases: bool = False

    @property
    def description(self) -> str:
        return self.reason if self.target is None else f"{self.reason} (on {self.target})"

    def is_on(self, target: Target | None) -> bool:
        return self.target is None or (
            target is not None and self.target in (target.name, target.kind)
        )

    def explains(self, failure: Failure) -> bool:
        return (
            issubclass(failure.kind, self.kinds)
            and failure.kind is not SourceError
            and not failure.is_from_probe  # Or the snapshot's header would depend on --tvm-probe.
            and self.is_on(failure.target)
        )
