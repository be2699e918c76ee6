"""Put the emulator in the place of TVM's cuda device and of the last step of its CUDA build."""

from __future__ import annotations

import ctypes
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.targets.emulator import compiler, errors, translation
from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate, KernelFault

_CODE_GENERATOR = "target.build.cuda"
# The emulator stops up to this long before a deadline. More would cut a run short for nothing.
_MOST_SECONDS_TO_REPORT = 1.0
_KERNEL_FLAGS = (
    "-O0",  # Every access in the source is made, and it is the quickest to compile.
    "-fsanitize=thread",  # Makes each access call a hook, which runtime/hooks.cc defines.
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",  # Keeps the sanitizer's own library out.
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fno-threadsafe-statics",
    "-fvisibility-inlines-hidden",
    "-includeprelude.h",
)
_KERNEL_LAUNCH = 2  # This is kDeviceKernelLaunch in TVM's CallingConv.
_OLDEST_CAPABILITY = 70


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


class _Emulator:
    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline
        self._generate = tvm.get_global_func(_CODE_GENERATOR, allow_missing=True)
        if self._generate is None:
            raise CannotEmulate("this TVM generates no CUDA code")
        self._runtime_path = compiler.cached_runtime(deadline)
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
        refusal = self._refusal
        self._refusal = None
        return errors.take(self._runtime, self._sources) or refusal

    def _build(self, device_module: Any, target: Any) -> Any:
        source = str(self._generate(device_module, target).inspect_source())
        self._sources.append(source)
        try:
            capability = _capability_of(target)
            code = _code_for(source, len(self._sources) - 1, device_module, capability)
            return _load(code, capability, self._runtime_path, self._deadline)
        except CannotEmulate as refusal:
            self._refusal = refusal  # TVM's FFI may hand on only its text.
            raise


def _code_for(source: str, number: int, device_module: Any, capability: int) -> str:
    """Return the C++ for `source`, which TVM generated from the PrimFuncs of `device_module`."""
    code, kernels = translation.translate(source)
    parts = ['#line 1 "kernels.cu"', code, '#line 1 "launchers"']
    by_name = {kernel.name: kernel for kernel in kernels}
    for var, function in device_module.functions.items():
        attrs = {releases.tir_name(k): v for k, v in releases.attrs_dict(function.attrs).items()}
        if int(attrs.get("calling_conv", 0)) != _KERNEL_LAUNCH:
            continue
        name = str(attrs.get("global_symbol", var.name_hint))
        if name not in by_name:
            raise CannotEmulate(f"the emulator cannot read the signature of kernel {name}")
        tags = [releases.tir_name(str(tag)) for tag in attrs.get("tir.kernel_launch_params", ())]
        parts.append(translation.launcher(by_name[name], tags, number, capability))
    return "\n".join(parts)


def _capability_of(target: Any) -> int:
    """Return a target's compute capability, such as 80 for sm_80."""
    arch = re.match(r"sm_(\d+)", str(target.attrs.get("arch", "")))
    if arch is None or int(arch[1]) < _OLDEST_CAPABILITY:
        raise CannotEmulate(f"the emulator needs an arch of sm_{_OLDEST_CAPABILITY} or later")
    return int(arch[1])


def _load(code: str, capability: int, runtime: Path, deadline: float | None) -> Any:
    # The name must be new to the process, or the loader gives the library that it has already.
    with tempfile.TemporaryDirectory(prefix="tvmir-kernels-") as folder:
        library = str(Path(folder, "kernels.so"))
        flags = [*_KERNEL_FLAGS, "-w", f"-D__CUDA_ARCH__={capability * 10}"]
        try:
            compiler.compile_library(code, [*flags, str(runtime), "-o", library], deadline)
            # Fails now for a missing function, and keeps the names in a finding loaded for good.
            ctypes.CDLL(library)
        except compiler.Rejected as error:
            raise CannotEmulate(f"g++ rejects the CUDA source: {error}") from None
        except OSError as error:
            reason = str(error).removeprefix(f"{library}: ")
            raise CannotEmulate(f"the compiled kernels do not load: {reason}") from None
        return tvm.get_global_func("ffi.ModuleLoadFromFile")(library)
