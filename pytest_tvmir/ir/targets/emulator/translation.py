"""Turn TVM's CUDA source into C++ for the emulator, keeping every line's number.

This leans on how TVM prints a function: its signature on one line, then a statement a line.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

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

# Read once a function, since a call for each use is slow to compile and to run.
_COPY_INDICES = " const auto threadIdx_copy = threadIdx, blockIdx_copy = blockIdx;"


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str


@dataclass
class Kernel:
    name: str
    line: int
    parameters: list[Parameter]
    launch_bound: int | None
    shared_sizes: list[str] = field(default_factory=list)
    """The bytes of each static shared array, as C++."""


def translate(source: str) -> tuple[str, list[Kernel]]:
    # Nothing is optimised, so `volatile` has no work to do, and our classes need not allow for it.
    lines = _VOLATILE.sub("", _ASM.sub("EMULATOR_ASM(", source)).split("\n")
    kernels: list[Kernel] = []
    function: Kernel | None = None
    at_statement = False
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if signature := _FUNCTION.fullmatch(text):
            function, at_statement = _kernel(signature, number), True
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
    parameters = [Parameter(*each.rsplit(" ", 1)) for each in declarations if " " in each]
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
    """An array becomes a pointer to the runtime's memory, which has known bounds."""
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
    text = _DIVISION.sub(lambda found: found["text"] or f"/ emulator::NoTrap() {found[0]}", text)
    text = _VECTOR_ACCESS.sub(r"*emulator::aligned<\1>(", text)
    return _INDEX.sub(r"\1_copy", text)
