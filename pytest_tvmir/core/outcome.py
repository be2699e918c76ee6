"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.targets import Target


@dataclass(frozen=True)
class Result:
    """What a check saw."""

    ir: str
    """The IR in normal form."""
    ops: list[str]
    """TVM's names of the operators called, in order."""
    outputs: list[Any] | None
    """The outputs for the first inputs as flat numpy arrays, or None if nothing ran."""


class Doubt(Enum):
    """Why a result cannot be judged. Sweeps store these values in their snapshots."""

    NO_REFERENCE = "the framework cannot capture or run it"
    RANDOM = "random"
    UNINITIALISED = "uninitialised memory"
    TIES = "the order of ties is unspecified"
    DRIFT = "every op is right, and their rounding adds up to more than the tolerance"
    NONFINITE_INPUTS = "the inputs hold NaN or infinities, which TVM does not promise to propagate"
    WEAK = "wrong outputs would have matched too"


@dataclass(frozen=True)
class Outcome:
    """Everything that evaluating a Case found."""

    ir: str | None = None
    ops: tuple[str, ...] = ()
    preamble: str = ""
    """What the snapshot shows above the IR."""
    failures: tuple[Failure, ...] = ()
    doubt: Doubt | None = None
    matched: tuple[Target, ...] = ()
    """The targets that ran and agreed with the reference."""
    unverified: str | None = None
    """The test's reason for running nothing."""
    is_unchanged: bool = False
    """Whether nothing ran because the text is the verified one."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """By the name of each target without a device, what was and was not done."""
    functions_not_run: Mapping[str, str] = field(default_factory=dict)
    """The reason, for each public function that is new or changed and did not run."""
    framework_version: str | None = None
    """What else than TVM the IR depends on, such as "torch 2.13"."""
    weakness: str | None = None
    """Why the match proves little."""
    notes: tuple[str, ...] = ()
    """Facts about the run as a whole, for the closing summary."""
    outputs: list[Any] | None = field(default=None, compare=False)

    @property
    def text(self) -> str | None:
        """The snapshot, less its headers."""
        return None if self.ir is None else self.preamble + self.ir


@dataclass(frozen=True)
class Pair:
    """One case through the base's importer and through the change's."""

    base: Outcome
    change: Outcome
    is_alike: bool = False
    """Whether both gave the same text or error, so that neither ran."""
    reached: tuple[str, ...] = ()
    has_base: bool = True
    """False for a model that only the change can import."""
