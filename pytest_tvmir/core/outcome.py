"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.status import Status


@dataclass(frozen=True)
class Result:
    """What a check saw."""

    ir: str
    """The IR in normal form."""
    ops: list[str]
    """TVM's names of the operators called, in order."""
    outputs: list[Any] | None
    """The outputs for the first inputs as flat numpy arrays, or None if nothing ran."""


class LoweredBy(NamedTuple):
    """The IR as one pass of a build has left it."""

    name: str
    text: str
    has_failed: bool = False
    """If so, the text only names the error."""


@dataclass(frozen=True)
class Outcome:
    """Everything that evaluating a Case found."""

    status: Status
    ir: str | None = None
    """The normal form, or None if the importer or a pass failed."""
    ops: tuple[str, ...] = ()
    preamble: str = ""
    """What the snapshot shows above the IR."""
    unverified: str | None = None
    """The test's reason for running nothing."""
    entry_function: str | None = None
    """The function that the inputs are for."""
    functions_not_run: Mapping[str, Reason] = field(default_factory=dict)
    """The other public functions that are new or changed, and did not run."""
    lowered: Mapping[str, tuple[LoweredBy, ...]] = field(default_factory=dict)
    """What `Settings.lowering` asks for, by target."""
    framework_version: str | None = None
    """The IR depends on this as well as on TVM. An example is "torch 2.13"."""
    notes: tuple[str, ...] = ()
    """Facts about the run as a whole, for the closing summary."""

    @property
    def text(self) -> str | None:
        """The snapshot without its header lines."""
        return None if self.ir is None else self.preamble + self.ir
