"""Write IR, passes and builds as Python source, for this release of TVM."""

from __future__ import annotations

import importlib
import pkgutil
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import tvm
from tvm import relax

from pytest_tvmir.core.targets import BYTECODE
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.passes import Application
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.releases import Node, identity, kind_of
from pytest_tvmir.ir.traces import Scheduling
from pytest_tvmir.tensors.comparison import Array

_TIR = releases.tir.__name__
_S_TIR = releases.s_tir.__name__
TENSOR = "tvm.runtime.tensor" if hasattr(tvm.runtime, "tensor") else "tvm.nd.array"
_SHAPE_MODULE = releases.Shape.__module__.partition("._")[0]
SHAPE_IMPORT = f"from {_SHAPE_MODULE} import {releases.Shape.__name__}"
if releases.Shape.__name__ != "Shape":
    SHAPE_IMPORT += " as Shape"
_passes_by_source: dict[str, Any] = {}


def script_of(module: Any) -> tuple[str, list[Array]]:
    """Return the TVMScript and the constants it omits, as `show_meta` crashes on some releases."""
    text = module.script()
    constants = {}

    def note(expr: Any) -> None:
        if kind_of(expr) == "Constant" and "metadata[" in relax.Tuple([expr]).script():
            constants[identity(expr)] = arrays.host_view(Node(expr)["value"]).copy()

    def place(var: Any) -> int:
        return text.find(f"def {var.name_hint}(")

    if "metadata[" in text:
        for var in sorted(module.functions, key=place):
            if kind_of(module[var]) == "Function":
                relax.analysis.post_order_visit(module[var], note)
    return re.sub(r"(?m)^#.*\n*", "", text).strip(), list(constants.values())


def parsed(text: str, constants: Sequence[Array]) -> Any:
    """Undo `script_of`."""
    script = importlib.import_module("tvm.script")
    prefixes = {"I": "ir", "R": "relax", "T": _TIR.removeprefix("tvm.")}
    names = {prefix: getattr(script, name) for prefix, name in prefixes.items()}
    tensors = [relax.const(arrays.to_runtime(array, tvm.cpu())) for array in constants]
    metadata = dict.fromkeys(re.findall(r'metadata\["([^"]+)"\]', text), tensors)
    return script.from_source(text, {**names, "metadata": metadata, "TypeVar": TypeVar})


def pass_from(source: str) -> Any:
    """Make a pass of an expression that starts with `tvm.`, which `applying` can then write."""
    if source not in _passes_by_source:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some passes are deprecated.
            _passes_by_source[source] = eval(source, {"tvm": tvm})
    return _passes_by_source[source]


def applying(application: Application) -> str:
    """Write the lines that apply a pass to `mod`, or raise ValueError.

    A pass does not tell its arguments, so one of TVM's is written with none if that does the same.
    """
    if isinstance(application.apply, Scheduling):
        return application.apply.source(application.before)
    for source, made in _passes_by_source.items():
        if made is application.apply:
            return f"mod = {source}(mod)\n"
    name = application.name.rpartition(".")[2]
    for owner in ("tvm.relax", _TIR, _S_TIR):
        with suppress(AttributeError, TypeError):
            made = pkgutil.resolve_name(f"{owner}.transform.{name}")()
            is_alike = application.after is None or releases.structural_equal(
                made(application.before.clone()), application.after
            )
            if made.info.name == application.name and is_alike:
                return f"mod = {owner}.transform.{name}()(mod)\n"
    raise ValueError(f"{name} cannot be written down")


def loading(program: Program | None) -> str:
    """Write the line, if one is needed, that makes `executable` ready to call."""
    is_relax = program is None or program.function_kind == "Function"
    return "executable = relax.VirtualMachine(executable, device)\n" if is_relax else ""


def well_formed(program: Program | None) -> str:
    """Write the line that checks that `mod` is well formed."""
    if program is None or program.function_kind == "Function":
        return "assert relax.analysis.well_formed(mod) is not False\n"
    owner = _S_TIR if hasattr(releases.s_tir.analysis, "verify_well_formed") else _TIR
    return f"{owner}.analysis.verify_well_formed(mod)\n"


def build_call(program: Program | None, is_for_a_gpu: bool, exec_mode: str = BYTECODE) -> str:
    """Write the call that builds `mod` for `target`."""
    if program and program.function_kind == "PrimFunc":
        owner = _TIR if hasattr(releases.tir, "build") else "tvm"
        return f"{owner}.build(mod, target=target)"
    options = ""
    if program and program.is_lowered:
        options += f", {releases.pipeline_keyword()}=relax.transform.AttachGlobalSymbol()"
    elif is_for_a_gpu and hasattr(relax, "get_default_pipeline"):
        options += f", {releases.pipeline_keyword()}=relax.get_default_pipeline(target)"
    if exec_mode != BYTECODE:
        options += f", exec_mode={exec_mode!r}"
    return f"relax.build(mod, target{options})"
