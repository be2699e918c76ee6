"""Build a module for one target and run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import BuildError, CheckError, ConversionError, ExecutionError
from pytest_tvmir.core.failure import Failed, Failure, Stage, Step, failure_of
from pytest_tvmir.core.samples import SampleId
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import cuda_toolkit, devices, kernels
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
        with cuda_toolkit.headers_from_wheels() if target.kind == "cuda" else nullcontext():
            return supervisor.running(work, target)
    except (Failed, CheckError) as error:
        return Execution(target, failure=replace(failure_of(error), target=target))


def _build_and_run(
    program: Program,
    target: Target,
    arguments: Mapping[SampleId, Sequence[Any]],
    supervisor: Supervisor,
    afterwards: Afterwards | None,
) -> Execution:
    def not_run(done: str) -> Execution:
        return Execution(target, not_run=f"{target.name}: {done}; not run: {target.missing_device}")

    if target.missing_device and not devices.has_code_generator(target.kind):
        return not_run(f"not built, as this TVM generates no {target.kind} code")
    with supervisor.doing(Step(Stage.BUILD, target=target), BuildError):
        tvm_target = releases.make_target(target.spec)
        built = program.build(tvm_target)
        if target.missing_device:
            return not_run(kernels.compile_kernels(built, tvm_target))

    def run_samples() -> Execution:
        with supervisor.doing(Step(Stage.LOAD, target=target), ExecutionError):
            function = program.load(built, releases.device_of(tvm_target))

        def run(sample: SampleId, values: Sequence[Any]) -> list[Any]:
            step = Step(Stage.RUN, target=target, sample=sample)
            with supervisor.doing(step, ExecutionError), junk_in_new_memory():
                return function(values)

        execution = Execution(target, {key: run(key, values) for key, values in arguments.items()})
        return replace(execution, found=afterwards(run, execution)) if afterwards else execution

    return releases.with_gpu_lock(run_samples) if "gpu" in tvm_target.keys else run_samples()


def require_well_formed(program: Program, supervisor: Supervisor) -> None:
    with supervisor.doing(Step(Stage.WELL_FORMED), ConversionError):
        program.check()
