"""Read the markers that expect a failure: `tvm_known_bug`, and pytest's `xfail`."""

from __future__ import annotations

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
from pytest_tvmir.core.known_bugs import KnownBug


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
