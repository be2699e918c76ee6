"""Turn what the user called a target into one that TVM accepts, and look for its device."""

from __future__ import annotations

import difflib
import json
import platform
from pathlib import Path
from typing import Any

import tvm
from tvm import te

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.core.targets import EMULATED_CUDA, Target
from pytest_tvmir.ir import overlay, releases
from pytest_tvmir.ir.programs.tir import TirProgram
from pytest_tvmir.ir.targets import cuda_driver, cuda_toolkit, emulator

# With no device to ask, TVM assumes sm_50, which CUDA 13 rejects. This is the first with bfloat16.
DEFAULT_CUDA_ARCH = "sm_80"
_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


def resolve(name: str) -> Target:
    """May start CUDA in this process."""
    config = _config(name)
    emulated = is_emulated(name)
    spec = name
    if emulated or (config.get("kind") == "cuda" and "arch" not in config):
        # Spelled out, since a fork that builds cannot ask the device.
        has_device = not emulated and tvm.cuda().exist
        arch = (
            f"sm_{tvm.cuda().compute_version.replace('.', '')}" if has_device else DEFAULT_CUDA_ARCH
        )
        spec = json.dumps({**config, "kind": "cuda", "arch": config.get("arch", arch)})
    with Attempt() as attempt:
        target = releases.make_target(spec)
    if attempt.error:
        raise UsageError(_unknown(name, attempt.error))
    missing = emulator.missing_compiler() if emulated else _why_not_runnable(target)
    return Target(
        name, str(target.kind.name), spec, missing, emulated, "gpu" in target.keys and not emulated
    )


def why_no_kernel_compiles(target: Target) -> str | None:
    """With a device, TVM compiles as it builds, and needs a compiler and headers for that."""
    source = te.placeholder((1,))
    function = te.create_prim_func([source, te.compute((1,), lambda i: source[i])])
    with Attempt() as attempt, cuda_toolkit.headers_for(target):
        TirProgram(tvm.IRModule({"main": function})).build(releases.make_target(target.spec))
    if attempt.error:
        return (
            f"there is a CUDA device, but no kernel compiles: {attempt.cause}. "
            "Install the extra [cuda], or a CUDA toolkit"
        )
    return None


def has_code_generator(kind: str) -> bool:
    return tvm.get_global_func(f"target.build.{kind}", allow_missing=True) is not None


def is_emulated(name: str) -> bool:
    return _config(name).get("kind") == EMULATED_CUDA


def _config(name: str) -> dict[str, Any]:
    try:
        config = json.loads(name)
    except ValueError:
        config = {"kind": name}
    return config if isinstance(config, dict) else {}


def _unknown(name: str, error: Exception) -> str:
    known = [
        EMULATED_CUDA,
        *map(str, tvm.target.Target.list_kinds()),
        *map(str, tvm.target.list_tags() or ()),
    ]
    if nearest := difflib.get_close_matches(name.lower(), known, n=1):
        return f"unknown target {name!r}; did you mean {nearest[0]!r}?"
    cause = str(error).strip().rpartition("\n")[2]
    return f"unknown target {name!r}: give a kind such as llvm or cuda, a tag, or JSON. {cause}"


def _why_not_runnable(target: Any) -> str | None:
    kind = str(target.kind.name)
    if kind == "llvm":
        theirs = _machine(str(target.attrs.get("mtriple", "")).partition("-")[0])
        ours = _machine(platform.machine())
        return (
            f"its code is for {theirs}, and this machine is {ours}"
            if theirs not in ("", ours)
            else None
        )
    if releases.device_of(target).exist:
        return None
    if kind != "cuda":
        return f"TVM finds no {kind} device"
    if not cuda_driver.has_driver():
        return "there is no CUDA device (no NVIDIA driver, libcuda.so.1, is installed)"
    if cause := cuda_driver.load_runtime(overlay.installed_package() or Path()):
        return f"TVM's CUDA runtime does not load: {cause} (the extra [cuda] has what it needs)"
    if not tvm.runtime.enabled("cuda"):
        return "this TVM was built without CUDA"
    return "there is no CUDA device"


def _machine(name: str) -> str:
    return _MACHINE_ALIASES.get(name.lower(), name.lower())
