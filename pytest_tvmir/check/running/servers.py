"""Find out, before any check, whether an RPC server can run the code of a target."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from tvm import relax

from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.execution import Execution, execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import ServerError
from pytest_tvmir.core.failure import Failed, Stage
from pytest_tvmir.core.foreign_errors import Raised
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import Server, Target
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.targets import devices, rpc
from pytest_tvmir.isolation.worker import WORKER

_ADVICE = (
    "It may have another architecture, or the runtime of another release of TVM. Name an "
    """architecture as in --tvm-target='{"kind": "llvm", "mtriple": "aarch64-linux-gnu"}'"""
)
_TRIAL_INPUT = np.arange(4, dtype="float32")


def resolve_on(server: Server, seconds: float, name: str) -> Target:
    """Give a target whose code runs on the server, or raise if the server is of no use."""
    target = replace(devices.with_arch(name, devices.DEFAULT_CUDA_ARCH), server=server)
    device_type = releases.make_target(target.spec).get_target_device_type()
    settings = Settings(timeout=seconds)
    WORKER.call(in_worker.start, (), None)
    try:
        ask = functools.partial(rpc.device_facts, server, device_type)
        has_device, capability = Supervisor(settings).run_in_worker(ask, target)
    except Failed as failed:
        raise ServerError(f"the RPC server {server} has failed: {failed.failure.cause}") from None
    if not has_device:
        return replace(
            target, missing_device=f"the RPC server {server} has no {target.kind} device"
        )
    if capability:
        target = replace(devices.with_arch(name, _cuda_arch(capability)), server=server)

    trial = _try_a_module(target, settings)
    if trial.not_run:  # There may be no linker here for the server's architecture.
        target = replace(target, server=replace(server, suffix=".tar"))
        trial = _try_a_module(target, settings)
    failure = trial.failure
    if trial.not_run or (failure and failure.stage is Stage.BUILD):
        return target  # Each check then reports that for itself.
    if failure or not np.array_equal(trial.outputs[FIRST][0], 2 * _TRIAL_INPUT):
        cause = ""
        if failure and isinstance(failure.cause, Raised):
            cause = f": {failure.cause.message[-1]}"
        raise ServerError(f"the RPC server {server} cannot add two tensors{cause}. {_ADVICE}")
    return target


def _cuda_arch(capability: str) -> str:
    """Name it as TVM does for a device of this machine: 9.0 and later get their own extensions."""
    number = int(capability.replace(".", ""))
    return f"sm_{number}a" if number >= 90 else f"sm_{number}"


def _try_a_module(target: Target, settings: Settings) -> Execution:
    """Run a function with a symbolic size, which needs most of what a Relax VM has built in."""
    x = relax.Var("x", releases.RelaxTensor([releases.tir.Var("n", "int64")], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.add(x, x)))
    program = RelaxProgram(builder.get())
    try:
        return execute(program, target, {FIRST: [_TRIAL_INPUT]}, Supervisor(settings))
    except ServerError as error:
        raise ServerError(f"{error}. {_ADVICE}") from None
