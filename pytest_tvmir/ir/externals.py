"""What a module needs from outside itself."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from typing import Any

import tvm

from pytest_tvmir.ir.releases import attrs_dict, kind_of
from pytest_tvmir.ir.walking import op_name, walk

_PACKED_CALLS = ("tir.tvm_call_packed", "tir.tvm_call_cpacked", "tir.tvm_call_packed_lowered")
_C_CALLS = ("tir.call_extern", "tir.call_pure_extern")
_DEVICE_ONLY = ("vm.builtin.cuda_graph", "runtime.disco.")


def missing_functions(module: Any) -> list[str]:
    """Those that it calls, and that neither it nor this process has."""
    own = {str(var.name_hint) for var in module.functions}
    own |= {str(attrs_dict(f.attrs).get("global_symbol")) for f in module.functions.values()}
    libraries = attrs_dict(module.attrs).get("external_mods", ())
    missing = set()
    for node in walk(list(module.functions.values())):
        if node.kind == "ExternFunc" and not libraries:
            name, is_packed = str(node["global_symbol"]), True
        elif op_name(node) in _PACKED_CALLS + _C_CALLS and kind_of(node["args"][0]) == "StringImm":
            name, is_packed = str(node["args"][0].value), op_name(node) in _PACKED_CALLS
        else:
            continue
        if is_packed:
            is_there = tvm.get_global_func(name, allow_missing=True) is not None
        else:
            is_there = name.startswith("TVM") or hasattr(ctypes.pythonapi, name)
        missing |= set() if is_there or name in own else {name}
    return sorted(missing)


def has_packed_calls(module: Any) -> bool:
    nodes = walk(list(module.functions.values()))
    return any(node.kind == "ExternFunc" or op_name(node) in _PACKED_CALLS for node in nodes)


def other_devices(module: Any, kind: str) -> list[str]:
    """The kinds of target that it names, other than the host's and this one."""
    return sorted(set(_devices(module)) - {"llvm", kind})


def _devices(module: Any) -> Iterator[str]:
    for device in dict(module.global_infos or {}).get("vdevice", ()):
        is_second = int(device.vdevice_id) > 0 and device.target.kind.name != "llvm"
        yield f"{'a second ' * is_second}{device.target.kind.name}"
    for function in module.functions.values():
        if compiler := attrs_dict(function.attrs).get("Compiler"):  # Relay's offloading.
            yield f"the external compiler {compiler}"
        if (target := attrs_dict(function.attrs).get("target")) is not None:
            triple = str(target.attrs.get("mtriple", "")).partition("-")[0]
            yield triple if triple not in ("", platform.machine()) else str(target.kind.name)
    for node in walk(list(module.functions.values())):
        name = str(node["global_symbol"]) if node.kind == "ExternFunc" else op_name(node) or ""
        if name.startswith(_DEVICE_ONLY):
            yield "CUDA graphs" if "cuda_graph" in name else "several GPUs"
