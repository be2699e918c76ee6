"""One thing that is wrong or cannot be judged, as data. `report` makes the message."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pytest_tvmir.core.errors import (
    BuildError,
    CheckError,
    Classified,
    ConversionError,
    ExecutionError,
    NumericsError,
    SourceError,
)
from pytest_tvmir.core.samples import FIRST, Origin, SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.core.tracebacks import Frame, Raised


class Reason(Enum):
    """Snapshots and the audits' summaries quote these values, so they must not change."""

    # Nothing ran, on purpose.
    UNVERIFIED = "the test asks for nothing to run"
    UNCHANGED = "the IR is known to be right"

    # There is nothing to compare with.
    NO_REFERENCE = "the framework cannot capture or run it"
    RANDOM = "random"
    UNINITIALISED = "uninitialised memory"
    NO_INPUTS = "its inputs cannot be made"
    NO_FUNCTION = "it has no function whose results can be compared"
    NO_RESULT = "the call gave no module that can be checked"

    # The outputs were compared, and that settles nothing.
    TIES = "the order of ties is unspecified"
    DRIFT = "every op is right, and their rounding adds up to more than the tolerance"
    NONFINITE_INPUTS = "the inputs hold NaN or infinities, which TVM does not promise to propagate"
    WEAK = "wrong outputs would have matched too"

    # This machine or this TVM cannot run it.
    UNAVAILABLE = "this TVM, or the plugin, lacks what the check needs"
    NO_DEVICE = "no target here can run it"
    MISSING_FUNCTION = "it calls a function that this TVM lacks"
    OTHER_DEVICE = "it is for another device"
    TOO_LARGE = "it is too large or too slow"

    # The module before some passes cannot serve as the reference.
    ILL_FORMED = "the module before is ill formed"
    DOES_NOT_RUN = "the module before does not run"
    UNDEFINED = "the result of the module before is undefined"
    NEEDS_THE_PASSES = "the build cannot do without the pass"
    OUT_OF_ORDER = "the build cannot start from what the pass has lowered"
    UNFINISHED = "the schedule does not build, and may be unfinished or for another device"
    OTHER_PARAMETERS = "the new inputs cannot be derived from the old"

    # These apply to a function other than the one that the test's inputs are for.
    NOT_THE_ENTRY = "the inputs are for another function"
    NEW_FUNCTION = "it is new, so there is nothing to compare it with"
    NO_VERDICT = "its result cannot be judged"
    GRADIENTS_OF_OTHER_VALUES = "it returns the gradients of values that are not parameters"
    GRADIENTS_OF_UNKNOWN_VALUES = "it does not say whose gradients it returns"
    NO_SCALAR_RESULT = "the function has no finite scalar result on these inputs"
    NOISY_DIFFERENCES = "rounding hides its differences"


class Kind(Enum):
    OUT_OF_BOUNDS = auto()
    RACE = auto()
    UNWRITTEN = auto()
    """A value that nothing wrote."""
    OPEN = auto()
    """A value that TIR leaves open, though each target gives some: an overflow, for example."""
    INVALID = auto()
    """Anything else that a program must not do, such as dividing an integer by zero."""


@dataclass(frozen=True)
class Finding:
    """A reason why a program has no defined result on some inputs."""

    kind: Kind
    text: str
    """It continues "the module ...", and gives the statement and the indices."""


class Stage(Enum):
    SOURCE = auto()
    """The check is capturing the model, or running its reference."""
    IMPORT = auto()
    PASS = auto()
    WELL_FORMED = auto()
    BUILD = auto()
    LOAD = auto()
    RUN = auto()
    COMPARE = auto()


_ERROR_OF_STAGE: dict[Stage, type[CheckError]] = {
    Stage.SOURCE: SourceError,
    Stage.IMPORT: ConversionError,
    Stage.PASS: ConversionError,
    Stage.WELL_FORMED: ConversionError,
    Stage.BUILD: BuildError,
    Stage.LOAD: ExecutionError,
    Stage.RUN: ExecutionError,
    Stage.COMPARE: NumericsError,
}


@dataclass(frozen=True)
class Step:
    """What a check is doing."""

    stage: Stage
    name: str = ""
    """The frontend that imports, the pass that is applied, or the reference to compare with."""
    target: Target | None = None
    sample: SampleId = FIRST


@dataclass(frozen=True)
class Death:
    """TVM's process ended, or was stopped, before it had an answer."""

    exit_code: int | None
    """It is negative for a signal, and None at the time limit."""
    time_limit: float | None
    stderr: str = ""
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True)
class BadKernel:
    """The emulator saw a kernel do what CUDA does not allow."""

    kind: str
    report: str
    """Names the kernel, the buffer, the threads and their lines."""
    source: Attachment


class Aspect(Enum):
    SHAPE = "shape"
    DTYPE = "dtype"
    VALUES = "values"


@dataclass(frozen=True)
class Mismatch:
    wrong: tuple[tuple[int, Aspect], ...]
    """This says how each wrong output differs. It is empty if the number of outputs is wrong."""
    details: tuple[str, ...]
    picture: tuple[str, ...] = ()
    """Where the wrong values lie, if only values are wrong: rows of # and dots."""

    @property
    def is_in_values(self) -> bool:
        return {aspect for _, aspect in self.wrong} == {Aspect.VALUES}


class Blame(Enum):
    """What the diagnosis found to be at fault."""

    OP = auto()
    PASS = auto()
    SUBMODULE = auto()
    DRIFT = auto()
    CAPTURE = auto()
    """The graph that TVM was given differs from the reference."""
    BUILD = auto()
    """The module is right before a pass of the build, or its code generator, and not after."""
    FALSE_HINT = auto()
    """A block accesses more than it says, and the build trusts it."""
    LOWERING = auto()
    """One of the build's own passes fails on a module that is well formed."""
    NO_STEP = auto()
    """No single step can be named. The culprit's `remark` says what the search has shown."""


@dataclass(frozen=True)
class Culprit:
    blame: Blame
    name: str | None = None
    """It names the op or the pass, or for rounding error the narrow dtype that the passes chose."""
    converter: str | None = None
    """Names the importer's function for the op."""
    alone: Mismatch | None = None
    """How the op's result differs on the operands that TVM had."""
    op: int | None = None
    """The position of the op in its graph."""
    drops_a_write: bool = False
    passing_atol: float | None = None
    """If rounding error has added up, this is the least `atol` under which the check passes."""
    or_one_of: tuple[str, ...] = ()
    """The steps before it whose results could not be judged."""
    detail: str | None = None
    """What the interpreter found in the step's result. It continues "the module ..."."""
    is_without_the_passes: bool = False
    """Whether the build is just as wrong for the module before the passes."""
    legalizer: str | None = None
    """It names the pass that makes an op wrong, if the importer's IR for the op is right."""
    remark: str | None = None
    """A sentence on what the search has shown, where the blame alone does not say it."""
    stopped_by: Failure | None = None
    """Why the search itself failed."""

    @property
    def full_name(self) -> str | None:
        return f"{self.name}, {self.converter}" if self.converter else self.name


@dataclass(frozen=True)
class Attachment:
    """The text of a file that goes with a failure, and where it has been saved."""

    text: str
    path: str | None = None
    why_unsaved: str | None = None
    longer_forms: tuple[str, ...] = ()
    """For a test: others that fail too, in case a mended TVM does not pass the shortest."""


@dataclass(frozen=True)
class Failure:
    kind: type[CheckError]
    stage: Stage
    step_name: str = ""
    target: Target | None = None
    sample: SampleId = FIRST
    cause: Raised | Death | BadKernel | str | None = None
    """A string is the message of one of the plugin's own errors."""
    mismatch: Mismatch | None = None
    finding: Finding | None = None
    """Why the interpreter gives the module no result."""
    is_interpreted: bool = False
    """Whether only the interpreter has seen it. `target` is then the first that was asked for."""
    culprit: Culprit | None = None
    repro: Attachment | None = None
    """A standalone script that fails in the same way."""
    function: str | None = None
    """Set if the failure is in another function than the one that the test's inputs are for."""
    output_name: str | None = None
    """Says which buffer the first wrong output is, or which call has given it."""
    reason: Reason | None = None
    """Set if this failure shows that the check cannot be judged, and not that TVM is wrong."""
    because: Failure | None = None
    """Another failure that explains this one."""
    advice: str | None = None
    caveat: str | None = None
    """Why the reference may be the one that is wrong."""
    missing_ops: tuple[str, ...] = ()
    """The ops that the importer has no converter for."""
    other_ops: tuple[Failure, ...] = ()
    """The failures of the model's other ops, each checked by itself."""
    right_on: tuple[Target, ...] = ()
    """The targets on which the same IR matched."""
    inputs: tuple[str, ...] = ()
    """Arguments of `check`, in Python, that give a generated sample again."""
    changed_code: tuple[str, ...] = ()
    """The edits of a patch that the failing case ran."""
    sweep_sample: str | None = None
    audited_call: str | None = None
    """Which of a test's calls an audit found it in."""

    @classmethod
    def at(cls, step: Step, kind: type[CheckError] | None = None, **fields: Any) -> Failure:
        kind = kind or _ERROR_OF_STAGE[step.stage]
        return cls(kind, step.stage, step.name, step.target, step.sample, **fields)

    @property
    def is_in_values(self) -> bool:
        return self.kind is NumericsError and bool(self.mismatch and self.mismatch.is_in_values)

    @property
    def is_from_probe(self) -> bool:
        return self.sample.origin is Origin.PROBE

    @property
    def is_a_timeout(self) -> bool:
        return isinstance(self.cause, Death) and self.cause.exit_code is None

    def is_blamed_on(self, blame: Blame) -> bool:
        return self.culprit is not None and self.culprit.blame is blame

    def culprit_name(self, *blames: Blame) -> str | None:
        if self.culprit is None or self.culprit.blame not in blames:
            return None
        return self.culprit.full_name


class Failed(Classified):
    """Carries a Failure up the stack, and out of a child process."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class CannotJudge(SourceError):
    """Ends a check as inconclusive. A test sees it as a plain SourceError."""

    def __init__(
        self,
        reason: Reason,
        text: str | None = None,
        advice: str | None = None,
        because: Failure | None = None,
    ) -> None:
        super().__init__(reason, text, advice, because)
        self.reason = reason
        self.failure = Failure(
            SourceError,
            Stage.SOURCE,
            cause=text or reason.value,
            reason=reason,
            because=because,
            advice=advice,
        )

    def __str__(self) -> str:
        return str(self.failure.cause)


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Failed | CannotJudge):
        return error.failure
    kind = type(error) if isinstance(error, CheckError) else SourceError
    stage = Stage.SOURCE if issubclass(kind, SourceError) else Stage.IMPORT
    return Failure(kind, stage, cause=str(error))


def symptom(failure: Failure) -> str:
    """Describe a failure with no value, path, line, signal or target, so that machines agree."""
    words = [failure.kind.__name__]
    if failure.missing_ops:
        words.append(f"for lack of a converter for {', '.join(failure.missing_ops)}")
    elif failure.mismatch:
        words.append(f"in {' and '.join(_aspects(failure.mismatch)) or 'the number of outputs'}")
    elif isinstance(failure.cause, BadKernel):
        words.append(f"from a kernel's {failure.cause.kind}")
    elif isinstance(failure.cause, Raised):
        origin = failure.cause.origin
        words.append(f"from {failure.cause.name}" + (f" in {origin}" if origin else ""))
    else:
        words.append(f"in the {failure.stage.name.lower()} stage")
    if failure.function:
        words.append(f"of {failure.function}")
    return " ".join(words)


def _aspects(mismatch: Mismatch) -> Iterator[str]:
    for aspect in Aspect:
        outputs = sorted({output for output, how in mismatch.wrong if how is aspect})
        if len(outputs) == 1:
            yield f"the {aspect.value} of output {outputs[0]}"
        elif outputs:
            yield f"the {aspect.value.removesuffix('s')}s of outputs {', '.join(map(str, outputs))}"
