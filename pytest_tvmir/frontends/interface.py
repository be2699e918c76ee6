"""What every frontend provides."""

from __future__ import annotations

import difflib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import SourceGraph
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm, normal_form
from pytest_tvmir.tensors.comparison import Array


@dataclass(frozen=True)
class Sample:
    """One set of inputs, as the user gave it."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Converted:
    program: Program
    weights: Mapping[str, Array] = field(default_factory=dict)
    shares_storage: bool = False
    """Whether the importer makes constants from weights without copying them."""
    preamble: str = ""
    """What the snapshot shows above the IR."""

    def print(self) -> NormalForm:
        return normal_form(self.program.module, self.weights, self.shares_storage)


class Source(ABC):
    """A model on its way into TVM. The constructor captures it, and raises SourceError."""

    frontend: str
    framework: str
    is_referenced_by_tvm = False
    """Whether the reference is another module's run, and so has to wait for `convert`."""
    has_made_inputs = False
    has_graph = False
    """Whether `graph` is implemented."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.samples = [Sample(args, case.kwargs) for args in (case.inputs, *case.more_inputs)]
        self.spare_samples: list[Sample] = []
        """Other made inputs, to stand in for the first sample if the reference rejects it."""

    @abstractmethod
    def convert(self) -> Converted:
        """Call TVM's importer."""

    @abstractmethod
    def arguments(self, sample: Sample) -> list[Any]:
        """The inputs in the order and form that the converted function takes."""

    @abstractmethod
    def run_framework(self, sample: Sample) -> Any:
        """The model's outputs. Leaves the model and the sample unchanged."""

    def warm_up(self) -> None:  # noqa: B027
        """Do the framework's share of `convert` that is done once, before a child repeats it."""

    def graph(self, sample: Sample) -> SourceGraph:
        """The model's ops, for finding a wrong one."""
        raise NotImplementedError

    def captured_graph(self, sample: Sample) -> SourceGraph | None:
        """The ops before the importer rewrites them, if it does: the last resort for a repro."""
        return None

    def constants(self) -> Iterable[float]:
        """The numbers that stand in the model, near which probes look."""
        return ()

    def was_captured_for(self, sample: Sample, expected: Sequence[Any]) -> bool:
        """Whether what TVM was given still stands for the model on these inputs."""
        return True

    @property
    def converting(self) -> str:
        return f"importing through the {self.frontend} frontend"

    @property
    def reference_name(self) -> str:
        name = self.framework if self.case.reference is None else "the reference"
        return f"{name} ({self.frontend} frontend)"

    def use_made_inputs(self, candidates: Sequence[Sample]) -> None:
        self.samples[0], *self.spare_samples = candidates
        self.has_made_inputs = True

    def expected(self, samples: Sequence[Sample]) -> list[list[Any]]:
        """The reference outputs for each sample, flat."""
        return [self._expected(sample) for sample in samples]

    def _expected(self, sample: Sample) -> list[Any]:
        reference = self.case.reference
        if reference is None:
            with failing_as(SourceError, f"{self.framework} cannot run the model"):
                return values.flat_outputs(self.run_framework(sample))
        with failing_as(SourceError, "the reference raised"):
            if callable(reference):
                args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
                reference = reference(*args, **kwargs)
            return values.flat_outputs(reference)

    def refuse(self, *arguments: str) -> None:
        """Raise if the test passed one of these, which would be ignored."""
        for name in arguments:
            if getattr(self.case, name):
                raise UsageError(f"{name}= does not apply to the {self.frontend} frontend")

    def check_options(self, importer: Callable[..., Any], positional: int) -> None:
        """An option that the importer lacks is the test's mistake, not a ConversionError."""
        parameters = list(inspect.signature(importer).parameters.values())[positional:]
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return
        known = [parameter.name for parameter in parameters]
        for name in self.case.options:
            if name not in known:
                raise UsageError(
                    f"unknown option {name!r} for this TVM's {importer.__name__}; "
                    + nearest(str(name), known)
                )


def nearest(name: str, known: Collection[str]) -> str:
    guess = "".join(f"did you mean {n!r}? " for n in difflib.get_close_matches(name, known, n=1))
    return f"{guess}{'There' if guess else 'there'} are: {', '.join(known)}"
