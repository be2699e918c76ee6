"""The rule for blame: name a step only if the state before it is right and the next is wrong.

The steps of a build are found here, by interpreting the module after each of its passes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.judge.oracle import Counterexample
from pytest_tvmir.check.running.interpretation import THOROUGH, Answer, Interpretation
from pytest_tvmir.core.failure import BadKernel, Blame, Culprit, Failed, Failure, Finding, Stage
from pytest_tvmir.core.samples import AGAIN
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.interpreter import OPERATORS, CannotInterpret, TooLarge
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import compare

State = TypeVar("State")
_NO_PASS: str | None = None


def first_wrong(states: Sequence[State], is_right: Callable[[State], bool | None]) -> range:
    """Bisect some states, of which the first is right and the last is wrong.

    Give the places after a right state, up to the next wrong one. There are several if `is_right`
    could not tell for those between, which it says with None.
    """
    right, wrong = 0, len(states) - 1
    untried = set(range(1, wrong))
    while True:
        between = sorted(place for place in untried if right < place < wrong)
        if not between:
            return range(right + 1, wrong + 1)
        middle = between[len(between) // 2]
        untried.remove(middle)
        verdict = is_right(states[middle])
        if verdict is True:
            right = middle
        elif verdict is False:
            wrong = middle


class Referee:
    """The test of a bisection: is a version of the subject right on the inputs of a failure?

    Its methods return None where they cannot tell.
    """

    def __init__(self, harness: Harness, found: Counterexample) -> None:
        self._harness = harness
        self._found = found
        self.arguments = harness.subject.frontend.arguments(found.sample)
        self.is_too_large = False
        """Once one version is, the others are not tried: each would use up the whole budget."""
        self.latest: Answer | None = None

    def interpretation(self, program: Program, **how: Any) -> Interpretation:
        harness = self._harness
        return Interpretation(harness.oracle.observed(program), harness.supervisor, THOROUGH, **how)

    def interpreted(self, program: Program, **how: Any) -> bool | None:
        """Judge a program by interpreting it. `how` has further fields of the Interpretation."""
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
        """Say whether the blocks access only what their `T.reads` and `T.writes` declare."""
        verdict = self.interpreted(program, functions=functions, checks_hints=True)
        return verdict is not False or not isinstance(self.latest, Finding)

    def built(self, program: Program) -> bool | None:
        """Judge a program by building and running it. A failure of another kind tells nothing."""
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
        # A schedule that is half done need not build, so only the same error counts.
        return False if _site(error) == _site(failure) else None


def _site(failure: Failure) -> tuple[Stage, Any]:
    return failure.stage, failure.cause.site if isinstance(failure.cause, Raised) else None


class _BuildState(NamedTuple):
    """All functions of the module, as one pass of the build has left them."""

    made_by: str
    functions: dict[str, Any]


class BuildSearch:
    """The search for the pass of the build that makes a right module wrong, or fails on it."""

    def __init__(self, harness: Harness, found: Counterexample, referee: Referee) -> None:
        self._harness = harness
        self._supervisor = harness.supervisor
        self._found = found
        self._failure = found.failure
        self._referee = referee

    def culprit(self, program: Program, is_right: bool | None) -> Culprit | None:
        """Find the pass. `is_right` is the interpreter's verdict on the program before a build."""
        if is_right is False or not (is_right or self._failure.stage is Stage.BUILD):
            return None
        # A pass may treat an overflow as it likes.
        if is_right and self._failure.stage is Stage.COMPARE and self._is_open(program):
            return None
        under_way = self._supervisor.checkpoint(_NO_PASS)

        def search() -> Culprit | None:
            states, failing = self._states(program, under_way.set)
            under_way.set(None)
            stepped = self._step_through(program, states) if is_right else None
            return stepped or self._as_failing(failing)

        with suppress(Failed):
            return self._supervisor.run_search(search)
        return self._as_failing(under_way.value)

    def is_right_before_it(self, program: Program) -> bool | None:
        """Interpret a program with as little help from the legalizers as can be."""
        verdict = self._referee.interpreted(program, unlegalized=OPERATORS)
        if verdict is None and program.function_kind == "Function":
            return self._referee.interpreted(program)
        return verdict

    def _is_open(self, program: Program) -> bool:
        arguments = self._referee.arguments
        return self._referee.interpretation(program).open_result(arguments) is not None

    def _states(
        self, program: Program, on_move: Callable[[str | None], None]
    ) -> tuple[list[_BuildState], str | None]:
        """Return the states of a build, and the pass that has raised."""
        target = self._harness.target_like(self._failure, program)
        built = program.for_inputs([self._referee.arguments]).in_mode(target.exec_mode)
        with (
            Attempt(),
            passes.watching_a_build(each_pass=True, on_move=on_move) as log,
            releases.make_target(target.spec) as tvm_target,
        ):
            built.build(tvm_target)
        states = [_BuildState("", {})]
        for name, module in log.changes:
            # The passes of TIR get only the kernels, and later only those of one device.
            functions = states[-1].functions | releases.functions_of(module)
            if _identities(functions) != _identities(states[-1].functions):
                states.append(_BuildState(name, functions))
        return states, log.under_way

    def _step_through(self, program: Program, states: list[_BuildState]) -> Culprit | None:
        referee = self._referee
        outputs = referee.latest

        def is_right(state: _BuildState) -> bool | None:
            return referee.interpreted(program, functions=state.functions)

        # The last state stands for the generated code.
        suspects = first_wrong([*states, _BuildState("", {})], is_right)
        suspected = states[suspects.start : suspects.stop]
        names = tuple(dict.fromkeys(state.made_by for state in suspected))
        if suspects.stop > len(states):
            return self._in_the_code_generator(names, outputs)
        if culprit := self._by_a_false_hint(program, states[: suspects.start]):
            return culprit
        return Culprit(Blame.BUILD, names[-1], or_one_of=names[:-1])

    def _by_a_false_hint(self, program: Program, states: list[_BuildState]) -> Culprit | None:
        """Blame the step that made `T.reads` or `T.writes` false, since a pass may trust them."""

        def keeps_to_them(state: _BuildState) -> bool:
            return self._referee.keeps_to_its_hints(program, state.functions)

        if keeps_to_them(states[-1]):
            return None
        latest = self._referee.latest
        detail = latest.text if isinstance(latest, Finding) else None
        if not keeps_to_them(states[0]):
            return Culprit(Blame.FALSE_HINT, detail=detail)
        place = first_wrong(states, keeps_to_them)[-1]
        return Culprit(Blame.BUILD, states[place].made_by, detail=detail)

    def _in_the_code_generator(self, names: tuple[str, ...], outputs: Any) -> Culprit | None:
        failure = self._failure
        # The interpreter knows nothing of a device's limits, nor of missing barriers.
        if failure.stage in (Stage.BUILD, Stage.LOAD) or isinstance(failure.cause, BadKernel):
            return None
        if self._referee.is_too_large or self._supervisor.is_overdue or failure.target is None:
            return None
        # Two results that are close may still fall on either side of the tolerance.
        if failure.mismatch and not compare(self._found.actual, outputs, self._found.tolerance):
            return None
        name = f"the code generator for {failure.target.kind}"
        remark = (
            f"first wrong pass: {name}. The module is right after each pass of the build that can "
            "be interpreted"
        )
        return Culprit(Blame.BUILD, name, or_one_of=names, remark=remark)

    def _as_failing(self, name: str | None) -> Culprit | None:
        if name is None or self._failure.stage is not Stage.BUILD:
            return None
        if releases.tir_name(name) in passes.REJECTING:
            return None
        return Culprit(Blame.LOWERING, name)


def _identities(functions: dict[str, Any]) -> list[int]:
    return list(map(releases.identity, functions.values()))
