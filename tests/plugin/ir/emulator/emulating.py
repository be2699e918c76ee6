"""Build with the real TVM and run on the emulator, in a child, since install() is for good."""

import re
import textwrap
import time

import numpy as np
import pytest
import tvm
from tvm import relax

from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.targets import emulator
from pytest_tvmir.process.fork import run_in_child

needs_emulator = pytest.mark.skipif(
    not hasattr(tvm, "tirx") or emulator.missing_compiler() is not None,
    reason="the emulator needs g++, and a TVM on tvm-ffi",
)


def emulated(work, seconds=120):
    """What `work` returns, or the emulator's exception, which crosses by pickle."""
    deadline = time.monotonic() + seconds

    def in_child(report):
        try:
            emulator.install(deadline)
            with emulator.reporting():
                return work(), None
        except (emulator.CannotEmulate, emulator.KernelFault) as error:
            return None, error

    result, error = run_in_child(in_child, print, deadline)
    if error is not None:
        raise error
    return result


def cuda(arch="sm_80"):
    return tvm.target.Target({"kind": "cuda", "arch": arch, "max_shared_memory_per_block": 49152})


def edit_source(edit):
    """Have `edit` change the CUDA source of every later build, by TVM's own hook."""
    tvm.register_global_func(
        "tvm_callback_cuda_postproc", lambda code, _: edit(code), override=True
    )


def prim_func(script):
    return tvm.script.from_source("@T.prim_func(s_tir=True)\n" + textwrap.dedent(script).strip())


def call_prim_func(function, values, target=None):
    """The values after the call. For use in the child."""
    target = target or cuda()
    built = releases.build_tir(tvm.IRModule({"main": function}), target)
    tensors = [arrays.to_runtime(value, releases.device_of(target)) for value in values]
    built["main"](*tensors)
    return arrays.from_runtime(tensors)


def run_relax(operator, *values, shapes=None, edit=None):
    """One operator through the cuda target's pipeline. A size in `shapes` may be None."""

    def work():
        if edit:
            edit_source(edit)
        tensor_type = getattr(relax, "TensorStructInfo", None) or relax.TensorType
        dynamic = releases.tir.Var("n", "int64")
        parameters = [
            relax.Var(name, tensor_type([size or dynamic for size in shape], value.dtype.name))
            for name, value, shape in zip(
                "xyz", values, shapes or [v.shape for v in values], strict=False
            )
        ]
        builder = relax.BlockBuilder()
        with builder.function("main", parameters):
            with builder.dataflow():
                result = builder.emit_output(operator(*parameters))
            builder.emit_func_output(result)
        device = releases.device_of(cuda())
        machine = relax.VirtualMachine(releases.build_relax(builder.get(), cuda())[0], device)
        return arrays.from_runtime(
            machine["main"](*(arrays.to_runtime(v, device) for v in values))
        )[0]

    return emulated(work)


def run_kernel(
    body, *, grid=1, block=1, dynamic_shared=0, includes=(), arch="sm_80", seconds=120, **buffers
):
    """Run hand-written CUDA as the body of a kernel that TVM launches, and give its `out`.

    The body has `int t = threadIdx.x`, and a pointer for each of the flat arrays in `buffers`.
    """
    buffers.setdefault("out", np.zeros(64, "int32"))
    parameters = [f"{name}: T.Buffer(({a.size},), '{a.dtype}')" for name, a in buffers.items()]
    lines = [f"def main({', '.join(parameters)}):"]
    for tag, extents in (("blockIdx", grid), ("threadIdx", block)):
        for axis, extent in zip("xyz", np.atleast_1d(extents), strict=False):
            lines.append(f"    {tag}_{axis} = T.launch_thread('{tag}.{axis}', {extent})")
    lines += [f"    T.evaluate(T.call_extern('int32', 'use', {name}.data))" for name in buffers]
    if dynamic_shared:
        lines.append(
            f"    dynamic = T.alloc_buffer(({dynamic_shared},), 'uint8', scope='shared.dyn')"
        )
        lines.append("    T.evaluate(T.call_extern('int32', 'use', dynamic.data))")

    def with_body(code):
        header = code[: code.index('extern "C" __global__')]
        header += "".join(f"#include <{name}>\n" for name in includes)
        signature = re.search(r'extern "C" __global__ .* \{', code)[0].replace("_ptr", "")
        statements = textwrap.indent("int t = threadIdx.x;\n" + textwrap.dedent(body).strip(), "  ")
        return f"{header}{signature}\n{statements}\n}}\n"

    def work():
        edit_source(with_body)
        function = prim_func("\n".join(lines)).with_attr("tirx.is_scheduled", True)
        return call_prim_func(function, buffers.values(), cuda(arch))[list(buffers).index("out")]

    return emulated(work, seconds)


def fault_of(run, *arguments, **keywords):
    with pytest.raises(emulator.KernelFault) as caught:
        run(*arguments, **keywords)
    return caught.value


def text_at(fault, line=None):
    return fault.source.splitlines()[(line or fault.line) - 1].strip()
