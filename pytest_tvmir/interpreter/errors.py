"""The ways in which a run stops."""

from pytest_tvmir.core.errors import Classified
from pytest_tvmir.core.failure import Finding, Kind

TOO_MANY_ITERATIONS = "it has too many iterations to be interpreted"


class CannotInterpret(Classified):
    """The program has something that the interpreter does not know. It may well be right."""


class TooLarge(CannotInterpret):
    """The program needs more iterations or more memory than the budget allows."""


class Undefined(Classified):
    """The run cannot go on, whatever the values of the inputs."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.finding = Finding(Kind.INVALID, text)


class StartAgain(Classified):
    """A loop has just been marked to run in order, so its function must start again."""


class InputsDiverge(Classified):
    """The sets of inputs cannot run side by side, as when their values decide a shape."""
