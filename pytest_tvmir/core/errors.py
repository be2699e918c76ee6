"""The ways in which a check fails. `__module__` makes tracebacks show the public name."""

from __future__ import annotations

import traceback


class Classified(Exception):
    """The plugin knows whose fault this is, so no handler on the way up may restate it."""


class CheckError(Classified, AssertionError):
    """A check failed."""

    __module__ = "pytest_tvmir"


class SourceError(CheckError):
    """The framework could not capture or run the model: the test's fault, not TVM's."""

    __module__ = "pytest_tvmir"


class ConversionError(CheckError):
    """The importer or a pass raised, or left ill-formed IR."""

    __module__ = "pytest_tvmir"


class BuildError(CheckError):
    """Compiling for a target raised."""

    __module__ = "pytest_tvmir"


class ExecutionError(CheckError):
    """Running the built module raised."""

    __module__ = "pytest_tvmir"


class CrashError(CheckError):
    """TVM died of a signal or ran past the time limit."""

    __module__ = "pytest_tvmir"


class NumericsError(CheckError):
    """Output count, shape, dtype or values differ from the reference."""

    __module__ = "pytest_tvmir"


class SnapshotError(CheckError):
    """Everything else is fine, and the snapshot is missing, differs or cannot be used."""

    __module__ = "pytest_tvmir"


class WeakCheckWarning(UserWarning):
    """The outputs matched, but wrong ones would have matched too."""

    __module__ = "pytest_tvmir"


class UsageError(Classified, ValueError):
    """The check cannot be made as asked. It is no CheckError, so no known bug excuses it."""


class UnfitBuild(UsageError):
    """The TVM that is loaded lacks a part that every check needs, or the edits under test."""


class ServerError(UsageError):
    """The RPC server or the connection has failed, which says nothing about the code."""


class Misfit(UsageError):
    """A checkout's Python asks for something that the installed TVM lacks."""


class Unavailable(Classified):
    """This TVM, or the plugin, lacks what a check or a target needs. The test is skipped."""


class PluginError(Classified, RuntimeError):
    """The plugin has a bug. That says nothing about TVM or the test."""

    @classmethod
    def caused_by(cls, error: BaseException) -> PluginError:
        summary = traceback.format_exception_only(error)[0].partition("\n")[0]
        trace = "".join(traceback.format_exception(error))
        return cls(f"this is a bug in pytest-tvmir: {summary}\n{trace}")
