"""Find TVM's passes, and the programs on which one of them does something."""

from __future__ import annotations

import hashlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import tvm

from pytest_tvmir.check.running.supervisor import guarded_map
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.extras.sweep.items import SuiteSample
from pytest_tvmir.ir import scripts

T = TypeVar("T")

FIRED, IDLE = "fired", "idle"
_BATCHES = (32, 128, 512)  # Most passes fire at once, and the rest need every program.
_SECONDS = 10.0
_MOST_ERRORS = 4  # Each is raised at another place.


class Generator(NamedTuple):
    """It stands for one test of a generated sweep."""

    labels: Callable[[int], Sequence[str]]
    """Chooses the programs, given the value of --tvm-sweep-samples."""
    case: Callable[[str], Case | None]
    """Gives None for a label that names no valid program."""
    typical: Sequence[str] = ()
    """These stand in for the chosen ones where it would take too long to choose."""

    def few(self, samples: int) -> Sequence[str]:
        return self.typical or self.labels(samples)

    def samples(self, labels: Iterable[str]) -> Iterator[SuiteSample]:
        for label in labels:
            with Attempt() as attempt:
                case = self.case(label)
            if not attempt.error and case:
                yield SuiteSample(label, case)


def passes_in(module: ModuleType, arguments: Mapping[str, str]) -> dict[str, str]:
    """Give the source of each public pass that needs no arguments but these, by its name."""
    found = {}
    for name, member in sorted(vars(module).items()):
        if name[0].isupper() and (inspect.isclass(member) or inspect.isfunction(member)):
            source = f"{module.__name__}.{name}({arguments.get(name, '')})"
            with Attempt():
                if isinstance(scripts.pass_from(source), tvm.transform.Pass):
                    found[name] = source
    return found


def shuffled(items: Iterable[T], seed: str) -> list[T]:
    """Sort by a digest, so that one more item does not reorder the others."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{seed} {item}".encode()).digest())


def where_it_fires(
    labels: Sequence[str],
    make: Callable[[str], Any],
    fires: Callable[[Any], bool],
    count: int,
) -> list[str]:
    """Choose programs on which a pass fires, and one for each way in which it fails.

    A pass that fails on most programs needs something that they lack, and gets none.
    """

    def effect(program: Any) -> str:
        with Attempt() as attempt:
            return FIRED if fires(program) else IDLE
        assert attempt.error is not None
        return str(Raised.of(attempt.error).site)

    fired, errors, remaining = list[str](), dict[str | None, str](), iter(labels)
    for size in itertools.chain(_BATCHES, itertools.repeat(_BATCHES[-1])):
        if len(fired) >= count or not (batch := list(itertools.islice(remaining, size))):
            break
        programs = {label: program for label in batch if (program := make(label)) is not None}
        effects = guarded_map(effect, list(programs.values()), _SECONDS)
        failures = sum(each not in (FIRED, IDLE) for each in effects)
        if size == _BATCHES[0] == len(batch) and failures > 0.9 * len(effects):
            return []
        for label, found in zip(programs, effects, strict=True):
            if found == FIRED:
                fired.append(label)
            elif found != IDLE:
                errors.setdefault(found, label)
    return [*fired[:count], *list(errors.values())[:_MOST_ERRORS]]
