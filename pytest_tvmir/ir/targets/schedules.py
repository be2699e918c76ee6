"""Tell whether, and for what, a module's functions are scheduled."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of
from pytest_tvmir.ir.walking import op_name, walk

_OTHER_GPUS_OPS = ("tir.simdgroup", "tir.make_filled_simdgroup", "tir.cooperative_", "tir.texture")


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
        if _binds_threads(function) and (buffer := _used_on_the_host(function)) is not None:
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
    allocated = (b for node in nodes for b in node["alloc_buffers"] or () if b.scope() == "global")
    on_the_device = set(map(identity, [*releases.prim_func_parameters(function), *allocated]))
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
