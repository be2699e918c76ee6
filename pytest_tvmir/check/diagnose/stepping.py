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


class _State(NamedTuple):
    made_by: str
    functions: dict[str, Any]


def _identities(functions: dict[str, Any]) -> list[int]:
    return list(map(releases.identity, functions.values()))


class BuildSearch:
    def __init__(self, harness: Harness, found: Counterexample, referee: Referee) -> None:
        self._harness, self._found, self._referee = harness, found, referee
        self._failure, self._supervisor = found.failure, harness.supervisor

    def culprit(self, program: Program, is_right: bool | None) -> Culprit | None:
        """`is_right` says what the interpreter makes of the program before its build."""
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
    ) -> tuple[list[_State], str | None]:
        """Give the states of a build, and the pass that has raised."""
        target = self._harness.target_like(self._failure, program)
        built = program.for_inputs([self._referee.arguments]).in_mode(target.exec_mode)
        with (
            Attempt(),
            passes.watching_a_build(each_pass=True, on_move=on_move) as log,
            releases.make_target(target.spec) as tvm_target,
        ):
            built.build(tvm_target)
        states = [_State("", {})]
        for name, module in log.changes:
            # The passes of TIR get only the kernels, and later only those of one device.
            functions = states[-1].functions | releases.functions_of(module)
            if _identities(functions) != _identities(states[-1].functions):
                states.append(_State(name, functions))
        return states, log.under_way

    def _step_through(self, program: Program, states: list[_State]) -> Culprit | None:
        referee, outputs = self._referee, self._referee.latest

        def is_right(state: _State) -> bool | None:
            return referee.interpreted(program, functions=state.functions)

        # The last state stands for the generated code.
        suspects = first_wrong([*states, _State("", {})], is_right)
        names = tuple(
            dict.fromkeys(state.made_by for state in states[suspects.start : suspects.stop])
        )
        if suspects.stop > len(states):
            return self._in_the_code_generator(names, outputs)
        return self._by_a_false_hint(program, states[: suspects.start]) or Culprit(
            Blame.BUILD, names[-1], or_one_of=names[:-1]
        )

    def _by_a_false_hint(self, program: Program, states: list[_State]) -> Culprit | None:
        """A pass may trust `T.reads` and `T.writes`. The step that made them false is at fault."""

        def keeps_to_them(state: _State) -> bool:
            return self._referee.keeps_to_its_hints(program, state.functions)

        if keeps_to_them(states[-1]):
            return None
        assert self._referee.latest is not None
        detail = self._referee.latest.text if isinstance(self._referee.latest, Finding) else None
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
        return (
            None if releases.tir_name(name) in passes.REJECTING else Culprit(Blame.LOWERING, name)
        )
