"""What the end of a run knows of its checks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from pytest_tvmir.core.outcome import Versions


class State(Enum):
    """The values are those of the JSON report."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN_BUG = "known bug"
    UNVERIFIED = "unverified"
    UNCHANGED = "unchanged"
    NO_DEVICE = "no device"
    NOT_JUDGED = "not judged"
    SKIPPED = "skipped"


class Effect(Enum):
    """The gravest comes first. The values are those of the JSON report."""

    BROKEN = "broken"
    FIXED = "fixed"
    CHANGED = "changed"
    NONE = "none"


def gravest(effects: Iterable[Effect | None]) -> Effect | None:
    return min(filter(None, effects), key=list(Effect).index, default=None)


@dataclass(frozen=True)
class CheckRecord:
    """The end of the run needs to know this of each check. It crosses xdist as JSON.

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
    wrong_ops: Sequence[Mapping[str, Any]] = ()
    repro: str | None = None
    witness: str | None = None
    witness_test: str | None = None
    """The file and the name of a test that fails on the wrong side of a change, and only there."""
    witness_source: str | None = None
    """That test's text, if it was written for this check."""
    group: str | None = None
    """The checks that a change fixes or breaks in the same way have this in common."""
    picture: Sequence[str] = ()
    bless: str | None = None
    sweep: str | None = None
    samples: Sequence[str] = ()
    is_audit: bool = False
    dialect: str | None = None
    """For a pass or a schedule that the audit saw, it is Relax, Relay or TIR."""
    effect: str | None = None
    """It is relative to the base if there is one, and else to the snapshot."""
    before: str | None = None
    after: str | None = None
    """These two are the numeric verdicts before and after the change."""
    reached: Sequence[str] = ()
    """The changed files, edits and new lines that it reached."""
    first_changed_pass: str | None = None
    lowered_for: str | None = None
    """The target in whose build that pass runs."""
    call: str | None = None
    result_before: str | None = None
    result_after: str | None = None
    typical_diff: Sequence[str] = ()
    """These four are for one typical case among those that have the effect."""
    cases: int = 0
    """How many cases were compared with the base."""
    still_wrong: Sequence[str] = ()
    """Each case that the change has not broken and that is wrong, with its values."""
    lowered_alike: int = 0
    unaffected: int = 0
    variants_tried: int = 0
    variants_not_run: int = 0
    """The IR of these differs from the base's, and they were beyond the budget for builds."""
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    """The snapshots that the check owns, relative to their folder."""
    spare_variant: str | None = None
    """This is one of those files, if it only repeats the base file."""

    @property
    def label(self) -> str:
        return self.test if self.name is None else f"{self.test} +{self.name}"

    @property
    def transition(self) -> str:
        return f"{self.after}" if self.before == self.after else f"{self.before} -> {self.after}"

    def but(self, **changes: Any) -> CheckRecord:
        return replace(self, **changes)


@dataclass(frozen=True)
class Compared:
    """What --tvm-against compares, and what it has missed."""

    base: str
    change: str
    files: Sequence[str]
    """The files that differ."""
    has_other_libraries: bool = False
    edits: int = 0
    notes: Sequence[str] = ()
    unreached: Sequence[str] = ()
    """The edits that no case reached."""
    unreached_lines: Sequence[str] = ()
    """In each of the other edits, the first new line that no case ran."""
    unreached_deletions: Sequence[str] = ()
    """In each edit that a search reached, the first deleted line that no variant ran."""
    not_compared: Mapping[str, str] = field(default_factory=dict)
    """The changed source files that took no part, each with what to do about it."""
    failed_tests: Sequence[str] = ()
    """The tests and test modules that failed, and not because one of their checks is broken."""

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.has_other_libraries)


@dataclass(frozen=True)
class RunRecord:
    checks: Sequence[CheckRecord]
    versions: Versions | None
    is_cut_short: bool = False
    against: Compared | None = None
