"""Write the function by which TVM's host code launches a kernel.

It is called with the kernel's arguments, and then a value for each of its launch parameters.
"""

from __future__ import annotations

from collections.abc import Sequence

from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate
from pytest_tvmir.ir.targets.emulator.translation import Kernel, Parameter

_GRID = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
_BLOCK = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_DYNAMIC_SHARED = "tir.use_dyn_shared_memory"

# The most that a block may ask for, by compute capability.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 120: 99}

_LAUNCHER = """
EMULATOR_UNCHECKED static void emulator_call_{name}(const emulator::Argument* arguments) {{
  {name}({values});
}}

extern "C" EMULATOR_UNCHECKED __attribute__((visibility("default")))
int __tvm_ffi_{name}(void*, const emulator::Argument* arguments, int, void*) {{
  const char* names[] = {{{names}}};
  return emulator::launch({{
      {source}, "{name}", emulator_call_{name}, arguments, {count}, names, {{{grid}}}, {{{block}}},
      {dynamic_shared}, {static_shared}, {max_shared}, {max_threads}, {line}}});
}}
"""


def launcher(kernel: Kernel, tags: Sequence[str], source: int, capability: int) -> str:
    """`tags` names the launch parameters, and `source` is the number of the kernel's source."""
    if unknown := [tag for tag in tags if tag not in (*_GRID, *_BLOCK, _DYNAMIC_SHARED)]:
        raise CannotEmulate(f"kernel {kernel.name} is launched with {', '.join(unknown)}")
    count = len(kernel.parameters)
    given = {tag: f"arguments[{place}].integer" for place, tag in enumerate(tags, count)}
    names = [f'"{each.name}"' if each.type.endswith("*") else "0" for each in kernel.parameters]
    return _LAUNCHER.format(
        name=kernel.name,
        values=", ".join(_value(each, place) for place, each in enumerate(kernel.parameters)),
        names=", ".join(names or ["0"]),
        source=source,
        count=count,
        grid=", ".join(given.get(tag, "1") for tag in _GRID),
        block=", ".join(given.get(tag, "1") for tag in _BLOCK),
        dynamic_shared=given.get(_DYNAMIC_SHARED, "0"),
        static_shared=" + ".join(kernel.shared_sizes) or "0",
        max_shared=_max_shared_kib(capability) * 1024,
        max_threads=kernel.launch_bound or "INT64_MAX",
        line=kernel.line,
    )


def _value(parameter: Parameter, place: int) -> str:
    if parameter.type.endswith("*"):
        return f"static_cast<{parameter.type}>(arguments[{place}].pointer)"
    return f"emulator::scalar<{parameter.type}>(arguments[{place}])"


def _max_shared_kib(capability: int) -> int:
    return _SHARED_KIB[max(known for known in _SHARED_KIB if known <= capability)]
