"""The module before some passes, as the oracle for the module after."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.running.build_passes import follow_the_build
from pytest_tvmir.check.running.execution import Execution, execute
from pytest_tvmir.check.running.limits import limit_that_explains
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.running.targets import targets_for
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.failure import CannotJudge, Failure
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.samples import FIRST, Origin, Sample, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import LeftOut
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.isolation.junk_memory import JUNK
from pytest_tvmir.tensors.comparison import compare

_OTHER_JUNK = 0x3C
_MOST_BUILDS = 6
_CANNOT_RUN = "the module before the passes cannot run, which is the input's fault"
_OUT_OF_TIME = "the module before the passes ran past the time limit (--tvm-timeout)"
_MEND_IT = 'Mend the module or its inputs, or pass unverified="reason".'


class ModuleBefore(Oracle):
    name = "the module before the passes"
    is_compiled = True

    def __init__(
        self, frontend: Frontend, under_test: Collection[str], supervisor: Supervisor
    ) -> None:
        super().__init__(frontend)
        # A build runs passes too, and a broken one would agree with itself.
        self.left_out, self._supervisor = under_test, supervisor

    def observed(self, program: Program) -> Program:
        return program.with_all_buffers()

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        is_audit = self.frontend.case.is_automatic
        for sample in samples.values() if is_audit else ():
            if undefined := self._undefined(sample):
                raise undefined
        execution = self._execute(samples)
        if execution.failure and self._supervisor.is_overdue:
            raise CannotJudge(Reason.TOO_LARGE, _OUT_OF_TIME)
        if execution.not_run:
            raise Unavailable(f"the module before the passes has no reference. {execution.not_run}")
        if execution.failure:
            raise self._why_it_fails(samples, execution.failure)
        return dict(execution.outputs)

    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """Use one build, and one more after each sample that fails."""
        numbered = {SampleId(Origin.MADE, n): sample for n, sample in enumerate(samples)}
        left = {key: sample for key, sample in numbered.items() if not self._undefined(sample)}
        execution, builds = Execution(LLVM), 0
        while left:
            execution, builds = self._execute(left), builds + 1
            if execution.failure is None or left.pop(execution.failure.sample, None) is None:
                break
            if builds >= _MOST_BUILDS:
                last = execution.failure.sample.number
                left = {key: sample for key, sample in left.items() if key.number < last}
        return [execution.outputs.get(key) for key in numbered]

    def rebuilt(self, samples: Mapping[SampleId, Sample]) -> Mapping[SampleId, Outputs]:
        return self._execute(samples).outputs

    def own_fault(self, sample: Sample, expected: Outputs) -> Failure | None:
        """Other junk in new memory shows a read of memory that nothing has written."""
        if undefined := self._undefined(sample):
            return undefined.failure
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

    def excuse(self, failure: Failure, sample: Sample) -> Failure | None:
        if names := passes.MEANT_TO_DIFFER.intersection(self.left_out):
            text = f"{min(names)} may be meant to change the result"
            advice = "Pass reference= for the new one."
            return CannotJudge(Reason.OTHER_PARAMETERS, text, advice).failure
        undefined = self._undefined(sample)
        return undefined.failure if undefined else None

    @property
    def _program(self) -> Program:
        assert self.frontend.program is not None
        return self.frontend.program

    def _undefined(self, sample: Sample) -> CannotJudge | None:
        """On the CPU, undefined behaviour may go unnoticed and give any result."""
        if what := self._program.why_undefined(self.frontend.arguments(sample)):
            text = f"the module before the passes {what}, which is the input's fault"
            return CannotJudge(Reason.UNDEFINED, text, _MEND_IT)
        return None

    def _why_it_fails(self, samples: Mapping[SampleId, Sample], failure: Failure) -> CannotJudge:
        if (limit := limit_that_explains(failure, self._program)) and limit.reason:
            return CannotJudge(limit.reason, _CANNOT_RUN, because=limit)
        with_all_passes: Failure | None = failure
        if self.left_out:
            with_all_passes = self._execute(samples, without=lambda name: False).failure
        if with_all_passes:
            return CannotJudge(Reason.DOES_NOT_RUN, _CANNOT_RUN, _MEND_IT, with_all_passes)
        names = sorted(self.left_out)
        if len(names) > 1:
            used = follow_the_build(self._program, failure.target or LLVM, self._supervisor).names
            needed = [n for n in names if n in used and self._execute(samples, n.__eq__).failure]
            names = needed or names
        return CannotJudge(
            Reason.NEEDS_THE_PASSES,
            f"the build cannot do without {', '.join(names)}, so the module before is no "
            "independent reference",
            'Pass reference= (a callable or the expected outputs), or unverified="reason".',
        )

    def _execute(
        self,
        samples: Mapping[SampleId, Sample],
        without: LeftOut | None = None,
        junk: int = JUNK,
    ) -> Execution:
        arguments = {key: self.frontend.arguments(sample) for key, sample in samples.items()}
        program = self.observed(self._program)
        (target,) = targets_for(program, [LLVM])
        with passes.context_without(without or self.left_out.__contains__):
            return execute(program, target, arguments, self._supervisor, junk=junk)
