"""The plain data that passes between the parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_tvmir.core.errors import CHECK_ERRORS, CheckError


@dataclass(frozen=True)
class Result:
    """What a check saw."""

    ir: str
    """The IR in normal form."""
    ops: list[str]
    """TVM's names of the operators called, in order."""
    outputs: list[Any] | None
    """The outputs for the first inputs as flat numpy arrays, or None if nothing ran."""


@dataclass(frozen=True)
class Case:
    """One check, as the test asked for it. docs/reference.md describes the fields."""

    model: Any
    inputs: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    frontend: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    more_inputs: tuple[tuple[Any, ...], ...] = ()
    reference: Any = None
    rtol: float | None = None
    atol: float | None = None
    unverified: str | None = None
    imported: Any = None
    """The module that the importer has made of the model, if a test has called it already."""
    passes: Any = None
    """If given, the model is IR to which they are applied."""
    seed: str = ""
    verified_text: str | None = None
    """Text that is known to be right, so that IR which prints as it need not run."""
    is_expected: Callable[[Failure], bool] = lambda failure: False
    """Says which failures need no diagnosis."""


@dataclass(frozen=True)
class Target:
    """A compilation target, and whether this machine can run its code."""

    name: str
    kind: str
    spec: str
    """What TVM builds the target from: a kind, a tag or JSON."""
    missing_device: str | None = None
    """Why nothing can run on it here."""


LLVM = Target("llvm", "llvm", "llvm")


@dataclass(frozen=True)
class Settings:
    """How checks are run."""

    targets: tuple[Target, ...] = (LLVM,)
    isolate: str = "run"
    timeout: float | None = None
    probe: str | None = None
    speedups: bool = True


@dataclass(frozen=True)
class Failure:
    """One thing that is wrong."""

    kind: str
    """The name of a CheckError class."""
    headline: str
    details: tuple[str, ...] = ()
    target: Target | None = None
    repro: str | None = None
    """The source of a standalone script that fails in the same way."""
    picture: tuple[str, ...] = ()
    """Where the wrong values lie, if only values are wrong: rows of # and dots."""
    is_probes: bool = False
    is_drift: bool = False

    @classmethod
    def of(cls, error: CheckError, target: Target | None = None) -> Failure:
        headline, *details = str(error).splitlines()
        return cls(type(error).__name__, headline, tuple(details), target)

    @property
    def is_in_values(self) -> bool:
        return bool(self.picture)

    def with_details(self, *details: str) -> Failure:
        return replace(self, details=(*self.details, *details))

    @property
    def error(self) -> type[CheckError]:
        return CHECK_ERRORS[self.kind]


@dataclass(frozen=True)
class Outcome:
    """Everything that evaluating a Case found. All but `outputs` survives JSON."""

    ir: str | None = None
    ops: tuple[str, ...] = ()
    preamble: str = ""
    """What the snapshot shows above the IR."""
    failures: tuple[Failure, ...] = ()
    matched: tuple[Target, ...] = ()
    """The targets that ran and agreed with the reference."""
    is_unchanged: bool = False
    """Whether nothing ran because the text is the verified one."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """By the name of each target without a device, what was and was not done."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Facts about the run as a whole, for the closing summary."""
    outputs: list[Any] | None = field(default=None, compare=False)

    @property
    def text(self) -> str | None:
        """The snapshot, less its headers."""
        return None if self.ir is None else self.preamble + self.ir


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
    repro: str | None = None
    picture: Sequence[str] = ()
    bless: str | None = None
    sweep: str | None = None
    samples: Sequence[str] = ()
    is_audit: bool = False
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    """The snapshots that the check owns, relative to their folder."""
    spare_variant: str | None = None
    """One of them that only repeats the base file."""

    @property
    def label(self) -> str:
        return self.test if self.name is None else f"{self.test} +{self.name}"

    def but(self, **changes: Any) -> CheckRecord:
        return replace(self, **changes)


@dataclass(frozen=True)
class Run:
    checks: Sequence[CheckRecord]
    versions: Versions | None
    is_cut_short: bool = False
