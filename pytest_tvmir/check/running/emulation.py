"""Turn the emulator's findings into failures, and its limits into reasons to skip."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import ExecutionError, Unavailable
from pytest_tvmir.core.failure import (
    Attachment,
    BadKernel,
    CannotJudge,
    Failed,
    Failure,
    Stage,
    Step,
)
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.ir.targets import emulator
from pytest_tvmir.isolation import clock


@contextmanager
def doing(supervisor: Supervisor, step: Step) -> Iterator[None]:
    """Do as `Supervisor.doing` does, on a target that may be emulated."""
    is_emulated = step.target and step.target.is_emulated and not step.target.missing_device
    with (
        supervisor.doing(step),
        _emulating(supervisor, step) if is_emulated else nullcontext(),
    ):
        yield


@contextmanager
def _emulating(supervisor: Supervisor, step: Step) -> Iterator[None]:
    supervisor.note("CUDA kernels were emulated on the CPU, and did not run on a device")
    try:
        if step.stage is Stage.BUILD:
            deadline = supervisor.deadline
            emulator.install(deadline and time.monotonic() + deadline - clock.now())
        with emulator.reporting():
            yield
    except emulator.OutOfTime as limit:
        # A skip would bless on a slow machine what fails on a quick one.
        raise CannotJudge(Reason.TOO_LARGE, str(limit)) from None
    except emulator.CannotEmulate as limit:
        raise Unavailable(str(limit)) from None
    except emulator.KernelFault as fault:
        cause = BadKernel(fault.kind.value, str(fault), Attachment(fault.source))
        raise Failed(Failure.at(step, ExecutionError, cause=cause)) from None
