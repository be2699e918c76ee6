"""Build a module for one target and run it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from pytest_tvmir.check.supervisor import Guard
from pytest_tvmir.core.errors import BuildError, CheckError, ExecutionError
from pytest_tvmir.core.records import Failure, Target
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program, Run
from pytest_tvmir.ir.targets import cuda_toolkit, kernels
from pytest_tvmir.ir.targets import devices as targets
from pytest_tvmir.isolation.junk_memory import on_poisoned_memory


@dataclass(frozen=True)
class Execution:
    """What came of one target: outputs, a failure, or the reason that nothing ran."""

    target: Target
    outputs: tuple[list[Any], ...] = ()
    """Flat outputs for each set of inputs."""
    failure: Failure | None = None
    not_run: str | None = None
    failed_sample: int = 0
    found: Any = None
    """What `afterwards` returned."""


Afterwards = Callable[[Run, Execution], Any]
"""More work for the loaded module, in the process that has it."""


def execute(
    program: Program,
    target: Target,
    samples: Sequence[Sequence[Any]],
    guard: Guard,
    afterwards: Afterwards | None = None,
) -> Execution:
    work = functools.partial(_build_and_run, program, target, samples, guard, afterwards)
    try:
        with cuda_toolkit.headers_from_wheels() if target.kind == "cuda" else nullcontext():
            return guard.running(work, target)
    except CheckError as error:
        suffixes = map(sample_suffix, range(len(samples)))
        failed = max(
            (i for i, text in enumerate(suffixes) if guard.doing.endswith(text)), default=0
        )
        return Execution(target, failure=Failure.of(error, target), failed_sample=failed)


def sample_suffix(index: int) -> str:
    return f" for more_inputs[{index - 1}]" if index else ""


def _build_and_run(
    program: Program,
    target: Target,
    samples: Sequence[Sequence[Any]],
    guard: Guard,
    afterwards: Afterwards | None,
) -> Execution:
    def not_run(done: str) -> Execution:
        return Execution(target, not_run=f"{target.name}: {done}; not run: {target.missing_device}")

    if target.missing_device and not targets.has_code_generator(target.kind):
        return not_run(f"not built, as this TVM generates no {target.kind} code")
    with guard.stage(f"building for {target.name}", BuildError):
        tvm_target = releases.make_target(target.spec)
        built = program.build(tvm_target)
        if target.missing_device:
            return not_run(kernels.compile_kernels(built, tvm_target))

    def run_samples() -> Execution:
        with guard.stage(f"loading the module on {target.name}", ExecutionError):
            run = on_poisoned_memory(program.load(built, releases.device_of(tvm_target)))
        outputs = []
        for index, arguments in enumerate(samples):
            with guard.stage(f"running on {target.name}{sample_suffix(index)}", ExecutionError):
                outputs.append(run(arguments))
        execution = Execution(target, tuple(outputs))
        return replace(execution, found=afterwards(run, execution)) if afterwards else execution

    return releases.with_gpu_lock(run_samples) if "gpu" in tvm_target.keys else run_samples()
