"""Snapshot tests for Apache TVM's IR that also run it against the source framework."""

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
from pytest_tvmir.core.records import Result

__all__ = [
    "BuildError",
    "CheckError",
    "ConversionError",
    "CrashError",
    "ExecutionError",
    "NumericsError",
    "Result",
    "SnapshotError",
    "SourceError",
    "WeakCheckWarning",
]
