"""What the end of a run knows of its checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Versions:
    """The TVM and torch in use."""

    tvm: str
    tvm_path: str
    torch: str
    torch_path: str
    release: tuple[int, int]
    is_main: bool
    """Whether TVM is a build of its main branch rather than a release."""
    overlay: str | None = None
    """The checkout whose frontends are in use."""

    @property
    def exact_release(self) -> tuple[int, int] | None:
        """None for a source tree or an overlay, whose version says nothing of its commit."""
        return None if self.is_main or self.overlay else (self.release[0], self.release[1])


@dataclass(frozen=True)
class CheckRecord:
    """What the end of the run needs to know of one check. Crosses xdist as JSON.

    docs/reports.md describes the fields that the JSON report has.
    """

    test: str
    snapshot: str
    verdict: str
    name: str | None = None
    staged: bool = False
    """Whether the snapshot was to be written if the test ended well."""
    written: bool = False
    is_new: bool = False
    diff: Sequence[str] = ()
    error: str | None = None
    message: str | None = None
    reason: str | None = None
    targets: Mapping[str, str] = field(default_factory=dict)
    first_wrong_op: str | None = None
    first_wrong_pass: str | None = None
    repro: str | None = None
    picture: Sequence[str] = ()
    bless: str | None = None
    sweep: str | None = None
    samples: Sequence[str] = ()
    is_audit: bool = False
    dialect: str | None = None
    """Of a pass or a schedule that the audit saw: Relax, Relay or TIR."""
    effect: str | None = None
    """Against the base if there is one, and else against the snapshot."""
    before: str | None = None
    after: str | None = None
    """The numeric verdicts that the effect lies between."""
    reached: Sequence[str] = ()
    """The changed functions of the frontends that it called."""
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    """The snapshots that the check owns, relative to their folder."""
    spare_variant: str | None = None
    """One of them that only repeats the base file."""

    @property
    def label(self) -> str:
        return self.test if self.name is None else f"{self.test} +{self.name}"

    @property
    def transition(self) -> str:
        return f"{self.after}" if self.before == self.after else f"{self.before} -> {self.after}"

    def but(self, **changes: Any) -> CheckRecord:
        return replace(self, **changes)


@dataclass(frozen=True)
class RunRecord:
    checks: Sequence[CheckRecord]
    versions: Versions | None
    is_cut_short: bool = False
    against: str | None = None
    """The revision that --tvm-against names."""
    unreached: Sequence[str] = ()
    """The changed functions of the frontends that no check called."""
    unreached_lines: Sequence[str] = ()
    """In each of the others, the first changed line that no check ran."""
