"""Build a module for one target and run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_tvmir.check.emulation import doing
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import (
    BuildError,
    CheckError,
    ConversionError,
    ExecutionError,
    Unavailable,
)
from pytest_tvmir.core.failure import Failed, Failure, Stage, Step, failure_of
from pytest_tvmir.core.samples import SampleId
from pytest_tvmir.core.targets import EMULATED_CUDA, Target
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import cuda_toolkit, devices, kernels, schedules
from pytest_tvmir.isolation.junk_memory import junk_in_new_memory


@dataclass(frozen=True)
class Execution:
    """What came of one target: outputs, a failure, or the reason that nothing ran."""

    target: Target
    outputs: Mapping[SampleId, list[Any]] = field(default_factory=dict)
    failure: Failure | None = None
    not_run: str | None = None
    found: Any = None
    """What `afterwards` returned."""


Run = Callable[[SampleId, Sequence[Any]], list[Any]]
Afterwards = Callable[[Run, Execution], Any]
"""More work for the loaded module, in the process that has it."""


def execute(
    program: Program,
    target: Target,
    arguments: Mapping[SampleId, Sequence[Any]],
    supervisor: Supervisor,
    afterwards: Afterwards | None = None,
) -> Execution:
    work = functools.partial(_build_and_run, program, target, arguments, supervisor, afterwards)
    try:
        with cuda_toolkit.headers_for(target):
            return supervisor.running(work, target)
    except Unavailable as limit:
        return Execution(target, not_run=f"{target.name}: not run: {limit}")
    except (Failed, CheckError) as error:
        failure = replace(failure_of(error), target=target)
    if target.is_emulated and failure.stage is Stage.RUN and supervisor.is_overdue:
        reason = "the input is too large to emulate within the time limit (--tvm-timeout)"
        return Execution(target, not_run=f"{target.name}: not run: {reason}")
    return Execution(target, failure=failure)


def _build_and_run(
    program: Program,
    target: Target,
    arguments: Mapping[SampleId, Sequence[Any]],
    supervisor: Supervisor,
    afterwards: Afterwards | None,
) -> Execution:
    def not_run(done: str) -> Execution:
        reason = f"{target.name}: {done}; not run: {target.missing_device}"
        if target.kind == "cuda" and not target.is_emulated:
            reason += f". --tvm-target={EMULATED_CUDA} runs the kernels on the CPU"
        return Execution(target, not_run=reason)

    if target.missing_device and not devices.has_code_generator(target.kind):
        return not_run(f"not built, as this TVM generates no {target.kind} code")
    with doing(supervisor, Step(Stage.BUILD, target=target), BuildError):
        tvm_target = releases.make_target(target.spec)
        if target.kind == "cuda":
            schedules.require_cuda_schedules(program.module)
        built = program.build(tvm_target)
        if target.missing_device:
            return not_run(kernels.compile_kernels(built, tvm_target))

    def run_samples() -> Execution:
        with doing(supervisor, Step(Stage.LOAD, target=target), ExecutionError):
            function = program.load(built, releases.device_of(tvm_target))

        def run(sample: SampleId, values: Sequence[Any]) -> list[Any]:
            step = Step(Stage.RUN, target=target, sample=sample)
            with doing(supervisor, step, ExecutionError), junk_in_new_memory():
                return function(values)

        execution = Execution(target, {key: run(key, values) for key, values in arguments.items()})
        return replace(execution, found=afterwards(run, execution)) if afterwards else execution

    is_shared = "gpu" in tvm_target.keys and not target.is_emulated
    return releases.with_gpu_lock(run_samples) if is_shared else run_samples()


def require_well_formed(program: Program, supervisor: Supervisor) -> None:
    with supervisor.doing(Step(Stage.WELL_FORMED), ConversionError):
        program.check()
