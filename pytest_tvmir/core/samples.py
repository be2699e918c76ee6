"""Sets of inputs, and how a failure refers to one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple


class Origin(Enum):
    """Where a set of inputs came from."""

    GIVEN = auto()
    """The test's inputs, or the made ones that stand for them, and then its `more_inputs`."""
    AGAIN = auto()
    """The first inputs in a second call, which shows what the first call has left behind."""
    GENERATED = auto()
    """The further inputs that every check runs."""
    PROBE = auto()


class SampleId(NamedTuple):
    origin: Origin = Origin.GIVEN
    number: int = 0

    @property
    def is_further(self) -> bool:
        """Whether the plugin chose the values. They count only where TVM is surely wrong."""
        return self.origin in (Origin.GENERATED, Origin.PROBE)


FIRST = SampleId()
AGAIN = SampleId(Origin.AGAIN)
PROBE = SampleId(Origin.PROBE)


@dataclass(frozen=True)
class Sample:
    """One set of inputs, in the form in which the user gives them."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
