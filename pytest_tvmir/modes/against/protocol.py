"""What the change asks of the base's process, and what it gets back. Both cross as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.outcome import LoweredBy
from pytest_tvmir.core.records import CheckRecord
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


@dataclass(frozen=True)
class Question:
    test: str
    closely: Mapping[str, bool] = field(default_factory=dict)
    """If given, only these cases are wanted, pass by pass. Each says whether to run on a GPU."""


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

    def as_json(self) -> dict[str, Any]:
        observations = {key: asdict(each) for key, each in self.observations.items()}
        return {**vars(self), "observations": observations, "calls": sorted(self.calls)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Answer:
        def observation(fields: dict[str, Any]) -> Observation:
            passes = {t: [LoweredBy(*p) for p in texts] for t, texts in fields["passes"].items()}
            return Observation(**{**fields, "passes": passes})

        observations = {key: observation(each) for key, each in data["observations"].items()}
        calls = {Call(*call) for call in data["calls"]}
        return cls(**{**data, "observations": observations, "calls": calls})
