"""The module before some passes, as the reference for the module after."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_tvmir.check.execution import Execution, execute
from pytest_tvmir.check.passes import Passes
from pytest_tvmir.check.reference import Outputs, Reference
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir import passes
from pytest_tvmir.reporting.failure import lines_of


class ModuleBefore(Reference):
    frontend: Passes
    name = "the module before the passes"
    is_ready = False  # It is built without the passes, which are known only once they have run.
    reruns = 1

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        # A build runs passes too, and a broken one would agree with itself.
        with passes.context_without(self.frontend.under_test):
            execution = self._execute(samples)
        if execution.failure is None:
            return dict(execution.outputs)
        if failure := self._execute(samples).failure:
            raise SourceError(
                "the module before the passes cannot run, which is the input's fault\n"
                + f"{failure.kind.__name__}: "
                + "\n".join(lines_of(failure))
                + '\nMend the module or its inputs, or pass unverified="reason".'
            )
        raise SourceError(
            f"the build cannot do without {', '.join(sorted(self.frontend.under_test))}, so the "
            "module before is no independent reference\n"
            'Pass reference= (a callable or the expected outputs), or unverified="reason".'
        )

    def _execute(self, samples: Mapping[SampleId, Sample]) -> Execution:
        frontend = self.frontend
        arguments = {key: frontend.arguments(sample) for key, sample in samples.items()}
        return execute(frontend.program, LLVM, arguments, frontend.supervisor)
