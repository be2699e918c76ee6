"""Tell the failures of IR that are due to what this machine lacks, and not to TVM."""

from __future__ import annotations

import math

from pytest_tvmir.core.errors import Limit, OutOfReach
from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.signature import leaves
from pytest_tvmir.ir import externals
from pytest_tvmir.ir.programs.base import Program

_MOST_ELEMENTS = 2**25


def limit_behind(failure: Failure, program: Program) -> OutOfReach | None:
    if failure.stage not in (Stage.BUILD, Stage.LOAD, Stage.RUN) or failure.target is None:
        return None
    if devices := externals.other_devices(program.module, failure.target.kind):
        return OutOfReach(
            Limit.OTHER_DEVICE,
            f"the module is for {', '.join(devices)}, so it cannot run on {failure.target.name}\n"
            'Choose its target with --tvm-target, or pass unverified="reason".',
        )
    if missing := externals.missing_functions(program.module):
        return OutOfReach(
            Limit.MISSING_FUNCTION,
            f"the module calls {', '.join(missing)}, which this TVM lacks\n"
            'Register it with tvm.register_global_func, or pass unverified="reason".',
        )
    return None


def require_worth_running(program: Program, after: Program) -> None:
    """For IR that nobody chose to run."""
    try:
        if program.function_kind != "PrimFunc":  # TVM's own lowering leaves ill-formed TIR.
            program.check()
    except Exception:
        raise OutOfReach(Limit.ILL_FORMED, Limit.ILL_FORMED.value) from None
    if not (program.has_entry() and after.has_entry()):
        raise OutOfReach(Limit.NO_FUNCTION, Limit.NO_FUNCTION.value)
    shapes = (leaf.sizes or () for leaf in leaves(program.parameters()) if leaf.kind == "tensor")
    if sum(math.prod(s for s in shape if isinstance(s, int)) for shape in shapes) > _MOST_ELEMENTS:
        raise OutOfReach(Limit.TOO_LARGE, Limit.TOO_LARGE.value)
