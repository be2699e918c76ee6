"""Check the GPU side of a build, which TVM leaves as unread source until it runs."""

from __future__ import annotations

import re
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.targets import cuda_toolkit

_CALLED_FUNCTION = re.compile(r"^@(\w+) (?:packed_func|vm_tir_func);", re.MULTILINE)
_HOST_HELPER = re.compile(r"(shape_func|compute_symbolic_expr)\d*")


def require_kernels(module: Any, executable: Any, target: Any) -> None:
    """Raise if a GPU build left its computation on the host, as the wrong pipeline does."""
    kinds = {kind for kind, _ in releases.generated_sources(executable)}
    if "gpu" not in target.keys or kinds - {"relax.VMExecutable", "relax.Executable", "llvm", "c"}:
        return
    for_host = {
        var.name_hint
        for var, function in module.functions.items()
        if any("is_host_func" in name for name in (function.attrs or {}).keys())  # noqa: SIM118
    }
    stranded = [
        name
        for name in _CALLED_FUNCTION.findall(executable.as_text())
        if name not in for_host
        and not _HOST_HELPER.fullmatch(name)
        and tvm.get_global_func(name, allow_missing=True) is None
    ]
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
