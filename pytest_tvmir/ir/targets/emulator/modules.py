"""Make a loaded library of kernels from the CUDA source of one build."""

from __future__ import annotations

import ctypes
import re
import tempfile
from pathlib import Path
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.targets.emulator import compiler, launchers, translation
from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate

KERNEL_FLAGS = (
    "-O0",  # Every access in the source is made, and it is the quickest to compile.
    "-fsanitize=thread",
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
_KERNEL_LAUNCH = 2  # Of TVM's calling conventions.
_OLDEST_CAPABILITY = 70


def code_for(source: str, number: int, device_module: Any, capability: int) -> str:
    """The C++ for `source`, which TVM generated from the PrimFuncs of `device_module`."""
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
        parts.append(launchers.launcher(by_name[name], tags, number, capability))
    return "\n".join(parts)


def capability_of(target: Any) -> int:
    """80 for sm_80."""
    arch = re.match(r"sm_(\d+)", str(target.attrs.get("arch", "")))
    if arch is None or int(arch[1]) < _OLDEST_CAPABILITY:
        raise CannotEmulate(f"the emulator needs an arch of sm_{_OLDEST_CAPABILITY} or later")
    return int(arch[1])


def load(code: str, capability: int, runtime: Path, deadline: float | None) -> Any:
    # The name must be new to the process, or the loader gives the library that it has already.
    with tempfile.TemporaryDirectory(prefix="tvmir-kernels-") as folder:
        library = str(Path(folder, "kernels.so"))
        flags = [*KERNEL_FLAGS, "-w", f"-D__CUDA_ARCH__={capability * 10}"]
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
