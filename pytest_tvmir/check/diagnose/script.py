"""Write a standalone repro: a script, or a test for TVM's own suite.

A frontend, or module_script.py, writes the start: the lines that make `mod`, `inputs` and
`expected`. The lines that build, run and compare are the same for all, and are written here.
"""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.targets import BYTECODE, LLVM, Target
from pytest_tvmir.core.tracebacks import TEST_FUNCTION
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.ir import scripts
from pytest_tvmir.ir.releases import make_target
from pytest_tvmir.ir.targets import cuda_setup
from pytest_tvmir.tensors.comparison import Tolerance, as_array
from pytest_tvmir.tensors.dtypes import is_inexact

_IMPORTS = ("import numpy as np", "import tvm", "from tvm import relax")
_TEST_IMPORTS = ("import pytest", "import tvm.testing")
_HELPERS = """

def as_numpy(value):
    return {as_numpy} if hasattr(value, "numpy") else np.asarray(value)


def on(device, value):
    if isinstance(value, list | tuple) and not isinstance(value, Shape):
        return tuple(on(device, item) for item in value)
    return {tensor}(as_numpy(value), device) if hasattr(value, "dtype") else value


def flat(value):
    if hasattr(value, "dtype") or not hasattr(value, "__len__") or isinstance(value, {shapes}):
        return [as_numpy(value)]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in flat(item)]


"""
_EMULATION = """
# The kernels run on the CPU, emulated by pytest-tvmir. To run them on a GPU instead, take out the
# emulator, and use compute-sanitizer: a bad access or a race may leave the values right.
from pytest_tvmir.ir.targets import emulator

emulator.install(None)
"""
_COMPILATION = """
# With no device, TVM leaves the CUDA source uncompiled.
from tvm.support.nvcc import compile_cuda

modules = [getattr(executable, "mod", executable)]
for module in modules:
    modules.extend(module.imports)
    if module.kind == "cuda" and "__global__" in module.inspect_source():
        with target:
            compile_cuda(module.inspect_source(), target_format="cubin", compiler={compiler!r})
"""
_REMOTE = """import tempfile

import tvm.rpc

remote = tvm.rpc.connect({host!r}, {port})
with tempfile.TemporaryDirectory() as folder:
    executable.export_library(f"{{folder}}/{name}")
    remote.upload(f"{{folder}}/{name}")
executable = remote.load_module({name!r})
device = remote.device(target.get_target_device_type(), 0)
"""
_REMOTE_CALL = """

def call(*arguments, vm=executable):
    vm.set_input("main", *arguments)
    vm.invoke_stateful("main")
    return vm.get_outputs("main")


executable = {"main": call}
"""
_COMPARISON = """
expected = flat(expected)
assert len(actual) == len(expected), (len(actual), len(expected))
for got, wanted{amount} in zip(actual, expected{amounts}):
    assert got.shape == wanted.shape{dtypes}, (got, wanted)
    got, wanted = got.astype(float), wanted.astype(float){slack}
    {testing}.assert_allclose(got, wanted, rtol={rtol}, atol={atol})
"""
_SLACK = """
    is_near = (abs(got - wanted) <= amount * 1.001) | np.isinf(amount)
    got = np.where(is_near, wanted, got)"""
_UNJUDGED = """
    got = np.where(np.isinf(amount), wanted, got)"""


@dataclass(frozen=True)
class Script:
    head: str
    """The imports."""
    parts: Mapping[Stage, str]
    """The rest is in parts, so that a failure can be told by the part in which it happens."""
    needs_a_gpu: bool = False

    @property
    def text(self) -> str:
        return self.head + "".join(self.parts.values())

    def as_test(self) -> str:
        marker = "@pytest.mark.gpu\n" if self.needs_a_gpu else ""
        body = textwrap.indent("".join(self.parts.values()), "    ")
        return f"{self.head}{marker}def {TEST_FUNCTION}():\n{body}"


def write(
    start: ScriptStart, failure: Failure, tolerance: Tolerance, is_a_test: bool, is_short: bool
) -> Script:
    """Write a script that ends where the check failed, or a test that goes on to compare."""
    imports = {*_IMPORTS, *start.imports}
    if is_a_test:
        imports.update(_TEST_IMPORTS)
    if not is_short:
        imports.add(scripts.SHAPE_IMPORT)
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))) + "\n\n\n"
    compares = failure.stage is Stage.COMPARE or (is_a_test and bool(start.expected))
    parts = {Stage.SOURCE: start.setup}
    parts[Stage.PASS if failure.stage is Stage.PASS else Stage.IMPORT] = start.conversion
    if failure.stage is Stage.WELL_FORMED:
        parts[Stage.WELL_FORMED] = scripts.well_formed(start.program)
    if is_short:
        parts |= _short_run(start)
        if compares:
            parts[Stage.COMPARE] = _short_comparison(start, failure, tolerance, is_a_test)
        return Script(head, parts)
    target = failure.target or LLVM
    if failure.target is None and not start.has_inputs:
        return Script(head, parts)
    # TVM's own suite has no emulator. Without a device, a run would fail even once the bug is gone.
    does_without_the_emulator = is_a_test or failure.stage is Stage.BUILD
    can_run = not (target.missing_device or (target.is_emulated and does_without_the_emulator))
    parts[Stage.BUILD] = _build_lines(start, target, emulates=can_run and target.is_emulated)
    if not (can_run and start.has_inputs):
        return Script(head, parts)
    helpers = _HELPERS.format(as_numpy=start.as_numpy, tensor=scripts.TENSOR, shapes=start.shapes)
    parts[Stage.LOAD] = helpers + _device_lines(target) + scripts.loading(start.program)
    if target.server and scripts.loading(start.program):
        parts[Stage.LOAD] += _REMOTE_CALL
    prefix = "with emulator.reporting():\n    " if target.is_emulated else ""
    parts[Stage.RUN] = start.run_lines(prefix)
    if compares:
        parts[Stage.COMPARE] = start.reference + _comparison(start, tolerance, is_a_test)
    return Script(head, parts, target.is_gpu)


def can_be_short(start: ScriptStart, failure: Failure) -> bool:
    """Say whether a script can do without helpers: it runs on llvm, and gives plain arrays."""
    target = failure.target or LLVM
    if start.plain is None or target != LLVM or target.exec_mode != BYTECODE:
        return False
    are_arrays = (
        isinstance(each, np.ndarray) and each.dtype.isbuiltin == 1 for each in start.expected
    )
    return bool(start.expected) and all(are_arrays) and not start.has_weights_as_parameters


def _device_lines(target: Target) -> str:
    if server := target.server:
        return _REMOTE.format(host=server.host, port=server.port, name=f"repro{server.suffix}")
    return "device = tvm.device(target.get_target_device_type(), 0)\n"


def _short_run(start: ScriptStart) -> dict[Stage, str]:
    assert start.plain is not None
    inputs = f"map({scripts.TENSOR}, inputs)"
    if start.plain.to_numpy:
        inputs = f"({scripts.TENSOR}(x{start.plain.to_numpy}) for x in inputs)"
    call = f'vm["main"](*{inputs})'
    if start.plain.is_in_a_tuple and len(start.expected) == 1:
        call += "[0]"
    return {
        Stage.BUILD: 'executable = relax.build(mod, "llvm")\n',
        Stage.LOAD: "vm = relax.VirtualMachine(executable, tvm.cpu())\n",
        Stage.RUN: f"actual = {call}\n",
    }


def _short_comparison(
    start: ScriptStart, failure: Failure, tolerance: Tolerance, is_a_test: bool
) -> str:
    assert start.plain is not None
    is_single = len(start.expected) == 1
    got, wanted = ("actual", "expected") if is_single else ("got", "wanted")
    wanted += start.plain.to_numpy
    lines = []
    if start.plain.may_give_sizes:
        sizes = f"np.array({got}, {wanted}.dtype)"  # An empty shape would become floats.
        lines.append(f'{got} = {got}.numpy() if hasattr({got}, "numpy") else {sizes}')
    else:
        got += ".numpy()"
    if failure.mismatch and not failure.is_in_values:
        lines.append(f"assert ({got}.shape, {got}.dtype) == ({wanted}.shape, {wanted}.dtype)")
    rtol, atol = _loosest(start.expected, tolerance)
    testing = "tvm.testing" if is_a_test else "np.testing"
    lines.append(f"{testing}.assert_allclose({got}, {wanted}, rtol={rtol:g}, atol={atol:g})")
    if not is_single:
        loop = "assert len(actual) == len(expected)", "for got, wanted in zip(actual, expected):"
        lines = [*loop, *(f"    {line}" for line in lines)]
    return start.reference + "\n".join(lines) + "\n"


def _build_lines(start: ScriptStart, target: Target, emulates: bool) -> str:
    spec = json.loads(target.spec) if target.spec.startswith("{") else target.spec
    lines = _EMULATION if emulates else ""
    lines += f"target = tvm.target.Target({spec!r})\n"
    if start.has_weights_as_parameters:
        lines += "mod, weights = relax.frontend.detach_params(mod)\n"
    is_for_a_gpu = "gpu" in make_target(target.spec).keys
    lines += f"executable = {scripts.build_call(start.program, is_for_a_gpu, target.exec_mode)}\n"
    if target.kind == "cuda" and target.missing_device and (compiler := cuda_setup.compiler()):
        lines += _COMPILATION.format(compiler=compiler)
    return lines


def _comparison(start: ScriptStart, tolerance: Tolerance, is_a_test: bool) -> str:
    rtol, atol = _loosest(start.expected, tolerance)
    has_dtypes = all(isinstance(output, np.ndarray) for output in start.expected)
    slack = _SLACK if tolerance.atol != 0 else _UNJUDGED
    return _COMPARISON.format(
        amount=", amount" if start.has_slack else "",
        amounts=", slack" if start.has_slack else "",
        slack=slack if start.has_slack else "",
        dtypes=" and got.dtype == wanted.dtype" if has_dtypes and start.keeps_dtypes else "",
        testing="tvm.testing" if is_a_test else "np.testing",
        rtol=rtol,
        atol=atol,
    )


def _loosest(expected: Sequence[Any], tolerance: Tolerance) -> tuple[float, float]:
    dtypes = [a.dtype for a in map(as_array, expected) if a is not None and is_inexact(a.dtype)]
    return max(map(tolerance.for_dtype, dtypes), default=(0, 0))
