"""The lines that every repro script has."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.frontends.graph import Script
from pytest_tvmir.ir import scripts
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.releases import make_target
from pytest_tvmir.ir.targets import cuda_toolkit
from pytest_tvmir.tensors.comparison import Tolerance, as_array
from pytest_tvmir.tensors.dtypes import is_inexact

SPELLED_WEIGHTS = 256
_EMULATION = """
# The kernels run on the CPU, emulated by pytest-tvmir. To run them on a GPU instead, take out the
# emulator, and use compute-sanitizer: a bad access or a race may leave the values right.
from pytest_tvmir.ir.targets import emulator

emulator.install(None)"""
_COMPILATION = """
# With no device, TVM leaves the CUDA source uncompiled.
from tvm.support.nvcc import compile_cuda

modules = [getattr(executable, "mod", executable)]
for module in modules:
    modules.extend(module.imports)
    if module.kind == "cuda" and "__global__" in module.inspect_source():
        with target:
            compile_cuda(module.inspect_source(), target_format="cubin", compiler={compiler!r})"""


def keyword_options(options: Mapping[str, Any]) -> str:
    """Those of the importer's options that can be written down."""
    written = []
    for name, value in options.items():
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            continue
        written.append(f", {name}={value!r}")
    return "".join(written)


def from_module_on(
    failure: Failure, argument: str, weights_are_parameters: bool, comparison: str
) -> Script:
    """The parts that follow the import. `argument` makes a numpy array of the input `x`."""
    target, script = failure.target or LLVM, {}
    if failure.stage is Stage.WELL_FORMED:
        script[Stage.WELL_FORMED] = scripts.well_formed("Function")
    script[Stage.BUILD] = build_lines(target, weights_are_parameters)
    if target.missing_device:  # Running would fail for that reason, even once the bug is fixed.
        return script
    tensor = "tvm.runtime.tensor" if hasattr(tvm.runtime, "tensor") else "tvm.nd.array"
    script[Stage.LOAD] = (
        "device = tvm.device(target.get_target_device_type(), 0)\n"
        "vm = relax.VirtualMachine(executable, device)\n"
    )
    lines = [f"arguments = [{tensor}({argument}, device) for x in inputs]"]
    if weights_are_parameters:
        lines.append('arguments += [weight.copyto(device) for weight in weights.get("main", [])]')
    lines.append(
        "with emulator.reporting():\n    " * target.is_emulated + 'actual = vm["main"](*arguments)'
    )
    return {**script, Stage.RUN: "\n".join(lines) + "\n", Stage.COMPARE: comparison}


def build_lines(
    target: Target, weights_are_parameters: bool = False, program: Program | None = None
) -> str:
    """They build `mod`, which is Relax unless `program` says otherwise."""
    spec = json.loads(target.spec) if target.spec.startswith("{") else target.spec
    lines = [_EMULATION] if target.is_emulated and not target.missing_device else []
    lines.append(f"target = tvm.target.Target({spec!r})")
    if weights_are_parameters:
        lines.append("mod, weights = relax.frontend.detach_params(mod)")
    is_for_a_gpu = "gpu" in make_target(target.spec).keys
    lines.append(f"executable = {scripts.build_call(program, is_for_a_gpu)}")
    if target.kind == "cuda" and target.missing_device and (compiler := cuda_toolkit.compiler()):
        lines.append(_COMPILATION.format(compiler=compiler))
    return "\n".join(lines) + "\n"


def tolerances(expected: Sequence[Any], tolerance: Tolerance) -> str:
    dtypes = [a.dtype for a in map(as_array, expected) if a is not None and is_inexact(a.dtype)]
    rtol, atol = max(map(tolerance.for_dtype, dtypes), default=(0, 0))
    return f"rtol={rtol}, atol={atol}"
