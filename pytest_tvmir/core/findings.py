"""What the interpreter finds in a program that has no defined result."""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    OUT_OF_BOUNDS = auto()
    RACE = auto()
    UNWRITTEN = auto()
    """A value that nothing wrote."""
    OPEN = auto()
    """A value that TIR leaves open, though each target gives some: an overflow, for example."""
    INVALID = auto()
    """Anything else that a program must not do, such as dividing an integer by zero."""


@dataclass(frozen=True)
class Finding:
    """A reason why a program has no defined result on some inputs."""

    kind: Kind
    text: str
    """It continues "the module ...", and gives the statement and the indices."""
