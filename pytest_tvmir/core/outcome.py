"""What a check found: the IR is right, it is wrong, or the check is inconclusive."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_tvmir.core.failure import Failure, Reason
from pytest_tvmir.core.targets import Target


@dataclass(frozen=True, kw_only=True)
class Runs:
    """What ran, whatever the verdict."""

    matched: tuple[Target, ...] = ()
    """The targets that ran and agreed with the oracle."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """Says what was and was not done, by the name of each target that has no device."""
    outputs: list[Any] | None = field(default=None, compare=False)
    """What TVM computed for the first sample."""

    def as_keywords(self) -> dict[str, Any]:
        return {"matched": self.matched, "not_run": self.not_run, "outputs": self.outputs}


@dataclass(frozen=True)
class Right(Runs):
    failures: tuple[()] = field(default=(), init=False)
    reason: None = field(default=None, init=False)


@dataclass(frozen=True)
class Wrong(Runs):
    failures: tuple[Failure, ...]
    reason: None = field(default=None, init=False)


@dataclass(frozen=True)
class Inconclusive(Runs):
    reason: Reason
    failures: tuple[Failure, ...] = ()
    """What went wrong, although it does not show a fault of TVM's."""
    detail: str | None = None
    """Tells the user more than the reason does."""


Status = Right | Wrong | Inconclusive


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
        if self.overlay and not self.is_stated:
            return None
        major, minor = self.release  # It is a list once it has crossed xdist.
        return major, minor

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
