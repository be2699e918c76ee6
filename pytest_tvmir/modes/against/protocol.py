"""What the change asks of the base's process, and what it gets back. Both cross as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

from pytest_tvmir.core.case import Extent
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.outcome import LoweredBy
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.core.variants import Variant
from pytest_tvmir.modes.against.changed_code import Call


def audit_key(record: CheckRecord) -> str:
    """Name an audited call, so that no check of the same test has that name."""
    return f"audit {record.dialect} {record.name}"


@dataclass(frozen=True)
class Start:
    """The first message. The answer has the functions that run while TVM is imported."""

    folder: str
    commit: str | None
    built: str | None
    """These three are those of `patch.Base`."""
    lowers: bool
    arguments: Sequence[str]
    """pytest's command line."""
    sweeps: Sequence[str]
    collects_files: bool

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class Task(str, Enum):
    OBSERVE = "observe"
    """Evaluate the cases, and say what came of each."""
    FOLLOW = "follow"
    """Do the same, and give the IR after each pass of the build."""
    SCREEN = "screen"
    """Import and lower some variants without running them."""
    SCOUT = "scout"
    """Only import an operator's scouts, to see which code they reach."""
    WRITE_A_TEST = "write a test"
    RUN_A_TEST = "run a test"


@dataclass(frozen=True)
class Question:
    test: str
    task: Task = Task.OBSERVE
    keys: Sequence[str] = ()
    """If given, only the cases with these keys are wanted."""
    variants: Sequence[Variant] = ()
    """These are the cases of a test that has variants."""
    on_a_gpu: bool = False
    lines_in: Sequence[Call] = ()
    """The functions in which to note each line that a screened variant runs."""
    extent: Extent | None = None
    right_on: Sequence[str] = ()
    """These two are for writing a test. The change is right on these targets."""
    source: str = ""
    """The test to run."""

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "extent": self.extent and self.extent.value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Question:
        typed = {
            "task": Task(data["task"]),
            "variants": [Variant(origin, tuple(names)) for origin, names in data["variants"]],
            "lines_in": [Call(*call) for call in data["lines_in"]],
            "extent": data["extent"] and Extent(data["extent"]),
        }
        return cls(**{**data, **typed})


@dataclass
class Answer:
    observations: dict[str, Observation] = field(default_factory=dict)
    """By the name of a check, or the label of a sweep's sample."""
    calls: set[Call] = field(default_factory=set)
    error: str | None = None
    """Why the base cannot serve at all."""
    failure: str | None = None
    """Why the test stopped early there."""
    may_be_cached: bool = True
    source: str | None = None
    """The test that it has written."""

    def as_json(self) -> dict[str, Any]:
        observations = {key: asdict(each) for key, each in self.observations.items()}
        return {**vars(self), "observations": observations, "calls": sorted(self.calls)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Answer:
        def observation(fields: dict[str, Any]) -> Observation:
            passes = {t: [LoweredBy(*p) for p in texts] for t, texts in fields["passes"].items()}
            lines = list(map(tuple, fields["lines"]))
            return Observation(**{**fields, "passes": passes, "lines": lines})

        observations = {key: observation(each) for key, each in data["observations"].items()}
        calls = {Call(*call) for call in data["calls"]}
        return cls(**{**data, "observations": observations, "calls": calls})
