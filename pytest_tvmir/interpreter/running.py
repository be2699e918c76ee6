"""Run a function of a module on several sets of inputs, and say for each what comes of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Finding, Kind
from pytest_tvmir.interpreter.buffers import Tensor, from_host
from pytest_tvmir.interpreter.errors import (
    TOO_MANY_ITERATIONS,
    CannotInterpret,
    InputsDiverge,
    TooLarge,
    Undefined,
)
from pytest_tvmir.interpreter.intrinsics import INTRINSICS
from pytest_tvmir.interpreter.lanes import JUNK_CHOICES, Code, Lanes, Run
from pytest_tvmir.interpreter.memory import Memory
from pytest_tvmir.interpreter.reading import Tir
from pytest_tvmir.interpreter.relax import call_function
from pytest_tvmir.ir.releases import kind_of
from pytest_tvmir.tensors.comparison import Shape
from pytest_tvmir.tensors.effects import has_the_same_bits, tensors_in

# This limits `_fault_at_the_ends`. More iterations reach more kernels, and take longer.
_BUDGET_FOR_THE_ENDS = 2**22


@dataclass(frozen=True)
class Result:
    returned: Any
    arguments: Sequence[Any]
    """The arguments are as the call has left them."""


Answer = Result | Finding | CannotInterpret


class Interpreter:
    def __init__(
        self, functions: Mapping[str, Any], budget: int, checks_hints: bool = False
    ) -> None:
        """Take a module's functions. `budget` limits the iterations of all calls together."""
        self._code = Code(dict(functions), INTRINSICS)
        self._checks_hints = checks_hints
        self._budget = budget
        self._budget_for_the_ends = _BUDGET_FOR_THE_ENDS
        self._overhead = 0

    def run(self, name: str, samples: Sequence[Sequence[Any]]) -> list[Answer]:
        """Call a function on each set of inputs, and return what comes of each."""
        # Sets of inputs go side by side if they differ only in the values of their tensors.
        groups = defaultdict(list)
        for number, arguments in enumerate(samples):
            groups[repr(_form(arguments))].append(number)
        answers: dict[int, Answer] = {}
        for numbers in groups.values():
            found = self._run_group(name, [samples[number] for number in numbers])
            answers |= zip(numbers, found, strict=True)
        return [answers[number] for number in range(len(samples))]

    def open_result(
        self, name: str, arguments: Sequence[Any]
    ) -> tuple[Finding, list[Result]] | None:
        """Find an operation, such as an overflow, whose open result reaches an output.

        It comes with other results that the program may rightly give.
        """
        with suppress(CannotInterpret, Undefined):
            run, results = self._call(name, [arguments])
            if found := self._reaching_an_output(Kind.OPEN, name, [arguments], run, results):
                choices = (_junk_at(run.open_results, choice) for choice in JUNK_CHOICES)
                return found[0], [self._call(name, [arguments], junk)[1][0] for junk in choices]
        return None

    def _run_group(self, name: str, samples: Sequence[Sequence[Any]]) -> list[Answer]:
        """Run one set of inputs alone, and then as many of the others as the budget allows."""
        # The first shows which loops need their order, and what each of the others will cost.
        first, *others = samples
        earlier_budget, earlier_overhead = self._budget, self._overhead
        (answer,) = self._answers(name, [first])
        if isinstance(answer, TooLarge):
            return [self._fault_at_the_ends(name, first) or answer, *[answer] * len(others)]
        if isinstance(answer, CannotInterpret):
            return [answer] * len(samples)
        overhead = self._overhead - earlier_overhead
        cost_of_each = max(earlier_budget - self._budget - overhead, 1)
        count = max((self._budget - overhead) // cost_of_each, 0)
        answers: list[Answer] = [answer]
        if batch := others[:count]:
            answers += self._answers(name, batch)
        return answers + [TooLarge(TOO_MANY_ITERATIONS)] * len(others[count:])

    def _fault_at_the_ends(self, name: str, arguments: Sequence[Any]) -> Finding | None:
        """In a program that is too large to run, try the first and last iterations of each loop.

        Its values are then wrong, so this is only for programs whose accesses ignore them.
        """
        code = Code(self._code.functions, INTRINSICS)
        run = Run(code, 1, self._budget_for_the_ends, ends_only=True)
        with suppress(CannotInterpret, Undefined, RecursionError), np.errstate(all="ignore"):
            kernels = (f for f in run.code.functions.values() if kind_of(f) == "PrimFunc")
            if not any(_is_steered_by_data(run.code.reader.read(kernel)) for kernel in kernels):
                call_function(run, name, *from_host(Lanes(run), [tuple(arguments)]))
        self._budget_for_the_ends = run.budget
        found = run.faults.get(0)
        return found if found and found.kind in (Kind.OUT_OF_BOUNDS, Kind.RACE) else None

    def _answers(self, name: str, samples: Sequence[Sequence[Any]]) -> list[Answer]:
        """Run some sets of inputs side by side, or one by one if they take different paths."""
        try:
            run, results = self._call(name, samples)
            found = self._reaching_an_output(Kind.UNWRITTEN, name, samples, run, results)
        except InputsDiverge:
            return [self._answers(name, [arguments])[0] for arguments in samples]
        except Undefined as undefined:
            if len(samples) > 1:  # Only some of them may have come to that statement.
                return [self._answers(name, [arguments])[0] for arguments in samples]
            return [undefined.finding]
        except CannotInterpret as obstacle:
            return [obstacle] * len(samples)
        return [run.faults.get(n) or found.get(n) or result for n, result in enumerate(results)]

    def _call(
        self,
        name: str,
        samples: Sequence[Sequence[Any]],
        junk: Callable[[Any], int] = lambda site: 0,
    ) -> tuple[Run, list[Result]]:
        run = Run(self._code, len(samples), self._budget, junk, checks_hints=self._checks_hints)
        lanes = Lanes(run)
        try:
            with np.errstate(all="ignore"):
                arguments = from_host(lanes, [tuple(sample) for sample in samples])
                returned = call_function(run, name, *arguments)
                columns = _to_host(lanes, (returned, arguments))
        except RecursionError:
            raise TooLarge("it is nested too deeply to be interpreted") from None
        finally:
            self._budget = run.budget
            self._overhead += run.overhead
        return run, [Result(*column) for column in columns]

    def _reaching_an_output(
        self,
        kind: Kind,
        name: str,
        samples: Sequence[Sequence[Any]],
        run: Run,
        results: Sequence[Result],
    ) -> dict[int, Finding]:
        """Return, by set of inputs, an open result of some kind that changes the outputs.

        It does if they change when junk takes its place. Others are no fault: right schedules read
        unwritten memory, as when they pad a tile and drop the excess.
        """
        sites = {}
        for site, found in run.open_results.items():
            if any(each.kind is kind and n not in run.faults for n, each in found.items()):
                sites[site] = found
        if not sites:
            return {}

        def changed_by(chosen: Any) -> set[int]:
            changed = set()
            for choice in JUNK_CHOICES:
                other, outcomes = self._call(name, samples, _junk_at(chosen, choice))
                for number, (result, outcome) in enumerate(zip(results, outcomes, strict=True)):
                    if number in other.faults or not _are_alike(result, outcome):
                        changed.add(number)
                if kind is Kind.UNWRITTEN:
                    changed.update(np.flatnonzero(other.branches_taken != run.branches_taken))
            return changed

        findings: dict[int, Finding] = {}
        changed = changed_by(sites) - run.faults.keys()
        for site, found in sites.items():
            suspects = (changed & found.keys()) - findings.keys()
            if suspects and len(sites) > 1:
                suspects &= changed_by([site])
            findings |= {number: found[number] for number in suspects}
        for found in sites.values():  # It may take several sites together.
            findings |= {n: found[n] for n in (changed & found.keys()) - findings.keys()}
        return findings


def _junk_at(sites: Any, choice: int) -> Callable[[Any], int]:
    return lambda site: choice if site in sites else 0


def _form(value: Any) -> Any:
    """Replace each tensor in a value by its shape and dtype."""
    if isinstance(value, list | tuple) and not isinstance(value, Shape):
        return list(map(_form, value))
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return tuple(value.shape), str(value.dtype)
    return value


def _to_host(lanes: Lanes, value: Any) -> list[Any]:
    """Return a value as each set of inputs has it."""
    if isinstance(value, Tensor):
        return [np.asarray(array) for array in value.values(lanes, "result", "returns a tensor")]
    if isinstance(value, tuple) and value and not isinstance(value, Shape):
        return list(zip(*(_to_host(lanes, item) for item in value), strict=True))
    if callable(value) or isinstance(value, Memory):
        raise CannotInterpret("it returns a function or a storage, which cannot be compared")
    return [value] * lanes.run.count


def _are_alike(first: Result, second: Result) -> bool:
    ours, theirs = (tensors_in([result.returned, *result.arguments]) for result in (first, second))
    return all(
        has_the_same_bits(a, b) or (a.shape == b.shape and np.all((a == b) | ((a != a) & (b != b))))
        for a, b in zip(ours, theirs, strict=True)
    )


def _is_steered_by_data(function: Tir) -> bool:
    """Say whether a loaded value may decide an index, a bound or a branch."""
    for node in function.walk():
        if node.kind in ("BufferLoad", "BufferStore"):
            steering = node.indices
        elif node.kind == "SBlockRealize":
            steering = [*node.iter_values, node.predicate]
        elif node.kind == "For":
            steering = [node.min, node.extent]
        elif node.kind in ("IfThenElse", "While"):
            steering = [node.condition]
        elif node.kind in ("Bind", "Let"):
            steering = [node.value]
        else:
            continue
        if any(part.kind == "BufferLoad" for each in steering for part in each.walk()):
            return True
    return False
