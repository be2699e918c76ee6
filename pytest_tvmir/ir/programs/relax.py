"""Build and run Relax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import relax

from pytest_tvmir.core.signature import Bounds, Parameter
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.programs.base import LoadedFunction, Program
from pytest_tvmir.ir.programs.sizes import sizes_of
from pytest_tvmir.ir.releases import Node, attrs_dict, kind_of
from pytest_tvmir.ir.targets import kernels


class RelaxProgram(Program):
    function_kind = "Function"

    def __init__(self, module: Any, weights: Sequence[Any] = ()) -> None:
        """`weights` are for the trailing parameters, unless the function carries its own."""
        super().__init__(module)
        self._given_weights = weights

    def _attrs(self) -> dict[str, Any]:
        return attrs_dict(self.module[self.entry_name()].attrs)

    def _weights(self) -> list[Any]:
        return list(self._attrs().get("params", self._given_weights))

    def transformed(self, module: Any) -> Program:
        return RelaxProgram(module, self._given_weights)

    def check(self) -> None:
        releases.check_well_formed(self.module)

    def parameters(self) -> list[Parameter]:
        variables = list(self.module[self.entry_name()].params)
        supplied = variables[: len(variables) - len(self._weights())]
        return [_parameter(releases.name_of(var), Node(var)["ty"]) for var in supplied]

    def results(self) -> Parameter:
        return _parameter("result", Node(self.module[self.entry_name()])["ret_ty"])

    def size_bounds(self) -> Bounds:
        lower, upper = (
            {name: int(bound) for name, bound in attrs_dict(self._attrs().get(key)).items()}
            for key in ("tir_var_lower_bound", "tir_var_upper_bound")
        )
        return {name: (lower.get(name), upper.get(name)) for name in lower | upper}

    def build(self, target: Any) -> Any:
        name, module = self.entry_name(), self.callable_module()
        module[name] = module[name].without_attr("params")
        executable, lowered = releases.build_relax(module, target)
        if lowered is not None:
            kernels.require_kernels(lowered, executable, target)
        return executable

    def load(self, built: Any, device: Any) -> LoadedFunction:
        function = relax.VirtualMachine(built, device)[self.entry_name()]
        weights = [arrays.to_runtime(weight, device) for weight in self._weights()]

        def run(arguments: Sequence[Any]) -> list[Any]:
            result = function(*(arrays.to_runtime(a, device) for a in arguments), *weights)
            device.sync()
            return arrays.from_runtime(result)

        return run


def _parameter(name: str, ty: Any) -> Parameter:
    kind = kind_of(ty)
    if kind == "TupleType":
        fields = (_parameter(f"{name}[{i}]", field) for i, field in enumerate(ty.fields))
        return Parameter(name, "tuple", fields=tuple(fields))
    if kind == "PrimType":
        return Parameter(name, "scalar", releases.dtype_name(ty.dtype))
    if kind == "ShapeType":
        return Parameter(name, "shape", "int64", sizes_of(ty.values, ty.ndim))
    if kind == "TensorType":
        values = ty.shape.values if kind_of(ty.shape) == "ShapeExpr" else None
        return Parameter(name, "tensor", releases.dtype_name(ty.dtype), sizes_of(values, ty.ndim))
    return Parameter(name, "other")
