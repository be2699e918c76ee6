"""The ways in which a check fails. `__module__` makes tracebacks show the public name."""

from enum import Enum


class CheckError(AssertionError):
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


class Limit(Enum):
    """Why IR cannot be judged, though TVM may be right. The audit counts by these."""

    NO_FUNCTION = "it has no function whose results can be compared"
    NO_INPUTS = "its inputs cannot be made"
    ILL_FORMED = "the module before is ill formed"
    DOES_NOT_RUN = "the module before does not run"
    UNDEFINED = "the result of the module before is undefined"
    NEEDS_THE_PASSES = "the build cannot do without the pass"
    OUT_OF_ORDER = "the build cannot start from what the pass has lowered"
    MISSING_FUNCTION = "it calls a function that this TVM lacks"
    OTHER_DEVICE = "it is for another device"
    SIGNATURE = "the new inputs cannot be derived from the old"
    NO_TARGET = "no target here can run it"
    TOO_LARGE = "it is too large or too slow"


class OutOfReach(SourceError):
    """A SourceError for one of the limits."""

    def __init__(self, limit: Limit, text: str) -> None:
        super().__init__(limit, text)
        self.limit = limit

    def __str__(self) -> str:
        return str(self.args[1])


class UsageError(ValueError):
    """The check cannot be made as asked. Not a CheckError, so that no known bug excuses it."""


class Unavailable(Exception):
    """This TVM, or the plugin, lacks what a check or a target needs. That is a skip."""
