"""The module before some passes, as the reference for the module after."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence

from pytest_tvmir.check.diagnosis.build_passes import follow_the_build
from pytest_tvmir.check.execution import Execution, execute
from pytest_tvmir.check.limits import limit_behind
from pytest_tvmir.check.reference import Outputs, Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import targets_for
from pytest_tvmir.core.errors import Limit, OutOfReach, Unavailable
from pytest_tvmir.core.failure import Failure, failure_of
from pytest_tvmir.core.samples import Origin, Sample, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.passes import LeftOut
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm, normal_form
from pytest_tvmir.isolation.junk_memory import JUNK
from pytest_tvmir.reporting.failure import lines_of
from pytest_tvmir.tensors.comparison import compare

_CASTS = ("relax.astype", "cast")
_OTHER_JUNK = 0x3C
_SHARE_OF_THE_TIME = 1 / 8  # For the first run, where nobody chose to run the module.


class ModuleBefore(Reference):
    name = "the module before the passes"
    may_reorder_sums = True

    def __init__(
        self, frontend: Frontend, under_test: Collection[str], supervisor: Supervisor
    ) -> None:
        super().__init__(frontend)
        self._under_test, self._supervisor = under_test, supervisor
        self.seconds = 0.0
        """That its builds and runs have taken."""

    def observed(self, program: Program) -> Program:
        return program.with_all_buffers()

    def adapt_to(self, printed: NormalForm) -> None:
        """Both sides are TVM's, so only a pass that narrows the floats may bring an overflow."""
        assert self.frontend.program is not None
        before = normal_form(self.frontend.program.module)
        self.may_overflow = any(printed.ops.count(op) > before.ops.count(op) for op in _CASTS)

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        for sample in samples.values() if self.case.seeks_doubts else ():
            if fault := self.undefined(sample):
                raise fault
        with self._supervisor.hurrying(_SHARE_OF_THE_TIME if self.case.seeks_doubts else 1):
            execution = self.execute(samples)
            if execution.failure and self._supervisor.is_overdue:
                raise OutOfReach(
                    Limit.TOO_LARGE,
                    "the module before the passes ran past the time limit (--tvm-timeout)",
                )
        if execution.not_run:
            raise Unavailable(f"the module before the passes has no reference. {execution.not_run}")
        if execution.failure is None:
            return dict(execution.outputs)
        raise self._why_not(samples, execution.failure)

    def _why_not(self, samples: Mapping[SampleId, Sample], failure: Failure) -> OutOfReach:
        program = self.frontend.program
        assert program is not None
        cannot_run = "the module before the passes cannot run, which is the input's fault\n"
        if limit := limit_behind(failure, program):
            return OutOfReach(limit.limit, f"{cannot_run}{limit}")
        if (
            plain := self._execute(samples, lambda name: False).failure
            if self._under_test
            else failure
        ):
            return OutOfReach(
                Limit.DOES_NOT_RUN,
                f"{cannot_run}{plain.kind.__name__}: "
                + "\n".join(lines_of(plain))
                + '\nMend the module or its inputs, or pass unverified="reason".',
            )
        names = sorted(self._under_test)
        if names[1:]:
            used = follow_the_build(program, failure.target or LLVM, self._supervisor)[0]
            names = [
                n for n in names if n in used and self._execute(samples, n.__eq__).failure
            ] or names
        return OutOfReach(
            Limit.NEEDS_THE_PASSES,
            f"the build cannot do without {', '.join(names)}, so the "
            "module before is no independent reference\n"
            'Pass reference= (a callable or the expected outputs), or unverified="reason".',
        )

    def execute(self, samples: Mapping[SampleId, Sample]) -> Execution:
        """A build runs passes too, and a broken one would agree with itself."""
        return self._execute(samples, self._under_test.__contains__)

    def nearby(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """In one build, and in one more after each sample that it rejects."""
        keys = [SampleId(Origin.MADE, number) for number in range(len(samples))]
        left, outputs = dict(zip(keys, samples, strict=True)), Execution(LLVM).outputs
        left = {key: sample for key, sample in left.items() if not self.undefined(sample)}
        while left and not outputs:
            execution = self.execute(left)
            outputs = execution.outputs
            if execution.failure is None or left.pop(execution.failure.sample, None) is None:
                break
        return [outputs.get(key) for key in keys]

    def undefined(self, sample: Sample) -> OutOfReach | None:
        """On the CPU that may go unnoticed, and give anything."""
        program = self.frontend.program
        if not (program and (what := program.why_undefined(self.frontend.arguments(sample)))):
            return None
        return OutOfReach(
            Limit.UNDEFINED,
            f"the module before the passes {what}, which is the input's "
            'fault\nMend the module or its inputs, or pass unverified="reason".',
        )

    def own_fault(self, key: SampleId) -> Failure | None:
        """With other junk in new memory, which shows a read of what nothing has written."""
        if fault := self.undefined(self.samples[key]):
            return failure_of(fault)
        again = self._execute({key: self.samples[key]}, self._under_test.__contains__, _OTHER_JUNK)
        if again.outputs and not compare(again.outputs[key], self.expected[key], self.tolerance):
            return None
        text = (
            "the module before the passes differs from itself, which is the input's fault\n"
            "It may read memory that nothing has written, or draw random numbers. "
            'Mend it, or pass unverified="reason".'
        )
        return failure_of(OutOfReach(Limit.UNDEFINED, text))

    def in_float64(self, sample: Sample) -> Outputs | None:
        return None

    def _execute(
        self, samples: Mapping[SampleId, Sample], without: LeftOut, junk: int = JUNK
    ) -> Execution:
        frontend = self.frontend
        assert frontend.program is not None
        arguments = {key: frontend.arguments(sample) for key, sample in samples.items()}
        started = time.monotonic()
        (target,) = targets_for(frontend.program, [LLVM])
        with passes.context_without(without):
            execution = execute(
                self.observed(frontend.program), target, arguments, self._supervisor, junk=junk
            )
        self.seconds += time.monotonic() - started
        return execution
