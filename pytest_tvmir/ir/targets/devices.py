"""Turn what the user called a target into one that TVM accepts, and look for its device."""

from __future__ import annotations

import difflib
import json
import platform
from dataclasses import replace
from typing import Any

import tvm
from tvm import te

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.targets import EMULATED_CUDA, Target
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import overlay, releases
from pytest_tvmir.ir.programs.tir import TirProgram
from pytest_tvmir.ir.targets import cuda_setup, emulator

# With no device to ask, TVM assumes sm_50, which CUDA 13 rejects. This is the first with bfloat16.
DEFAULT_CUDA_ARCH = "sm_80"
_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
# LLVM's names of the extensions that it uses for plain arithmetic start like this. A CPU's model
# also implies extensions for the operating system, which a virtual machine often hides.
_GENERATED_INSTRUCTIONS = (
    *("sse", "ssse", "avx", "amx", "fma", "f16c", "xop", "gfni"),
    *("bmi", "tbm", "lzcnt", "popcnt", "movbe", "egpr", "ndd"),
    *("sve", "sme", "dotprod", "i8mm", "bf16", "fullfp16"),
)


def resolve(name: str) -> Target:
    """Give a target of this machine. This may start CUDA in this process."""
    if is_emulated(name):
        target = with_arch(name, DEFAULT_CUDA_ARCH)
        missing = emulator.missing_compiler()
        return replace(target, missing_device=missing, is_emulated=True, is_gpu=False)
    arch = DEFAULT_CUDA_ARCH
    if _config(name).get("kind") == "cuda" and tvm.cuda().exist:
        arch = str(releases.make_target("cuda").attrs["arch"])
    target = with_arch(name, arch)
    return replace(target, missing_device=_why_not_runnable(releases.make_target(target.spec)))


def with_arch(name: str, arch: str) -> Target:
    """Spell out CUDA's architecture if the name has none, since a fork cannot ask the device."""
    config, spec = _config(name), name
    if is_emulated(name) or (config.get("kind") == "cuda" and "arch" not in config):
        spec = json.dumps({**config, "kind": "cuda", "arch": config.get("arch", arch)})
    with Attempt() as attempt:
        target = releases.make_target(spec)
    if attempt.error:
        raise UsageError(_unknown(name, attempt.error))
    if "mcpu" in config and target.kind.name == "llvm":
        _require_a_known_cpu(str(config["mcpu"]), target)
    return Target(name, str(target.kind.name), spec, is_gpu="gpu" in target.keys)


def _require_a_known_cpu(cpu: str, target: Any) -> None:
    """TVM would build for a generic CPU instead, and the run would say nothing of this one."""
    is_known = tvm.get_global_func("target.llvm_is_valid_cpu", allow_missing=True)
    triple = str(target.attrs.get("mtriple", "")) or tvm.target.codegen.llvm_get_system_triple()
    if is_known and cpu not in ("", "generic") and not is_known(cpu, triple):
        raise UsageError(f"this TVM's LLVM knows no CPU {cpu!r} for {triple}")


def chooses_instructions(target: Any) -> bool:
    """Say whether an llvm target asks for more than any CPU of its architecture has."""
    return bool(target.attrs.get("mcpu") or target.attrs.get("mattr"))


def why_no_kernel_compiles(target: Target) -> str | None:
    """With a device, TVM compiles as it builds, and needs a compiler and headers for that."""
    source = te.placeholder((1,))
    function = te.create_prim_func([source, te.compute((1,), lambda i: source[i])])
    with Attempt() as attempt, cuda_setup.headers_for(target):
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
        return _why_not_on_this_cpu(target)
    if releases.device_of(target).exist:
        return None
    if kind != "cuda":
        return f"TVM finds no {kind} device"
    if not cuda_setup.has_driver():
        return "there is no CUDA device (no NVIDIA driver, libcuda.so.1, is installed)"
    if cause := cuda_setup.load_runtime(overlay.folder_of_loaded_libraries()):
        return f"TVM's CUDA runtime does not load: {cause} (the extra [cuda] has what it needs)"
    if not tvm.runtime.enabled("cuda"):
        return "this TVM was built without CUDA"
    return "there is no CUDA device"


def _why_not_on_this_cpu(target: Any) -> str | None:
    theirs = _machine(str(target.attrs.get("mtriple", "")).partition("-")[0])
    ours = _machine(platform.machine())
    if theirs not in ("", ours):
        return f"its code is for {theirs}, and this machine is {ours}"
    if not chooses_instructions(target):
        return None
    features = map(str, tvm.target.codegen.llvm_get_cpu_features(target))
    needed = {feature for feature in features if feature.startswith(_GENERATED_INSTRUCTIONS)}
    needed |= {str(each)[1:] for each in target.attrs.get("mattr", ()) if each.startswith("+")}
    host = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    lacking = sorted(needed & {str(name) for name, is_there in host.items() if not int(is_there)})
    return f"this CPU lacks {', '.join(lacking)}" if lacking else None


def _machine(name: str) -> str:
    return _MACHINE_ALIASES.get(name.lower(), name.lower())
