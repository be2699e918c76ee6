"""A bug that a test says TVM has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_tvmir.core.entries import one_line
from pytest_tvmir.core.errors import (
    CheckError,
    CrashError,
    ExecutionError,
    NumericsError,
    SourceError,
)
from pytest_tvmir.core.failure import Aspect, BadKernel, Failure, Mismatch
from pytest_tvmir.core.foreign_errors import Raised
from pytest_tvmir.core.targets import EMULATED_CUDA, Target

# A read outside a buffer gives any of these, and another the next time.
AT_RUN_TIME = {kind.__name__: kind for kind in (NumericsError, CrashError, ExecutionError)}
_ON_FURTHER_INPUTS = ", only for generated inputs"


@dataclass(frozen=True)
class KnownBug:
    reason: str
    kinds: tuple[type[CheckError], ...] = (NumericsError,)
    target: str | None = None
    is_of_some_releases: bool = False

    @property
    def description(self) -> str:
        return self.reason if self.target is None else f"{self.reason} (on {self.target})"

    def is_on(self, target: Target | None) -> bool:
        if self.target is None or target is None:
            return self.target is None
        is_emulator = self.target == EMULATED_CUDA and target.is_emulated
        return is_emulator or self.target in (target.name, target.kind)

    def explains(self, failure: Failure) -> bool:
        return (
            issubclass(failure.kind, self.kinds)
            and failure.kind is not SourceError
            # Otherwise the snapshot's header would depend on --tvm-probe.
            and not failure.is_from_probe
            and self.is_on(failure.target)
        )

    def shows_as(self, failures: Iterable[Failure]) -> str | None:
        """Describe a failure with no value, path, line, signal or target, so machines agree."""
        own = [failure for failure in failures if self.explains(failure)]
        own = [failure for failure in own if failure.target == own[0].target]
        words = one_line("; ".join(map(symptom, own)))
        if own and all(failure.sample.is_further for failure in own):
            return words + _ON_FURTHER_INPUTS
        return words or None

    def shows_alike(self, then: str, now: str) -> bool:
        # A bug that shows only on further inputs is no excuse for one on the test's own.
        if then.endswith(_ON_FURTHER_INPUTS) and not now.endswith(_ON_FURTHER_INPUTS):
            return False
        then, now = (words.removesuffix(_ON_FURTHER_INPUTS) for words in (then, now))
        kinds = {AT_RUN_TIME.get(words.partition(" ")[0]) for words in (then, now)}
        may_alternate = all(kind and issubclass(kind, self.kinds) for kind in kinds)
        return then == now or (len(kinds) == 2 and may_alternate)


def symptom(failure: Failure) -> str:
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
        if outputs := sorted({output for output, how in mismatch.wrong if how is aspect}):
            s = "s" if outputs[1:] else ""
            noun = aspect.value if aspect is Aspect.VALUES else aspect.value + s
            yield f"the {noun} of output{s} {', '.join(map(str, outputs))}"
