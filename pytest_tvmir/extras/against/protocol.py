"""What the change asks of the base's process, and what it gets back. Both cross as pickles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from pytest_tvmir.core.case import Extent, Lowering
from pytest_tvmir.extras.against.effects import Observation
from pytest_tvmir.extras.against.patch import Base
from pytest_tvmir.extras.against.tracing import FunctionId, Trace
from pytest_tvmir.extras.sweep.variants import Variant
from pytest_tvmir.report.records import CheckRecord


def audit_key(record: CheckRecord) -> str:
    """Name an audited call, so that no check of the same test has that name."""
    return f"audit {record.dialect} {record.name}"


@dataclass(frozen=True)
class Start:
    """The first message. The answer has what runs while TVM is loaded."""

    base: Base
    arguments: Sequence[str]
    """pytest's command line."""
    sweeps: Sequence[str]
    edited_operators: Sequence[str]
    collects_files: bool


class Task(Enum):
    OBSERVE = auto()
    """Evaluate the cases, and say what came of each."""
    SURVEY = auto()
    """Import the cases of the sweep's tests that `keys` names, and run none."""
    SCREEN = auto()
    """Import some variants, and run none."""
    WRITE_TESTS = auto()
    """Write tests for TVM that fail on the base."""
    RUN_A_TEST = auto()
    """Say whether the test in `source` passes."""


@dataclass(frozen=True)
class Question:
    test: str
    task: Task = Task.OBSERVE
    keys: Sequence[str] = ()
    """If given, only the cases with these keys are wanted."""
    variants: Sequence[Variant] = ()
    """These are the cases of a test that has variants."""
    lowering: Lowering = Lowering.NONE
    on_a_gpu: bool = False
    lines_in: Sequence[FunctionId] = ()
    """The functions in which to note each line that a screened variant runs."""
    is_deep: bool = False
    """For a survey, as for `SweepItem.cases`."""
    extent: Extent | None = None
    right_on: Sequence[str] = ()
    """These two are for writing a test. The change is right on these targets."""
    source: str = ""
    """The test to run."""


@dataclass
class Answer:
    observations: dict[str, Observation] = field(default_factory=dict)
    """By the name of a check, or the label of a sweep's sample."""
    trace: Trace = field(default_factory=Trace)
    error: str | None = None
    """Why the base cannot serve at all."""
    failure: str | None = None
    """Why the test stopped early there."""
    may_be_cached: bool = True
    sources: Sequence[str] = ()
    """The tests that it has written, the shortest first."""
    surveyed: dict[str, Answer] = field(default_factory=dict)
    """For a survey, there is an answer for each test."""
