"""The rule for blame: name a step only if the state before it is right and the next is wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judging.counterexample import Counterexample
from pytest_tvmir.check.running.interpretation import THOROUGH, Answer, Interpretation
from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.findings import Finding
from pytest_tvmir.core.foreign_errors import Raised
from pytest_tvmir.core.samples import AGAIN
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.interpreter import CannotInterpret, TooLarge
from pytest_tvmir.ir.programs.base import Program

State = TypeVar("State")


def first_wrong(states: Sequence[State], is_right: Callable[[State], bool | None]) -> range:
    """Bisect some states, of which the first is right and the last is wrong.

    Give the places after a right state, up to the next wrong one. There are several if `is_right`
    could not tell for those between, which it says with None.
    """
    right, wrong = 0, len(states) - 1
    untried = set(range(1, wrong))
    while between := sorted(place for place in untried if right < place < wrong):
        middle = between[len(between) // 2]
        untried.remove(middle)
        verdict = is_right(states[middle])
        if verdict is True:
            right = middle
        elif verdict is False:
            wrong = middle
    return range(right + 1, wrong + 1)


class Referee:
    """Says whether a version of the subject is right on the inputs of one failure."""

    def __init__(self, harness: Harness, found: Counterexample) -> None:
        self._harness, self._found = harness, found
        self.arguments = harness.subject.frontend.arguments(found.sample)
        self.is_too_large = False
        """Once one version is, the others are not tried: each would use up the whole budget."""
        self.latest: Answer | None = None

    def interpretation(self, program: Program, **how: Any) -> Interpretation:
        harness = self._harness
        return Interpretation(harness.oracle.observed(program), harness.supervisor, THOROUGH, **how)

    def interpreted(self, program: Program, **how: Any) -> bool | None:
        """`how` has further fields of the Interpretation."""
        found, key = self._found, self._found.failure.sample
        # Only built code keeps anything from one call to the next.
        if self.is_too_large or key == AGAIN or self._harness.supervisor.is_overdue:
            return None
        self.latest = self.interpretation(program, **how).answers({key: self.arguments})[key]
        if isinstance(self.latest, CannotInterpret):
            self.is_too_large = isinstance(self.latest, TooLarge)
            return None
        if isinstance(self.latest, Finding):
            return False
        if found.failure.finding:  # A step before it may be meant to change the values.
            return True
        expected = self._harness.inputs.expected.get(key, found.expected)
        return not self._harness.judge.counterexample(
            LLVM, key, found.sample, self.latest, expected
        )

    def keeps_to_its_hints(self, program: Program, functions: Mapping[str, Any] | None) -> bool:
        verdict = self.interpreted(program, functions=functions, checks_hints=True)
        return verdict is not False or not isinstance(self.latest, Finding)

    def built(self, program: Program) -> bool | None:
        """Give None if it fails in another way. A schedule that is half done need not build."""
        harness, failure = self._harness, self._found.failure
        execution = harness.execute(program, harness.target_like(failure, program))
        if execution.not_run or harness.supervisor.is_overdue:
            return None
        error = execution.failure
        if error is None:
            return failure.stage is Stage.BUILD or not any(harness.counterexamples(execution))
        if error.reason:
            return None
        if Stage.BUILD not in (error.stage, failure.stage):
            return False
        return False if _site(error) == _site(failure) else None


def _site(failure: Failure) -> tuple[Stage, Any]:
    return failure.stage, failure.cause.site if isinstance(failure.cause, Raised) else None
