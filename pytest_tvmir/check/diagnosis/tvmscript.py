"""Write IR, and what it should give, as a standalone repro in TVMScript."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pytest_tvmir.check.diagnosis.repro import fails_alike
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError, SourceError
from pytest_tvmir.core.failure import Attachment, Failed, Failure, Stage
from pytest_tvmir.core.signature import Parameter
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends import script_parts
from pytest_tvmir.frontends.graph import Script
from pytest_tvmir.ir import arrays, scripts
from pytest_tvmir.ir.passes import Application
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import Lifted
from pytest_tvmir.ir.releases import make_target
from pytest_tvmir.tensors.comparison import Shape, Tolerance, as_array
from pytest_tvmir.tensors.literals import literal, wrapped

_SPELLED, _MOST_BYTES = 256, 2**22
_HEAD = """import base64
import zlib

import ml_dtypes
import numpy as np
import tvm
import tvm.script
from tvm import relax
{shape}


def parse(text, *constants):
    constants = [relax.const(constant, str(constant.dtype)) for constant in constants]
    names = {names}
    names["metadata"] = dict.fromkeys({keys!r}, constants)
    return tvm.script.from_source(text, names, check_well_formed=False)


def unpack(text, dtype, shape):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()


def on(device, value):
    if isinstance(value, tuple) and not isinstance(value, Shape):
        return tuple(on(device, item) for item in value)
    return {tensor}(value, device) if isinstance(value, np.ndarray) else value


def flat(value):
    if hasattr(value, "numpy") or not hasattr(value, "__len__") or isinstance(value, Shape):
        return [value.numpy() if hasattr(value, "numpy") else np.array(value)]
    return [leaf for item in value for leaf in flat(item)]


"""
_COMPARISON = """
assert len(actual) == len(expected), (len(actual), len(expected))
for got, wanted in zip(actual, expected):
    assert got.shape == wanted.shape{dtypes}, (got, wanted)
    np.testing.assert_allclose(got.astype(float), wanted.astype(float), {tolerances})
"""


class _Verbatim(str):
    __repr__ = str.__str__


@dataclass(frozen=True)
class Subject:
    """What a repro is to show."""

    failure: Failure
    program: Program
    arguments: Sequence[Any] = ()
    expected: Sequence[Any] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    before: Program | None = None
    applications: Sequence[Application] = ()
    """Those that lead from `before` to `program`."""
    left_out: Collection[str] | None = None
    """If `before` is the reference, the passes that its build leaves out."""


def with_script(subject: Subject, supervisor: Supervisor) -> Failure:
    """The failure with the first script that fails as it did, if there is one."""
    failure = subject.failure

    def search() -> None:
        for applies_passes in (True, False) if subject.before else (False,):
            with suppress(Exception):  # IR that TVMScript cannot hold, or data that is too large.
                script = _script(subject, applies_passes)
                if fails_alike(script, failure, supervisor):
                    supervisor.keep(Attachment("".join(script.values())))
                    return

    if (
        failure.kind is SourceError
        or subject.program.function_kind == "relay.Function"
        or supervisor.is_overdue
    ):
        return failure
    with suppress(Failed, CheckError):
        supervisor.aside(search)
    return replace(failure, repro=supervisor.kept)


def _script(subject: Subject, applies_passes: bool) -> Script:
    failure, program, before = subject.failure, subject.program, subject.before
    target, arguments = failure.target or LLVM, subject.arguments
    script = {Stage.SOURCE: _HEAD.format(**scripts.names_of_this_release())}
    if before and (applies_passes or subject.left_out is not None):
        module = (
            before.module
            if applies_passes
            else before.as_built([arguments], make_target(LLVM.spec))
        )
        script[Stage.SOURCE] += f"before = {_parsing(module)}\n"
    if before and applies_passes:
        script[Stage.PASS] = "mod = before.clone()\n" + "".join(
            f"mod = {scripts.constructor(a)}(mod)\n" for a in subject.applications
        )
    else:
        names = ", ".join(a.name for a in subject.applications)
        note = f"# What {names!a} made of it. To see a fix, apply the passes here instead.\n"
        module = (
            program.as_built([arguments], make_target(target.spec))
            if failure.target
            else program.module
        )
        script[Stage.SOURCE] += f"{note * bool(names)}mod = {_parsing(module)}\n"
    if failure.stage is Stage.WELL_FORMED:
        script[Stage.WELL_FORMED] = scripts.well_formed(program.function_kind)
    if failure.target is None:
        return script
    script[Stage.BUILD] = script_parts.build_lines(target, program=program)
    if target.missing_device:
        return script
    script[Stage.LOAD] = "device = tvm.device(target.get_target_device_type(), 0)\n"
    if program.function_kind == "Function":
        script[Stage.LOAD] += "executable = relax.VirtualMachine(executable, device)\n"
    script[Stage.RUN] = f"inputs = {_spelled(tuple(program.all_arguments(arguments)))}\n" + _run(
        program, arguments, "actual", target.is_emulated
    )
    if failure.stage is not Stage.COMPARE:
        return script
    if before and subject.left_out is not None and not target.is_emulated:
        expected = _the_module_before(before, subject.left_out)
    else:
        expected = (
            f"expected = {_spelled([np.asarray(as_array(leaf)) for leaf in subject.expected])}\n"
        )
    dtypes = "" if failure.is_in_values else " and got.dtype == wanted.dtype"
    tolerances = script_parts.tolerances(subject.expected, subject.tolerance)
    return {
        **script,
        Stage.COMPARE: expected + _COMPARISON.format(dtypes=dtypes, tolerances=tolerances),
    }


def _run(program: Program, given: Sequence[Any], result: str, is_emulated: bool = False) -> str:
    lines, arguments, calling = ["values = on(device, inputs)"], "values", program.calling()

    def named(parameter: Parameter, name: str) -> Any:
        fields = [named(field, f"{name}[{n}]") for n, field in enumerate(parameter.fields)]
        return tuple(fields) if parameter.kind == "tuple" else _Verbatim(name)

    def lift(lifted: Lifted, weights: list[Any]) -> Any:
        lines.append(
            f"lifted = executable[{lifted.name!r}](*on(device, {_spelled(tuple(weights))}))"
        )
        return named(lifted.result, "lifted")

    if calling:
        arguments = (
            f"on(device, {_spelled(tuple(calling.arguments(program.all_arguments(given), lift)))})"
        )
    call = f"executable[{program.entry_name()!r}](*{arguments})"
    shown = "".join(f" + flat(values[{place}])" for place in program.shown())
    lines += [
        "with emulator.reporting():\n    " * is_emulated + f"returned = {call}",
        f"{result} = "
        + (f"flat(returned){shown}" if program.function_kind == "Function" else shown[3:] or "[]"),
    ]
    return "\n".join(lines) + "\n"


def _the_module_before(before: Program, left_out: Collection[str]) -> str:
    load = "executable = relax.VirtualMachine(executable, device)\n" * (
        before.function_kind == "Function"
    )
    return (
        '\nmod, target, device = before, tvm.target.Target("llvm"), tvm.cpu()\n'
        f"with tvm.transform.PassContext(disabled_pass={sorted(left_out)!r}):\n"
        f"    executable = {scripts.build_call(before, False)}\n"
        f"{load}{_run(before, (), 'expected')}"
    )


def _parsing(module: Any) -> str:
    text, constants = scripts.script_of(module)
    is_plain = "'''" not in text and text.replace("\n", "").isprintable()
    quoted = f"r'''\n{text}\n'''" if is_plain else repr(text)
    return f"parse({', '.join([quoted, *map(_spelled, constants)])})"


def _spelled(value: Any) -> str:
    if isinstance(value, Shape):
        return f"Shape({list(value)})"
    if isinstance(value, list | tuple):
        items = "".join(f"{_spelled(item)}, " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if not isinstance(array := arrays.on_host(value), np.ndarray):
        return repr(value)
    if array.size <= _SPELLED:
        return wrapped(literal(array, "np"), "")
    packed = zlib.compress(array.tobytes())
    if len(packed) > _MOST_BYTES:
        raise ValueError("too large for a script")
    return f"unpack({base64.b64encode(packed).decode()!r}, {array.dtype.name!r}, {array.shape})"
