"""The module before some passes, as the oracle for the module after.

It is interpreted, so that it shares no fault with the build. Where that cannot be done, it is
built for llvm without the passes under test.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pytest_tvmir.check.judge import trial
from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.check.running.execution import Execution, execute, limit_that_explains
from pytest_tvmir.check.running.interpretation import QUICK, THOROUGH, Answer, Interpretation
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.running.targets import targets_for
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.failure import CannotJudge, Failure, Finding, Reason
from pytest_tvmir.core.samples import FIRST, Origin, Sample, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.interpreter import CannotInterpret, TooLarge
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets.junk_memory import JUNK
from pytest_tvmir.tensors.comparison import compare, differ_in_type

_OTHER_JUNK = 0x3C  # A second run fills new memory with this byte in place of JUNK.
_MOST_BUILDS = 6  # After this many, the samples behind one that fails are given up.
_CANNOT_RUN = "the module before the passes cannot run, which is the input's fault"
_OUT_OF_TIME = "the module before the passes ran past the time limit (--tvm-timeout)"
_MEND_IT = 'Mend the module or its inputs, or pass unverified="reason".'


class ModuleBefore(Oracle):
    name = "the module before the passes"
    is_a_module = True

    def __init__(
        self, frontend: Frontend, under_test: Collection[str], supervisor: Supervisor
    ) -> None:
        super().__init__(frontend)
        self._under_test = under_test
        self._supervisor = supervisor
        self._budget = QUICK
        self._can_build = True
        self._is_built = False
        """Whether even the first inputs could not be interpreted."""
        self._built: list[Sample] = []
        """The further samples that could not be interpreted."""

    def observed(self, program: Program) -> Program:
        return program.with_all_buffers()

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        """Interpret the module, or else build it, or else interpret it with a larger budget."""
        outputs, obstacle = self._interpreted_or_undefined(samples)
        if obstacle is None:
            return outputs
        left = {key: sample for key, sample in samples.items() if key not in outputs}
        execution = self._execute(left)
        if execution.outputs:
            self._is_built = FIRST in left
            self._note_the_build(obstacle)
            outputs.update(execution.outputs)
            return {key: outputs[key] for key in samples}
        if isinstance(obstacle, TooLarge):
            self._budget = THOROUGH
            self._can_build = False
            outputs, obstacle = self._interpreted_or_undefined(samples)
            if obstacle is None:
                return outputs
        raise self._why_it_fails(left, execution, obstacle)

    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        numbered = {SampleId(Origin.GENERATED, n): sample for n, sample in enumerate(samples)}
        # llvm may round in other places, so a sample keeps the reference that it had.
        if self._is_built or not samples or any(samples[0] is each for each in self._built):
            outputs = self._built_where_it_runs(numbered)
            return [outputs.get(key) for key in numbered]
        answers = self._interpret(numbered)
        outputs = {key: answer for key, answer in answers.items() if isinstance(answer, list)}
        obstacles = {key: a for key, a in answers.items() if isinstance(a, CannotInterpret)}
        if obstacles and self._can_build:
            self._note_the_build(next(iter(obstacles.values())), " for some generated inputs")
            self._built += (numbered[key] for key in obstacles)
            outputs |= self._built_where_it_runs({key: numbered[key] for key in obstacles})
        return [outputs.get(key) for key in numbered]

    def own_fault(self, sample: Sample, expected: Outputs, actual: Outputs) -> Failure | None:
        if self._is_built:
            return self._use_of_junk(sample, expected)
        found = self._interpretation.open_result(self.frontend.arguments(sample))
        if found is None or len(actual) != len(expected) or differ_in_type(actual, expected):
            return None
        finding, others = found
        are_open = trial.disagreements([expected, *others], expected)
        judged = [
            np.where(is_open, wanted, got) if is_open.any() else got
            for is_open, wanted, got in zip(are_open, expected, actual, strict=True)
        ]
        return None if compare(judged, expected, self.tolerance) else _undefined(finding).failure

    def excuse(self, failure: Failure, sample: Sample) -> Failure | None:
        if names := passes.MEANT_TO_DIFFER.intersection(self._under_test):
            text = f"{min(names)} may be meant to change the result"
            advice = "Pass reference= for the new one."
            return CannotJudge(Reason.OTHER_PARAMETERS, text, advice).failure
        return None

    @property
    def _program(self) -> Program:
        assert self.frontend.program is not None
        return self.observed(self.frontend.program)

    @property
    def _interpretation(self) -> Interpretation:
        return Interpretation(self._program, self._supervisor, self._budget, self._under_test)

    def _interpret(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Answer]:
        """Interpret each sample. One that comes twice runs once, since it can give nothing new."""
        first_keys: dict[int, SampleId] = {}
        for key, sample in samples.items():
            first_keys.setdefault(id(sample), key)
        arguments = {key: self.frontend.arguments(samples[key]) for key in first_keys.values()}
        answers = self._interpretation.answers(arguments)
        return {key: answers[first_keys[id(sample)]] for key, sample in samples.items()}

    def _interpreted_or_undefined(
        self, samples: Mapping[SampleId, Sample]
    ) -> tuple[dict[SampleId, Outputs], CannotInterpret | None]:
        """Return the outputs that there are, and why any are missing."""
        outputs = {}
        obstacle = None
        for key, answer in self._interpret(samples).items():
            if isinstance(answer, Finding):
                raise _undefined(answer)
            if isinstance(answer, CannotInterpret):
                obstacle = obstacle or answer
            else:
                outputs[key] = answer
        return outputs, obstacle

    def _note_the_build(self, obstacle: CannotInterpret, inputs: str = "") -> None:
        self._supervisor.note(
            f"the module before some passes was built for llvm{inputs}, and not interpreted, so a "
            f"fault of the build may go unseen: {obstacle}"
        )

    def _built_where_it_runs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        """Use one build, and one more after each sample that fails."""
        left = dict(samples)
        execution = Execution(LLVM)
        builds = 0
        while left:
            execution = self._execute(left)
            builds += 1
            if execution.failure is None or execution.failure.sample not in left:
                break
            del left[execution.failure.sample]
            if builds >= _MOST_BUILDS:
                last = execution.failure.sample.number
                left = {key: sample for key, sample in left.items() if key.number < last}
        return dict(execution.outputs)

    def _use_of_junk(self, sample: Sample, expected: Outputs) -> Failure | None:
        """Run with other junk in new memory, which shows a read of what nothing has written."""
        again = self._execute({FIRST: sample}, junk=_OTHER_JUNK).outputs
        if again and not compare(again[FIRST], expected, self.tolerance):
            return None
        if not again and self._supervisor.is_overdue:
            return CannotJudge(Reason.TOO_LARGE, _OUT_OF_TIME).failure
        return CannotJudge(
            Reason.UNDEFINED,
            "the module before the passes differs from itself, which is the input's fault",
            "It may read memory that nothing has written, or draw random numbers. "
            'Mend it, or pass unverified="reason".',
        ).failure

    def _why_it_fails(
        self, samples: Mapping[SampleId, Sample], execution: Execution, obstacle: CannotInterpret
    ) -> Exception:
        if self._supervisor.is_overdue:
            return CannotJudge(Reason.TOO_LARGE, _OUT_OF_TIME)
        failure = execution.failure
        if failure is None:
            return Unavailable(f"the module before has no reference. {execution.not_run}")
        limit = limit_that_explains(failure, self._program)
        if limit and limit.reason:
            return CannotJudge(limit.reason, _CANNOT_RUN, because=limit)
        if self._under_test:
            failure = self._execute(samples, leaves_out=False).failure
        if failure:
            return CannotJudge(Reason.DOES_NOT_RUN, _CANNOT_RUN, _MEND_IT, failure)
        needed = set(passes.LEGALIZING).intersection(self._under_test) or self._under_test
        return CannotJudge(
            Reason.NEEDS_THE_PASSES,
            f"the build cannot do without {', '.join(sorted(needed))}, so the module before is no "
            f"independent reference. Nor can it be interpreted: {obstacle}",
            'Pass reference= (a callable or the expected outputs), or unverified="reason".',
        )

    def _execute(
        self, samples: Mapping[SampleId, Sample], leaves_out: bool = True, junk: int = JUNK
    ) -> Execution:
        """Build without the passes under test, since a broken one would agree with itself."""
        arguments = {key: self.frontend.arguments(sample) for key, sample in samples.items()}
        (target,) = targets_for(self._program, [LLVM])
        with passes.context_without(self._under_test if leaves_out else ()):
            return execute(self._program, target, arguments, self._supervisor, junk=junk)


def _undefined(finding: Finding) -> CannotJudge:
    text = f"the module before the passes {finding.text}, which is the input's fault"
    return CannotJudge(Reason.UNDEFINED, text, _MEND_IT)
