"""Decide which targets a run checks."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.targets import EMULATED_CUDA, LLVM, Target
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import cuda_driver, devices, emulator, schedules
from pytest_tvmir.isolation.child import ChildDied, Report, run_in_child
from pytest_tvmir.isolation.forking import CAN_FORK, NoChild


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
        has_cuda = cuda_driver.has_driver() and on_a_server is None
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
    if cuda_driver.has_driver() and not (cuda := _resolve(["cuda"])[0]).missing_device:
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
    if CAN_FORK and not cuda_driver.has_started():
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
