"""Put the emulator in the place of TVM's cuda device and of the last step of its CUDA build."""

from __future__ import annotations

import ctypes
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tvm

from pytest_tvmir.ir.targets.emulator import compiler, findings, library, modules
from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate, KernelFault

_CODE_GENERATOR = "target.build.cuda"
_MOST_SECONDS_TO_REPORT = 1.0


class _Emulator:
    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline
        self._generate = tvm.get_global_func(_CODE_GENERATOR, allow_missing=True)
        if self._generate is None:
            raise CannotEmulate("this TVM generates no CUDA code")
        self._runtime_path = library.cached_runtime(deadline)
        try:
            self._runtime = ctypes.CDLL(str(self._runtime_path))
        except OSError as error:
            raise CannotEmulate(f"the emulator's runtime does not load: {error}") from None
        self._sources: list[str] = []
        self._refusal: CannotEmulate | None = None
        # A TVM that has CUDA would otherwise compile the source for a GPU as it generates it.
        os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
        self._runtime.emulator_install_device()
        tvm.register_global_func(_CODE_GENERATOR, self._build, override=True)

    def stop_at(self, deadline: float | None) -> None:
        self._deadline = deadline
        seconds = math.inf if deadline is None else deadline
        self._runtime.emulator_set_deadline(ctypes.c_double(seconds))

    def take_error(self) -> CannotEmulate | KernelFault | None:
        refusal, self._refusal = self._refusal, None
        return findings.take(self._runtime, self._sources) or refusal

    def _build(self, device_module: Any, target: Any) -> Any:
        source = str(self._generate(device_module, target).inspect_source())
        self._sources.append(source)
        try:
            capability = modules.capability_of(target)
            code = modules.code_for(source, len(self._sources) - 1, device_module, capability)
            return modules.load(code, capability, self._runtime_path, self._deadline)
        except CannotEmulate as refusal:
            self._refusal = refusal  # TVM's FFI may hand on only its text.
            raise


_installed: _Emulator | None = None


def install(deadline: float | None) -> None:
    """Emulate CUDA for the rest of this process, which should be a child that is thrown away.

    `deadline` is a value of time.monotonic(). Raises CannotEmulate where the emulator cannot work.
    """
    global _installed
    if reason := compiler.missing_compiler():
        raise CannotEmulate(reason)
    if deadline is not None:  # The child is killed then, so it has to give up a little sooner.
        deadline -= min(_MOST_SECONDS_TO_REPORT, max(deadline - time.monotonic(), 0) / 5)
    if _installed is None:  # Or else this is the child of a child, which has a deadline of its own.
        _installed = _Emulator(deadline)
    _installed.stop_at(deadline)


@contextmanager
def reporting() -> Iterator[None]:
    """Raise the emulator's own exception, in place of what TVM made of it."""
    try:
        yield
    finally:
        if _installed is not None and (error := _installed.take_error()):
            raise error from None
