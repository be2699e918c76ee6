"""Start a repro script from IR that a test gave, in TVMScript."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends.script_start import UNPACK, UNPACK_IMPORTS, ScriptStart, spelled
from pytest_tvmir.ir import scripts
from pytest_tvmir.ir.passes import Application
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import Lifted
from pytest_tvmir.ir.releases import make_target
from pytest_tvmir.tensors.comparison import as_array
from pytest_tvmir.tensors.literals import Verbatim
from pytest_tvmir.tensors.signatures import Parameter

_IMPORTS = (*UNPACK_IMPORTS, "import textwrap", "import tvm.script")
_DECLARATION = re.compile(r"(?m)^ +(\w+): (R\.(?:(?! = ).)*[^,\n])\n")
_HOLDER = "@R.function\ndef holder({name}: {type}):\n    return {name}"
_HELPERS = """def parse(text, *constants, **undefined):
    constants = [relax.const(constant, str(constant.dtype)) for constant in constants]
    names = dict(tvm.script.parser.core.entry._default_globals(), **undefined)
    names["metadata"] = dict.fromkeys(["relax.expr.Constant", "ir.GenericConst"], constants)
    return tvm.script.from_source(textwrap.dedent(text), names, check_well_formed=False)


"""


@dataclass(frozen=True)
class ModuleScript:
    """What a repro script is to show of a module."""

    program: Program
    target: Target | None = None
    """It is None if the check failed before a build."""
    arguments: Sequence[Any] | None = None
    """It is None if the check failed before it had inputs."""
    expected: Sequence[Any] = ()
    keeps_dtypes: bool = True
    before: Program | None = None
    applications: Sequence[Application] = ()
    """The passes that lead from `before` to `program`."""

    def start(self, applies_passes: bool) -> ScriptStart:
        """Write the start of the script. Raise if the IR, passes or data cannot be written down."""
        program = self.program
        setup = _HELPERS + UNPACK
        if applies_passes:
            if self.before:
                setup += f"before = {_parsing(self.before.module)}\n"
            conversion = "mod = before.clone()\n"
            conversion += "".join(map(scripts.applying, self.applications))
        else:
            names = ", ".join(application.name for application in self.applications)
            if names:
                setup += (
                    f"# What {names!a} made of it. To see a fix, apply the passes here instead.\n"
                )
            setup += f"after = {_parsing(self._as_built())}\n"
            conversion = "mod = after\n"
        if self.arguments is not None:
            setup += f"inputs = {spelled(tuple(program.all_arguments(self.arguments)))}\n"
        if self.expected:
            setup += f"expected = {spelled([np.asarray(as_array(e)) for e in self.expected])}\n"
        return _ModuleStart(
            _IMPORTS,
            setup,
            conversion,
            self.expected,
            program,
            has_inputs=self.arguments is not None,
            keeps_dtypes=self.keeps_dtypes,
            arguments=self.arguments or (),
        )

    def _as_built(self) -> Any:
        if not self.target:
            return self.program.module
        samples = [] if self.arguments is None else [self.arguments]
        return self.program.as_built(samples, make_target(self.target.spec))


@dataclass(frozen=True)
class _ModuleStart(ScriptStart):
    arguments: Sequence[Any] = ()

    def run_lines(self, prefix: str) -> str:
        assert self.program is not None
        return _run_lines(self.program, self.arguments, prefix)


def _run_lines(program: Program, given: Sequence[Any], prefix: str) -> str:
    lines = ["values = on(device, inputs)"]
    arguments = "values"

    def named(parameter: Parameter, name: str) -> Any:
        fields = [named(field, f"{name}[{n}]") for n, field in enumerate(parameter.fields)]
        return tuple(fields) if parameter.kind == "tuple" else Verbatim(name)

    def lift(lifted: Lifted, weights: list[Any]) -> Any:
        call = f"executable[{lifted.name!r}](*on(device, {spelled(tuple(weights))}))"
        lines.append(f"lifted = {call}")
        return named(lifted.result, "lifted")

    if calling := program.calling():
        rearranged = calling.arguments(program.all_arguments(given), lift)
        arguments = f"on(device, {spelled(tuple(rearranged))})"
    outputs = ["returned"] if program.function_kind == "Function" else []
    outputs += (f"values[{place}]" for place in program.shown())
    lines.append(f"{prefix}returned = executable[{program.entry_name()!r}](*{arguments})")
    return "\n".join([*lines, f"actual = flat([{', '.join(outputs)}])\n"])


def _parsing(module: Any) -> str:
    """Return Python code that parses the module from its TVMScript."""
    text, constants = scripts.script_of(module)
    # The printer declares a variable that nothing defines, in a way that the parser refuses.
    undefined = [
        f"{name}=parse({_HOLDER.format(name=name, type=type)!r}).params[0]"
        for name, type in dict(_DECLARATION.findall(text)).items()
    ]
    text = _DECLARATION.sub("", text)
    is_plain = "'''" not in text and text.replace("\n", "").isprintable()
    quoted = f"r'''\n{text}\n'''" if is_plain else repr(text)
    return f"parse({', '.join([quoted, *map(spelled, constants), *undefined])})"
