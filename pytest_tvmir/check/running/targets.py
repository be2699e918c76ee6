"""Decide which targets a run checks, and find out whether this machine or a server can run them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from tvm import relax

from pytest_tvmir.check.running import in_worker
from pytest_tvmir.check.running.execution import Execution, execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import ServerError, UsageError
from pytest_tvmir.core.failure import Failed, Stage
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import EMULATED_CUDA, LLVM, Server, Target
from pytest_tvmir.core.tracebacks import Raised
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.targets import cuda_setup, devices, emulator, rpc, schedules
from pytest_tvmir.process.fork import CAN_FORK, ChildDied, NoChild, Report, run_in_child
from pytest_tvmir.process.worker import WORKER

_ADVICE = (
    "It may have another architecture, or the runtime of another release of TVM. Name an "
    """architecture as in --tvm-target='{"kind": "llvm", "mtriple": "aarch64-linux-gnu"}'"""
)
_TRIAL_INPUT = np.arange(4, dtype="float32")


def select_targets(
    asked: Sequence[str], keep_all: bool, on_a_server: Callable[[str], Target] | None = None
) -> tuple[list[Target], list[str]]:
    """Give the targets, and notes on those left out. `keep_all` keeps those with no device."""
    if asked:
        return _resolve(asked, on_a_server, is_asked=True), []
    if listed := [
        name for name in os.environ.get("TVM_TEST_TARGETS", "").split(";") if name.strip()
    ]:
        try:
            found = _resolve(listed, on_a_server)
        except UsageError as error:
            raise UsageError(f"TVM_TEST_TARGETS: {error}") from None
        if keep_all:
            return found, []
        source = " of TVM_TEST_TARGETS"
    else:
        has_cuda = cuda_setup.has_driver() and on_a_server is None
        found, source = _resolve(["llvm", "cuda"] if has_cuda else ["llvm"], on_a_server), ""
    notes = [f"{t.name}{source} left out: {t.missing_device}" for t in found if t.missing_device]
    return [target for target in found if not target.missing_device], notes


def targets_for(program: Program, asked: Sequence[Target]) -> list[Target]:
    """A GPU's schedule cannot run on llvm, and what is lowered for the CPU runs only there."""
    if not schedules.is_for_a_gpu(program.module):
        on_the_cpu = [target for target in asked if target.kind == "llvm"] or [LLVM]
        return on_the_cpu if program.is_lowered or program.is_for_the_cpu else list(asked)
    return list(dict.fromkeys(gpu_target(asked) if t.kind == "llvm" else t for t in asked))


def gpu_target(asked: Sequence[Target]) -> Target:
    """Choose where CUDA kernels run: on a device if there is one, and else emulated."""
    usable = (target for target in asked if target.kind == "cuda" and not target.missing_device)
    return next(usable, None) or _default_gpu()


@functools.cache
def _default_gpu() -> Target:
    if cuda_setup.has_driver() and not (cuda := _resolve(["cuda"])[0]).missing_device:
        return cuda
    return _resolve([EMULATED_CUDA])[0]


def _resolve(
    names: Iterable[str], on_a_server: Callable[[str], Target] | None = None, is_asked: bool = False
) -> list[Target]:
    targets = []
    for name in dict.fromkeys(name.strip() for name in names):
        if on_a_server and not devices.is_emulated(name):
            targets.append(on_a_server(name))
        else:
            targets.append(LLVM if name == LLVM.name else _resolved(name, is_asked))
    return targets


def _resolved(name: str, is_asked: bool) -> Target:
    if devices.is_emulated(name):
        target = devices.resolve(name)
        return replace(target, missing_device=target.missing_device or _why_no_emulation())
    # Looking for a device starts CUDA, which this process must not do if its forks are to.
    if CAN_FORK and not cuda_setup.has_started():
        with suppress(NoChild):
            return run_in_child(
                lambda report: _if_it_compiles(name, is_asked), print, None, quiet=True
            )
    return _if_it_compiles(name, is_asked)


def _if_it_compiles(name: str, is_asked: bool) -> Target:
    target = devices.resolve(name)
    if target.kind != "cuda" or target.missing_device:
        return target
    if (problem := devices.why_no_kernel_compiles(target)) and is_asked:
        raise UsageError(problem)
    return replace(target, missing_device=problem)


@functools.cache
def _why_no_emulation() -> str | None:
    """Try the emulator. That compiles its runtime now, outside the time limit of any check."""

    def attempt(report: Report) -> str | None:
        try:
            emulator.install(None)
        except emulator.CannotEmulate as reason:
            return str(reason)
        return None

    if not CAN_FORK:
        return "emulation needs Linux's fork"
    try:
        return run_in_child(attempt, print, None, quiet=True)
    except NoChild as refusal:
        return f"emulation needs a child process, and none could start: {refusal}"
    except ChildDied:
        return "the emulator does not start with this TVM"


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
