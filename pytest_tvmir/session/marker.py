"""The `tvm_known_bug` marker."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_tvmir.core.errors import (
    CheckError,
    NumericsError,
    SnapshotError,
    SourceError,
    UsageError,
)
from pytest_tvmir.core.records import Failure, Target

_NOT_TVMS_FAULT = (SourceError, SnapshotError)


@dataclass(frozen=True)
class KnownBug:
    reason: str
    raises: Any = NumericsError
    release: str | None = None
    target: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise UsageError("tvm_known_bug needs a reason: it is stored in the snapshot")
        if not self.kinds or not all(map(_is_tvm_fault, self.kinds)):
            raise UsageError(
                "tvm_known_bug: raises= takes ConversionError, BuildError, ExecutionError, "
                f"CrashError or NumericsError, or a tuple of them, not {self.raises!r}"
            )
        if not isinstance(self.target, str | None):
            raise UsageError(
                f"tvm_known_bug: target= takes a name such as 'cuda', not {self.target!r}"
            )

    @property
    def kinds(self) -> tuple[type[CheckError], ...]:
        return self.raises if isinstance(self.raises, tuple) else (self.raises,)

    @property
    def description(self) -> str:
        return self.reason if self.target is None else f"{self.reason} (on {self.target})"

    def is_in(self, release: tuple[int, int]) -> bool:
        try:
            return "{}.{}".format(*release) in SpecifierSet(self.release or "")
        except (InvalidSpecifier, TypeError):
            raise UsageError(
                f"tvm_known_bug: release={self.release!r} is not a version specifier "
                "such as '<0.27' or '==0.26'"
            ) from None

    def is_on(self, target: Target | None) -> bool:
        return self.target is None or (
            target is not None and self.target in (target.name, target.kind)
        )

    def explains(self, failure: Failure) -> bool:
        return (
            issubclass(failure.error, self.kinds)
            and failure.error not in _NOT_TVMS_FAULT
            and not failure.is_probes  # Or the snapshot's header would depend on --tvm-probe.
            and self.is_on(failure.target)
        )


def _is_tvm_fault(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, CheckError) and kind not in _NOT_TVMS_FAULT


def known_bugs(item: pytest.Item, release: tuple[int, int]) -> list[KnownBug]:
    """The test's markers that apply to this release, the closest first."""
    try:
        bugs = [KnownBug(*mark.args, **mark.kwargs) for mark in item.iter_markers("tvm_known_bug")]
    except TypeError as error:
        cause = str(error).partition("() ")[2]
        raise UsageError(f"tvm_known_bug(reason, raises=, release=, target=): {cause}") from None
    return [bug for bug in bugs if bug.is_in(release)]
