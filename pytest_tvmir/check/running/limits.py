"""Recognise a failure that is due to what this machine lacks, and not to TVM."""

from __future__ import annotations

from pytest_tvmir.core.failure import CannotJudge, Failure, Stage
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.ir import externals
from pytest_tvmir.ir.programs.base import Program


def limit_that_explains(failure: Failure, program: Program) -> Failure | None:
    if failure.stage not in (Stage.BUILD, Stage.LOAD, Stage.RUN) or failure.target is None:
        return None
    if devices := externals.other_devices(program.module, failure.target.kind):
        return CannotJudge(
            Reason.OTHER_DEVICE,
            f"the module is for {', '.join(devices)}, so it cannot run on {failure.target.name}",
            'Choose its target with --tvm-target, or pass unverified="reason".',
        ).failure
    if missing := externals.missing_functions(program.module):
        return CannotJudge(
            Reason.MISSING_FUNCTION,
            f"the module calls {', '.join(missing)}, which this TVM lacks",
            'Register it with tvm.register_global_func, or pass unverified="reason".',
        ).failure
    return None
