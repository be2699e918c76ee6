"""Check the GPU side of a build, which TVM leaves as unread source until it runs."""

from __future__ import annotations

from typing import Any

from tvm import relax

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import attrs_dict, kind_of
from pytest_tvmir.ir.targets import cuda_toolkit

_HOST_KINDS = {"relax.VMExecutable", "relax.Executable", "llvm", "c"}


def called_kernels(lowered: Any) -> dict[str, Any]:
    """The PrimFuncs that a lowered module calls, less those that are meant for the host."""
    functions = {str(var.name_hint): function for var, function in lowered.functions.items()}
    called = {
        str(var.name_hint)
        for function in functions.values()
        if kind_of(function) == "Function"
        for var in relax.analysis.all_global_vars(function)
    }
    return {
        name: functions[name]
        for name in sorted(called)
        if kind_of(functions[name]) == "PrimFunc"
        and "tir.is_host_func" not in map(releases.tir_name, attrs_dict(functions[name].attrs))
    }


def require_kernels(lowered: Any, executable: Any, target: Any) -> None:
    """Raise if a GPU build left its computation on the host, as the wrong pipeline does."""
    is_all_host = {kind for kind, _ in releases.generated_sources(executable)} <= _HOST_KINDS
    stranded = called_kernels(lowered) if is_all_host else {}
    if stranded:
        raise ValueError(
            f"the build has no {target.kind.name} kernels: {', '.join(stranded)} got no GPU "
            "schedule and stayed on the host"
        )


def compile_kernels(executable: Any, target: Any) -> str:
    """Compile a build's CUDA source for real, and say what was done."""
    sources = [read() for kind, read in releases.generated_sources(executable) if kind == "cuda"]
    if not any("__global__" in source for source in sources):
        return "built; it needs no kernels" if target.kind.name == "cuda" else "built"
    compiler = cuda_toolkit.compiler()
    if compiler is None:
        return "CUDA source generated, but not compiled: that needs nvcc, or the extra [cuda]"
    from tvm.support.nvcc import compile_cuda

    for source in sources:
        try:
            with target:
                compile_cuda(source, target_format="cubin", compiler=compiler)
        except RuntimeError as error:
            # TVM quotes the whole source, and NVRTC's log ends in a NUL.
            report = str(error).replace(source, "").replace("\0", "").strip()
            raise ValueError(f"{compiler} rejects the generated CUDA. {report}") from None
    return f"kernels compiled by {compiler} for {target.attrs['arch']}"
