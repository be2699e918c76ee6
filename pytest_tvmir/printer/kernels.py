"""Print a module's kernels: each scheduled function, under a comment for each of its launches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import attrs_dict, kind_of, tir, tir_name
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.printer.tensors import TensorPrinter
from pytest_tvmir.printer.tir import TirPrinter

_DYNAMIC_SHARED = "tir.use_dyn_shared_memory"


def kernels_text(functions: Mapping[str, Any], target: Any) -> str:
    parts = [f"# kernels for {target.kind.name} {target.attrs['arch']}\n"]
    for name, function in functions.items():
        printer = TirPrinter(TensorPrinter({}, shares_storage=False))
        printer.global_function(name, function)
        # The launches share the function's printer, so that a symbolic size has one name in both.
        lines = [_launch_line(printer, *launch) for launch in _launches(name, function, target)]
        parts.append("".join(lines) + printer.out.text())
    return "\n".join(parts)


def _launches(name: str, function: Any, target: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Yield the name, the PrimFunc and the launch parameters of each kernel of a function."""
    module = tvm.IRModule({name: function.with_attr("global_symbol", name)})
    bound = tir.transform.BindTarget(target.with_host(tvm.target.Target("llvm")))(module)
    with target:
        lowered = tir.get_tir_pipeline("default")[0](bound)
    functions = releases.functions_of(lowered)
    calls = {
        str(node["args"][0].value): list(node["args"])
        for node in walk(functions.pop(name).body)
        if node.kind == "Call" and node["args"] and kind_of(node["args"][0]) == "StringImm"
    }
    # Sorting by length first puts kernel_2 before kernel_10.
    for kernel in sorted(functions.keys() & calls.keys(), key=lambda kernel: (len(kernel), kernel)):
        attrs = {tir_name(key): value for key, value in attrs_dict(functions[kernel].attrs).items()}
        tags = [tir_name(str(tag)) for tag in attrs["tir.kernel_launch_params"]]
        values = calls[kernel][len(calls[kernel]) - len(tags) :]
        yield kernel, functions[kernel], dict(zip(tags, values, strict=True))


def _launch_line(printer: TirPrinter, name: str, kernel: Any, launch: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return str(int(value)) if isinstance(value, int | tir.IntImm) else printer.show(value)

    grid = ", ".join(shown(launch.get(f"blockIdx.{axis}", 1)) for axis in "xyz")
    block = ", ".join(shown(launch.get(f"threadIdx.{axis}", 1)) for axis in "xyz")
    shared = f"{_static_shared_bytes(kernel)} bytes"
    if _DYNAMIC_SHARED in launch:
        shared += f" static and {shown(launch[_DYNAMIC_SHARED])} dynamic"
    return f"# {name}: grid ({grid}), block ({block}), shared memory {shared}\n"


def _static_shared_bytes(kernel: Any) -> int:
    total = 0
    for node in walk(kernel.body):
        if node.kind == "AllocBuffer" and node["buffer"].scope() == "shared":
            fields = releases.buffer_fields(node["buffer"])
            dtype = releases.DataType(str(releases.dtype_name(fields["dtype"])))
            total += math.prod(map(int, fields["shape"])) * math.ceil(dtype.bits * dtype.lanes / 8)
    return total
