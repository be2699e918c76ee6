"""The failures that a test expects, by the marker `tvm_known_bug` or by pytest's `xfail`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytest
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pytest_tvmir.core.errors import (
    CheckError,
    CrashError,
    ExecutionError,
    NumericsError,
    SnapshotError,
    SourceError,
    UsageError,
)
from pytest_tvmir.core.failure import Failure, symptom
from pytest_tvmir.core.targets import EMULATED_CUDA, Target
from pytest_tvmir.report.words import one_line

# A read outside a buffer gives any of these, and another the next time.
AT_RUN_TIME = {kind.__name__: kind for kind in (NumericsError, CrashError, ExecutionError)}
_ON_FURTHER_INPUTS = ", only for generated inputs"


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
        if self.target is None or target is None:
            return self.target is None
        is_emulator = self.target == EMULATED_CUDA and target.is_emulated
        return is_emulator or self.target in (target.name, target.kind)

    def explains(self, failure: Failure) -> bool:
        return (
            issubclass(failure.kind, self.kinds)
            and failure.kind is not SourceError
            # Otherwise the snapshot's header would depend on --tvm-probe.
            and not failure.is_from_probe
            and self.is_on(failure.target)
        )

    def shows_as(self, failures: Iterable[Failure]) -> str | None:
        """Give the symptoms on the first target that shows the bug, for the snapshot's header."""
        own = [failure for failure in failures if self.explains(failure)]
        own = [failure for failure in own if failure.target == own[0].target]
        words = one_line("; ".join(map(symptom, own)))
        if own and all(failure.sample.is_further for failure in own):
            return words + _ON_FURTHER_INPUTS
        return words or None

    def shows_alike(self, then: str, now: str) -> bool:
        # A bug that shows only on further inputs is no excuse for one on the test's own.
        if then.endswith(_ON_FURTHER_INPUTS) and not now.endswith(_ON_FURTHER_INPUTS):
            return False
        then, now = (words.removesuffix(_ON_FURTHER_INPUTS) for words in (then, now))
        kinds = {AT_RUN_TIME.get(words.partition(" ")[0]) for words in (then, now)}
        may_alternate = all(kind and issubclass(kind, self.kinds) for kind in kinds)
        return then == now or (len(kinds) == 2 and may_alternate)


def known_bugs(item: pytest.Item, running: str) -> list[KnownBug]:
    """Give the test's markers that apply to the version that is running, the closest first."""
    try:
        read = [_read(*mark.args, **mark.kwargs) for mark in item.iter_markers("tvm_known_bug")]
    except TypeError as error:
        cause = str(error).partition("() ")[2]
        raise UsageError(f"tvm_known_bug(reason, raises=, release=, target=): {cause}") from None
    return [bug for bug, releases in read if running in releases]


def may_be_expected_to_fail(item: pytest.Item) -> bool:
    """Say whether an `xfail` marker may apply, other than one that asks for a SnapshotError."""
    if item.config.getoption("runxfail", False):
        return False
    for mark in item.iter_markers("xfail"):
        conditions = mark.args
        if "condition" in mark.kwargs:
            conditions = (mark.kwargs["condition"],)
        if conditions and not any(conditions):
            continue
        raises = mark.kwargs.get("raises")
        if not isinstance(raises, tuple):
            raises = (raises,)
        if SnapshotError not in raises:
            return True
    return False


def _read(
    reason: Any, raises: Any = NumericsError, release: Any = None, target: Any = None
) -> tuple[KnownBug, SpecifierSet]:
    if not isinstance(reason, str) or not reason.strip():
        raise UsageError("tvm_known_bug needs a reason: it is stored in the snapshot")
    kinds = raises if isinstance(raises, tuple) else (raises,)
    if not kinds or not all(map(_is_tvms_fault, kinds)):
        raise UsageError(
            "tvm_known_bug: raises= takes ConversionError, BuildError, ExecutionError, "
            f"CrashError or NumericsError, or a tuple of them, not {raises!r}"
        )
    if not isinstance(target, str | None):
        raise UsageError(f"tvm_known_bug: target= takes a name such as 'cuda', not {target!r}")
    try:
        releases = SpecifierSet(release or "")
    except (InvalidSpecifier, TypeError):
        raise UsageError(
            f"tvm_known_bug: release={release!r} is not a version specifier "
            "such as '<0.27' or '==0.26'"
        ) from None
    return KnownBug(reason, kinds, target, is_of_some_releases=bool(release)), releases


def _is_tvms_fault(kind: Any) -> bool:
    is_ours = isinstance(kind, type) and issubclass(kind, CheckError)
    return is_ours and kind not in (SourceError, SnapshotError)
