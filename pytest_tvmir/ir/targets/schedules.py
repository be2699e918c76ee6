"""Tell whether a module's functions are scheduled for a GPU, and check the kernels of its build."""

from __future__ import annotations

from typing import Any

from tvm import relax

from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of
from pytest_tvmir.ir.targets import cuda_setup
from pytest_tvmir.ir.walking import op_name, walk

_OTHER_GPUS_OPS = ("tir.simdgroup", "tir.make_filled_simdgroup", "tir.cooperative_", "tir.texture")
# These are the kinds of runtime module that hold no code for a device.
_HOST_KINDS = {"relax.VMExecutable", "relax.Executable", "llvm", "c"}


def is_for_a_gpu(module: Any) -> bool:
    return any(map(_binds_threads, module.functions.values()))


def other_gpu(target: Any) -> str | None:
    """Give the kind of a target, if it is a GPU other than CUDA's."""
    is_other = target is not None and "gpu" in target.keys and target.kind.name != "cuda"
    return str(target.kind.name) if is_other else None


def names_its_targets(module: Any) -> bool:
    functions = (f for f in module.functions.values() if kind_of(f) == "PrimFunc")
    return all("target" in attrs_dict(function.attrs) for function in functions)


def require_cuda_schedules(module: Any) -> None:
    if problem := stage_on_the_host(module):
        raise ValueError(problem)
    for name, function in releases.functions_of(module).items():
        if _binds_threads(function):
            target = attrs_dict(function.attrs).get("target")
            ops = (op_name(node) or "" for node in walk(function.body))
            if other_gpu(target) or any(op.startswith(_OTHER_GPUS_OPS) for op in ops):
                raise Unavailable(f"{name} is scheduled for another kind of GPU")


def stage_on_the_host(module: Any) -> str | None:
    """Describe a fault that TVM builds without a word, and that only a real device would show."""
    for name, function in releases.functions_of(module).items():
        buffer = _used_on_the_host(function) if _binds_threads(function) else None
        if buffer is not None:
            return (
                f"{name} uses the buffer {releases.name_of(buffer)} outside all GPU "
                "threads, where the host cannot reach it. Bind a loop of that stage too"
            )
    return None


def keeping_schedules(module: Any) -> Any:
    """Mark the functions that bind threads, which a GPU's pipeline would else schedule anew."""
    module = module.clone()
    for var, function in list(module.functions.items()):
        if _binds_threads(function):
            module[var] = function.with_attr(releases.IS_SCHEDULED, True)
    return module


def _used_on_the_host(function: Any) -> Any:
    """Find a buffer on the device that a store outside all threads reads or writes."""

    def is_on_the_host(node: Node) -> bool:
        return node.kind != "AttrStmt" and node["thread_binding"] is None

    nodes = list(walk(function.body, is_on_the_host))
    on_the_device = set(map(identity, releases.prim_func_parameters(function)))
    for node in nodes:
        on_the_device |= {identity(b) for b in node["alloc_buffers"] or () if b.scope() == "global"}
    stores = [node.obj for node in nodes if node.kind == "BufferStore"]
    used = (node["buffer"] for node in walk(stores) if node.kind in ("BufferLoad", "BufferStore"))
    return next((buffer for buffer in used if identity(buffer) in on_the_device), None)


def _binds_threads(function: Any) -> bool:
    if kind_of(function) != "PrimFunc":
        return False
    return any(
        node.kind == "IterVar" and str(node["thread_tag"]).startswith(("blockIdx", "threadIdx"))
        for node in walk(function.body)
    )


def called_kernels(lowered: Any) -> dict[str, Any]:
    """Return the PrimFuncs that a lowered module calls, less those that are meant for the host."""
    functions = releases.functions_of(lowered)
    called = set()
    for function in functions.values():
        if kind_of(function) == "Function":
            called |= {str(var.name_hint) for var in relax.analysis.all_global_vars(function)}
    return {name: functions[name] for name in sorted(called) if _is_kernel(functions[name])}


def _is_kernel(function: Any) -> bool:
    if kind_of(function) != "PrimFunc":
        return False
    return "tir.is_host_func" not in map(releases.tir_name, attrs_dict(function.attrs))


def require_kernels(lowered: Any, executable: Any, target: Any) -> None:
    """Raise if a GPU build left its computation on the host, as the wrong pipeline does."""
    if any(kind not in _HOST_KINDS for kind, _ in releases.generated_sources(executable)):
        return
    if stranded := called_kernels(lowered):
        raise ValueError(
            f"the build has no {target.kind.name} kernels: {', '.join(stranded)} got no GPU "
            "schedule and stayed on the host"
        )


def compile_kernels(executable: Any, target: Any) -> str:
    """Compile a build's CUDA source for real, and say what was done."""
    sources = [read() for kind, read in releases.generated_sources(executable) if kind == "cuda"]
    if not any("__global__" in source for source in sources):
        return "built; it needs no kernels" if target.kind.name == "cuda" else "built"
    compiler = cuda_setup.compiler()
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
