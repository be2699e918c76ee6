"""Build and run Relax."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm import relax

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.signature import Bounds, Parameter
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.orderings import orderings
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader, Program
from pytest_tvmir.ir.programs.sizes import sizes_of
from pytest_tvmir.ir.releases import Node, attrs_dict, kind_of
from pytest_tvmir.ir.targets import kernels, schedules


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

    def _with_module(self, module: Any) -> Program:
        return RelaxProgram(module, self._given_weights)

    def check(self) -> None:
        releases.check_well_formed(self.module)

    def variables(self) -> list[Any]:
        variables = super().variables()
        return variables[: len(variables) - len(self._weights())]

    def parameters(self) -> list[Parameter]:
        return [_parameter(releases.name_of(var), Node(var)["ty"]) for var in self.variables()]

    def sort_operands(self) -> tuple[Program, list[int | None]]:
        # Outside dataflow blocks, every value lives to the end of its function.
        name, module = self.entry_name(), relax.transform.ToNonDataflow()(self.module)
        function = module[name]
        operands, axes = zip(*orderings(function), strict=True)
        results = relax.Tuple(list(operands))
        body = relax.SeqExpr(function.body.blocks, results)
        module[name] = relax.Function(
            function.params, body, Node(results)["ty"], function.is_pure, function.attrs
        )
        return self.transformed(relax.transform.Normalize()(module)), list(axes)

    def side_buffers(self) -> list[str]:
        return [self.parameters()[place].name for place in self._shown_inputs()]

    def _shown_inputs(self) -> list[int]:
        """A kernel may write to them."""
        places = enumerate(self.parameters()) if self._shows_all_buffers else ()
        return [place for place, parameter in places if parameter.kind == "tensor"]

    def results(self) -> Parameter:
        return _parameter("result", Node(self.module[self.entry_name()])["ret_ty"])

    def size_bounds(self) -> Bounds:
        lower, upper = map(self._bounds, ("tir_var_lower_bound", "tir_var_upper_bound"))
        for name in lower.keys() & upper.keys():
            if lower[name] > upper[name]:
                raise SourceError(
                    f"the size {name} has the lower bound {lower[name]}, "
                    f"which is above its upper bound {upper[name]}"
                )
        return {name: (lower.get(name), upper.get(name)) for name in lower | upper}

    def _bounds(self, attribute: str) -> dict[str, int]:
        value = self._attrs().get(attribute, {})
        if hasattr(value, "items"):
            bounds = {str(name): getattr(bound, "value", bound) for name, bound in value.items()}
            is_upper = attribute == "tir_var_upper_bound"
            if all(isinstance(b, int) and (b >= 0 or not is_upper) for b in bounds.values()):
                return bounds
        raise SourceError(
            f"the attribute {attribute} is {value}, "
            'and must map the names of sizes to whole numbers, as in {"n": 16}'
        )

    def _to_build(self, target: Any) -> Any:
        name, module = self.entry_name(), self.callable_module()
        module[name] = module[name].without_attr("params")
        return schedules.keeping_schedules(module) if "gpu" in target.keys else module

    def scheduled_functions(self, target: Any) -> dict[str, Any]:
        with target:
            return kernels.called_kernels(
                relax.get_default_pipeline(target)(self._to_build(target))
            )

    def build(self, target: Any) -> Any:
        module = self._to_build(target)
        executable, lowered = releases.build_relax(module, target, self.scheduled_for)
        if lowered is not None:
            kernels.require_kernels(lowered, executable, target)
        return executable

    def loader(self) -> Loader:
        weights = list(map(arrays.picklable, self._weights()))
        return functools.partial(_load, self.entry_name(), weights, self._shown_inputs())


def _load(
    entry: str, weights: Sequence[Any], shown: Sequence[int], built: Any, device: Any
) -> LoadedFunction:
    function = relax.VirtualMachine(built, device)[entry]
    on_device = [arrays.to_runtime(weight, device) for weight in weights]

    def run(arguments: Sequence[Any]) -> list[Any]:
        values = [arrays.to_runtime(argument, device) for argument in arguments]
        result = function(*values, *on_device)
        device.sync()
        values = [values[place] for place in shown]  # Frees the rest before outputs are copied.
        return arrays.from_runtime(result) + arrays.from_runtime(values)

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
