"""Turn TVM's CUDA source into C++ for the emulator, and write the launcher of each kernel.

Every line keeps its number, so that a finding can name it. The translation relies on how TVM prints
a function: its signature on one line, and then one statement on each line.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate

_FUNCTION = re.compile(
    r'extern "C" (?P<kind>__global__|__device__) .*?'
    r"(?:__launch_bounds__\((?P<bound>\d+)[^)]*\) )?(?P<name>\w+)\((?P<parameters>[^()]*)\) \{"
)
_ARRAY = re.compile(
    r"(?!return )(?P<dynamic>extern )?(?P<shared>__shared__ )?(?:(?:alignas|__align__)\(\d+\) )?"
    r"(?P<type>\w[\w:<>, ]*\**) (?P<name>\w+)\[(?P<length>\d*)\];"
)
_ASM = re.compile(r"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\(")
_VOLATILE = re.compile(r"\bvolatile ")
_VECTOR_ACCESS = re.compile(r"\*\((\w+)\*\)\(")
_INDEX = re.compile(r"\b(threadIdx|blockIdx)\b")
_CALL_OR_ACCESS = re.compile(r"\w\(|\[|->|(?<![\w)])\*(?! )")
_LOOP_CONDITION = re.compile(r"^(for \([^;]*;|while \()")
_DIVISION = re.compile(
    r"""(?P<text> "(?:\\.|[^"\\])*" | /\*.*?\*/ | //.* )
    | [/%] (?! = | \ ?(?:\(\w+\))?[1-9] )  # A positive literal is a safe divisor.
    """,
    re.VERBOSE,
)

# A function reads the indices once, since a call for each use is slow to compile and to run.
_COPY_INDICES = " const auto threadIdx_copy = threadIdx, blockIdx_copy = blockIdx;"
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


@dataclass(frozen=True)
class KernelParameter:
    type: str
    name: str


@dataclass
class Kernel:
    name: str
    line: int
    parameters: list[KernelParameter]
    launch_bound: int | None
    shared_sizes: list[str] = field(default_factory=list)
    """The bytes of each static shared array, as C++."""


def translate(source: str) -> tuple[str, list[Kernel]]:
    """Return the C++ for some CUDA source, and the kernels that it defines."""
    # Nothing is optimised, so `volatile` has no work to do, and our classes need not allow for it.
    lines = _VOLATILE.sub("", _ASM.sub("EMULATOR_ASM(", source)).split("\n")
    kernels: list[Kernel] = []
    function: Kernel | None = None
    at_statement = False
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if signature := _FUNCTION.fullmatch(text):
            function = _kernel(signature, number)
            at_statement = True
            lines[number - 1] += _COPY_INDICES
            if signature["kind"] == "__global__":
                kernels.append(function)
        elif line == "}":
            function = None
        elif function and text and not text.startswith(("#", "//")):
            if at_statement and not text.startswith(("}", "else")):
                lines[number - 1] = _statement(text, number, function)
            elif text.startswith("} else if ("):
                marked = text.replace("(", f"(emulator::at_line({number}), ", 1)
                lines[number - 1] = _expressions(marked)
            at_statement = text.endswith((";", "{", "}"))
    return "\n".join(lines), kernels


def _kernel(signature: re.Match[str], line: int) -> Kernel:
    declarations = signature["parameters"].replace(" __restrict__", "").split(", ")
    parameters = [KernelParameter(*each.rsplit(" ", 1)) for each in declarations if " " in each]
    bound = int(signature["bound"]) if signature["bound"] else None
    return Kernel(signature["name"], line, parameters, bound)


def _statement(text: str, line: int, function: Kernel) -> str:
    mark = f"emulator::at_line({line})"
    if array := _ARRAY.fullmatch(text):
        return f"{mark}; {_declaration(array, line, function)}"
    if _LOOP_CONDITION.match(text):
        return _LOOP_CONDITION.sub(rf"\1 {mark},", _expressions(text))
    return f"{mark}; {_expressions(text)}" if _CALL_OR_ACCESS.search(text) else _expressions(text)


def _declaration(array: re.Match[str], line: int, function: Kernel) -> str:
    """Turn an array into a pointer to the runtime's memory, which has known bounds."""
    name, element = array["name"], array["type"]
    size = f"sizeof({element}) * {array['length']}"
    if array["dynamic"]:
        memory = f'dynamic_shared_array("{name}")'
    elif array["shared"]:
        memory = f'shared_array({line}, "{name}", {size})'
        function.shared_sizes.append(size)
    else:
        memory = f'local_array({line}, "{name}", {size})'
    return f"auto* {name} = static_cast<{element}*>(emulator::{memory});"


def _expressions(text: str) -> str:
    """Keep divisions from trapping, check the alignment of vectors, and use the copied indices."""
    text = _DIVISION.sub(lambda found: found["text"] or f"/ emulator::NoTrap() {found[0]}", text)
    text = _VECTOR_ACCESS.sub(r"*emulator::aligned<\1>(", text)
    return _INDEX.sub(r"\1_copy", text)


def launcher(kernel: Kernel, tags: Sequence[str], source: int, capability: int) -> str:
    """Write the function that TVM calls with a kernel's arguments and launch parameters.

    `tags` names the launch parameters, and `source` is the number of the kernel's source.
    """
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


def _value(parameter: KernelParameter, place: int) -> str:
    if parameter.type.endswith("*"):
        return f"static_cast<{parameter.type}>(arguments[{place}].pointer)"
    return f"emulator::scalar<{parameter.type}>(arguments[{place}])"


def _max_shared_kib(capability: int) -> int:
    return _SHARED_KIB[max(known for known in _SHARED_KIB if known <= capability)]
