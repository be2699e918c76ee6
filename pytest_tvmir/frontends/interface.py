"""What a frontend provides. docs/frontends.md shows how to write one."""

from __future__ import annotations

import difflib
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import NumericsError, Unavailable, UsageError
from pytest_tvmir.core.failure import Failure, Reason
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.signatures import Parameter, candidate_samples

if TYPE_CHECKING:
    from pytest_tvmir.frontends.script_start import ScriptStart
    from pytest_tvmir.ir.programs.base import Program

# `Frontend.constants` reads tensors of up to this many elements. Those are likely to be bounds or
# thresholds, and larger ones to be weights.
TINY_TENSOR = 4


class Frontend(ABC):
    """One way from a model to TVM's IR. An instance serves one check."""

    name: ClassVar[str]
    """What `frontend=` calls it."""
    importer: ClassVar[str | None] = None
    """The dotted name of the importer: `--tvm-audit` watches it, and `options=` must fit it."""
    model_parameters: ClassVar[int] = 1
    """How many of the importer's first parameters describe the model, and are not options."""
    takes_dynamic_shapes: ClassVar[bool] = False
    shares_storage: ClassVar[bool] = False
    """Whether the importer makes constants from `weights` without copying them."""
    parameters_follow_options: ClassVar[bool] = False
    """Whether `parameters` allows for options that set shapes, so the audit can go by it."""
    has_effects: ClassVar[bool] = False
    """Whether what `run` writes to its inputs is part of the model's result."""
    has_open_results: ClassVar[bool] = False
    """Whether it has `run_with_choice`."""
    runs_the_reference: ClassVar[bool] = False
    """Whether `run` calls what the test gave as `reference=`."""
    forks_to_run: ClassVar[bool] = False
    """Whether `run` starts a child process, unless it `is_isolated`."""
    may_crash: ClassVar[bool] = False
    """Whether `run` can end the process, so that it needs one of its own."""
    writes_scripts: ClassVar[bool] = False
    """Whether it has `script_start`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.model = case.model
        self.options = case.options
        self.samples = [Sample(args, case.kwargs) for args in (case.inputs, *case.more_inputs)]
        self.program: Program | None = None
        """The IR, once it is there."""
        self.is_isolated = False
        """Whether this is the copy in a child process that is free to crash."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        """Say whether this is the frontend for a model, where the test names none."""
        return False

    @classmethod
    def for_calls(cls) -> type[Frontend]:
        """Give the frontend for a check with `calls=`."""
        raise UsageError(
            f"calls= takes an nn module, and does not apply to the {cls.name} frontend"
        )

    @abstractmethod
    def convert(self) -> Any:
        """Call the importer, and return an IRModule or any other IR that `tvmir.check` takes."""

    @abstractmethod
    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Return the model's outputs in its own framework. The inputs are copies."""

    # The rest has defaults.

    @property
    def framework(self) -> str:
        """Name the reference for messages."""
        return "the source framework"

    @property
    def caveat(self) -> str | None:
        """Say why `run` may be the one that is wrong."""
        return None

    @property
    def checks_its_inputs(self) -> bool:
        """Say whether `run` rejects bad indices and divisors. `run_with_choice` does the rest."""
        return False

    @property
    def defines_nonfinite(self) -> bool:
        """Say whether the references define what becomes of NaN and infinity."""
        return True

    def caveat_on(self, failure: Failure) -> str | None:
        """Say why TVM may not be the cause of a failure."""
        is_against_run = failure.kind is NumericsError and self.case.reference is None
        return self.caveat if is_against_run else None

    @property
    def framework_version(self) -> str | None:
        """Return the version for the snapshot's format line, if the IR depends on it."""
        return None

    def capture(self) -> None:  # noqa: B027
        """Load or trace the model. An error here is the test's, and not TVM's."""

    def weights(self) -> Mapping[str, Array]:
        """Return the model's own arrays by name. A constant that equals one prints as its name.

        This is called after `convert`. A name must stand for the same values whatever the
        importer has done, or the snapshot would hide what it did.
        """
        return {}

    def parameters(self) -> list[Parameter] | None:
        """Describe the model's inputs, or return None while they are not known."""
        return self.program.parameters() if self.program else None

    def arguments(self, sample: Sample) -> list[Any]:
        """Return the inputs in the order and form that the converted function takes."""
        from pytest_tvmir.frontends import values

        return values.bind(self.parameters() or [], sample)

    def results(self, outputs: list[Any]) -> list[Any]:
        """Put the flat outputs of `run` or of `reference=` into the form that TVM returns."""
        return outputs

    def slack(self, sample: Sample, outputs: Sequence[Any]) -> Mapping[int, float | Array]:
        """Say how far each output may be off beyond the tolerance, by its position.

        That is a number, or one for each element. Where it is infinite, nothing is judged.
        """
        return {}

    def made_inputs(self) -> list[Sample] | None:
        """Make inputs for a test that gives none, the best first. Return None to wait for IR."""
        from pytest_tvmir.printer import normal_form

        if self.program is None:
            return None
        parameters = self.program.parameters()
        # A callable gets no output buffers. The module before does, to show what is not written.
        if self.case.reference is not None and not all(p.is_optional for p in parameters):
            while parameters[-1].is_optional:
                parameters.pop()
        ops = normal_form(self.program.module).ops
        return candidate_samples(parameters, ops, self.program.size_bounds())

    def run_in_float64(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Do as `run` does, with the model widened as the inputs are. It may raise."""
        return self.run(*inputs, **keywords)

    @property
    def other_framework(self) -> str | None:
        """Name a second implementation, which is asked after a mismatch, for messages."""
        return None

    def run_in_other_framework(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Do as `run` does, on `other_framework`. It may raise."""
        raise NotImplementedError

    def run_with_choice(self, choice: int, sample: Sample) -> Any:
        """Do as `run` does, and settle what the format leaves open in a way that `choice` picks.

        It gives None if the model has no such op, and it may raise.
        """
        return None

    def run_twice(self, sample: Sample) -> tuple[Any, list[str]] | None:
        """Give the outputs of a second call, and name the model's tensors that the calls changed.

        It gives None if a model of this kind has no state.
        """
        return None

    def unrounded(self, sample: Sample) -> Sequence[Array] | None:
        """Give the outputs of a quantized model as they would be if no op rounded its result."""
        return None

    def why_unspecified(self) -> Reason | None:
        """Say, before `capture`, whether the result is random or uninitialised memory."""
        return None

    def missing_ops(self, error: Exception) -> Iterable[str]:
        """Name the ops that have no converter, if that is why `convert` raised."""
        return ()

    def constants(self) -> Iterable[float]:
        """Give the model's numbers for further inputs to lie near, and NaN if it tests for that."""
        return ()

    def was_captured_for(self, sample: Sample, expected: Sequence[Any]) -> bool:
        """Say whether what TVM was given still stands for the model on these inputs."""
        return True

    def script_start(self, sample: Sample, expected: Sequence[Any]) -> ScriptStart:
        """Start a repro of the whole model. This may raise if that cannot be written down."""
        raise NotImplementedError

    def warm_up(self) -> None:  # noqa: B027
        """Do the framework's share of `convert` that is done once, before a child repeats it."""


def check_options(options: Iterable[str], importer: Callable[..., Any], skipped: int = 1) -> None:
    """Reject an option that the importer lacks, as the test's mistake and no ConversionError."""
    parameters = list(inspect.signature(importer).parameters.values())[skipped:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    known = [parameter.name for parameter in parameters]
    for name in options:
        if name not in known:
            raise UsageError(
                f"unknown option {name!r} for this TVM's {importer.__name__}; "
                + nearest(str(name), known)
            )


def nearest(name: str, known: Collection[str]) -> str:
    """Write the end of a message on an unknown name: the closest known name, and then all."""
    listed = ", ".join(known)
    if closest := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {closest[0]!r}? There are: {listed}"
    return f"there are: {listed}"


def without_repeated_keywords(samples: Iterable[Sample], count: int) -> list[Sample]:
    """Drop the inputs by name from each sample that has all `count` inputs by position."""
    return [Sample(sample.args) if len(sample.args) == count else sample for sample in samples]


def require_relay(frontend: str) -> Any:
    try:
        return importlib.import_module("tvm.relay")
    except ModuleNotFoundError:
        raise Unavailable(
            f"the {frontend} frontend needs Relay, which this TVM lacks (it left in 0.20)"
        ) from None
