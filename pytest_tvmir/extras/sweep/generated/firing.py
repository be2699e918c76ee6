"""Find TVM's passes, and the programs on which a pass *fires*: those that it changes."""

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

_FIRED = "fired"
_IDLE = "idle"
_BATCHES = (32, 128, 512)  # Most passes fire at once, and the rest need every program.
_SECONDS = 10.0  # The programs are tiny, so a pass that takes longer on one is taken to hang.
_MOST_ERRORS = 4  # So many failing programs are kept, each with an error from another place.
_HOPELESS = 0.9  # A pass that fails on more of the first batch needs what the programs lack.


class ProgramGenerator(NamedTuple):
    """The programs of one test in a generated sweep."""

    labels: Callable[[int], Sequence[str]]
    """It chooses the programs, given the value of --tvm-sweep-samples."""
    case: Callable[[str], Case | None]
    """It returns None for a label that names no valid program."""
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
    """Return the source of each public pass that needs no arguments but these, by its name."""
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
            return _FIRED if fires(program) else _IDLE
        assert attempt.error is not None
        return str(Raised.of(attempt.error).site)

    fired: list[str] = []
    errors: dict[str | None, str] = {}  # The key is None for a crash.
    remaining = iter(labels)
    for size in itertools.chain(_BATCHES, itertools.repeat(_BATCHES[-1])):
        batch = list(itertools.islice(remaining, size))
        if len(fired) >= count or not batch:
            break
        made = {label: make(label) for label in batch}
        programs = {label: program for label, program in made.items() if program is not None}
        effects = guarded_map(effect, list(programs.values()), _SECONDS)
        failures = sum(each not in (_FIRED, _IDLE) for each in effects)
        if size == _BATCHES[0] == len(batch) and failures > _HOPELESS * len(effects):
            return []
        for label, found in zip(programs, effects, strict=True):
            if found == _FIRED:
                fired.append(label)
            elif found != _IDLE:
                errors.setdefault(found, label)
    return [*fired[:count], *list(errors.values())[:_MOST_ERRORS]]
