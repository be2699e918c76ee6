"""Snapshot tests for Apache TVM's IR that also run it against the source framework."""

import importlib
from typing import TYPE_CHECKING, Any

from pytest_tvmir.core.errors import (
    BuildError,
    CheckError,
    ConversionError,
    CrashError,
    ExecutionError,
    NumericsError,
    SnapshotError,
    SourceError,
    WeakCheckWarning,
)
from pytest_tvmir.core.outcome import Result

if TYPE_CHECKING:
    from pytest_tvmir.frontends.interface import Frontend
    from pytest_tvmir.snapshot.extension import IRExtension, normal_form
    from pytest_tvmir.snapshot.fixture import Checker

# Every pytest run imports this package, so what needs torch or TVM is imported on first use.
_LAZY = {
    "Checker": "snapshot.fixture",
    "Frontend": "frontends.interface",
    "IRExtension": "snapshot.extension",
    "normal_form": "snapshot.extension",
}

__all__ = [
    "BuildError",
    "CheckError",
    "Checker",
    "ConversionError",
    "CrashError",
    "ExecutionError",
    "Frontend",
    "IRExtension",
    "NumericsError",
    "Result",
    "SnapshotError",
    "SourceError",
    "WeakCheckWarning",
    "normal_form",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
