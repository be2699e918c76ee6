"""What the end of a run knows of its checks."""

from __future__ import annotations

import re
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
    """For a build between two releases, this is the coming one."""
    is_main: bool
    """Whether TVM is a build of its main branch rather than a release."""
    overlay: str | None = None
    """The checkout whose Python is in use."""
    is_whole_overlay: bool = False
    """Whether that is all of its Python, and not only the frontends."""
    is_stated: bool = False
    """Whether the ini key tvm_release has given `release` and `is_main`."""

    @property
    def known_release(self) -> tuple[int, int] | None:
        """Give None for an overlay, since the installed version says nothing of its commit."""
        return None if self.overlay and not self.is_stated else (self.release[0], self.release[1])

    @property
    def exact_release(self) -> tuple[int, int] | None:
        return None if self.is_main else self.known_release

    @property
    def for_specifiers(self) -> str:
        """Give a version that sorts where this TVM stands. `<0.26` would not admit 0.26.dev0."""
        if self.known_release is None:
            return "9999"
        major, minor = self.known_release
        if not self.is_main:
            return f"{major}.{minor}"
        return f"{major}.{minor - 1}.9999" if minor else f"{major - 1}.9999"


def is_before_a_release(version: str) -> bool:
    """0.27.dev5 comes before 0.27. An edit of v0.26.0 is built as 0.26.1.dev0, and is 0.26."""
    return re.match(r"\d+\.\d+(\.0)?\.?dev", version) is not None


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
