"""The module before some passes, as the reference for the module after."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from pytest_tvmir.check.execution import Execution, execute
from pytest_tvmir.check.reference import Outputs, Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import targets_for
from pytest_tvmir.core.errors import SourceError, Unavailable
from pytest_tvmir.core.samples import Origin, Sample, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import NormalForm, normal_form
from pytest_tvmir.reporting.failure import lines_of

_CASTS = ("relax.astype", "cast")


class ModuleBefore(Reference):
    name = "the module before the passes"
    reruns = 1

    def __init__(
        self, frontend: Frontend, under_test: Collection[str], supervisor: Supervisor
    ) -> None:
        super().__init__(frontend)
        self._under_test, self._supervisor = under_test, supervisor
        self.needs_the_passes = False
        """Whether it has turned out that the build cannot do without them."""

    def observed(self, program: Program) -> Program:
        return program.with_all_buffers()

    def adapt_to(self, printed: NormalForm) -> None:
        """Both sides are TVM's, so only a pass that narrows the floats may bring an overflow."""
        assert self.frontend.program is not None
        before = normal_form(self.frontend.program.module)
        self.may_overflow = any(printed.ops.count(op) > before.ops.count(op) for op in _CASTS)

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        execution = self._execute(samples, self._under_test)
        if execution.not_run:
            raise Unavailable(f"the module before the passes has no reference. {execution.not_run}")
        if execution.failure is None:
            return dict(execution.outputs)
        if failure := self._execute(samples, ()).failure:
            raise SourceError(
                "the module before the passes cannot run, which is the input's fault\n"
                + f"{failure.kind.__name__}: "
                + "\n".join(lines_of(failure))
                + '\nMend the module or its inputs, or pass unverified="reason".'
            )
        self.needs_the_passes = True
        raise SourceError(
            f"the build cannot do without {', '.join(sorted(self._under_test))}, so the "
            "module before is no independent reference\n"
            'Pass reference= (a callable or the expected outputs), or unverified="reason".'
        )

    def nearby(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        """In one build, and in one more after each sample that it rejects."""
        keys = [SampleId(Origin.MADE, number) for number in range(len(samples))]
        left, outputs = dict(zip(keys, samples, strict=True)), Execution(LLVM).outputs
        while left and not outputs:
            execution = self._execute(left, self._under_test)
            outputs = execution.outputs
            if execution.failure is None or left.pop(execution.failure.sample, None) is None:
                break
        return [outputs.get(key) for key in keys]

    def in_float64(self, sample: Sample) -> Outputs | None:
        return None

    def _execute(self, samples: Mapping[SampleId, Sample], without: Collection[str]) -> Execution:
        frontend = self.frontend
        assert frontend.program is not None
        arguments = {key: frontend.arguments(sample) for key, sample in samples.items()}
        (target,) = targets_for(frontend.program, [LLVM])
        # A build runs passes too, and a broken one would agree with itself.
        with passes.context_without(without):
            return execute(self.observed(frontend.program), target, arguments, self._supervisor)
