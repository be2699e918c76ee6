"""A module as something to call: its signature, its build and its runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax

from pytest_tvmir.dialects import arrays, kernels, releases
from pytest_tvmir.dialects.releases import Node, kind_of
from pytest_tvmir.errors import UsageError

Run = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    """One of: tensor, scalar, shape, tuple, other."""
    dtype: str | None = None
    sizes: tuple[Any, ...] | None = None
    """Ints, TVM's expressions for symbolic sizes, and None for unknown ones."""
    fields: tuple[Parameter, ...] = ()


class Program(ABC):
    """One for each dialect. The same calls serve every device."""

    def __init__(self, module: Any) -> None:
        self.module = module

    @abstractmethod
    def check(self) -> None:
        """Raise if the module is ill formed."""

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """The inputs that a caller supplies."""

    @abstractmethod
    def build(self, target: Any) -> Any: ...

    @abstractmethod
    def load(self, built: Any, device: Any) -> Run:
        """A function from arguments on the host to flat outputs on the host."""

    def entry_name(self) -> str:
        """`main`, or else the only public function of this dialect."""
        own = {var.name_hint: f for var, f in self.module.functions.items() if self.owns(f)}
        public = [name for name, f in own.items() if f.attrs and "global_symbol" in f.attrs]
        for candidates in ([name for name in own if name == "main"], public, list(own)):
            if len(candidates) == 1:
                return str(candidates[0])
        raise UsageError(
            f"cannot tell which function to run among {', '.join(sorted(own)) or 'none'}: "
            "call one of them main, or pass unverified="
        )

    @staticmethod
    @abstractmethod
    def owns(function: Any) -> bool: ...


class RelaxProgram(Program):
    @staticmethod
    def owns(function: Any) -> bool:
        return isinstance(function, relax.Function)

    def check(self) -> None:
        releases.check_well_formed(self.module)

    def _weights(self) -> list[Any]:
        """The values of the trailing parameters, where an importer left weights as such."""
        attrs = self.module[self.entry_name()].attrs
        return list(attrs["params"]) if attrs and "params" in attrs else []

    def parameters(self) -> list[Parameter]:
        variables = list(self.module[self.entry_name()].params)
        supplied = variables[: len(variables) - len(self._weights())]
        return [_relax_parameter(releases.name_of(var), Node(var)["ty"]) for var in supplied]

    def build(self, target: Any) -> Any:
        name, module = self.entry_name(), self.module.clone()
        # A function with no symbol could not be called once built.
        module[name] = module[name].without_attr("params").with_attr("global_symbol", name)
        executable = releases.build_relax(module, target)
        kernels.require_kernels(module, executable, target)
        return executable

    def load(self, built: Any, device: Any) -> Run:
        function = relax.VirtualMachine(built, device)[self.entry_name()]
        weights = [arrays.to_runtime(weight, device) for weight in self._weights()]

        def run(arguments: Sequence[Any]) -> list[Any]:
            result = function(*(arrays.to_runtime(a, device) for a in arguments), *weights)
            device.sync()
            return arrays.from_runtime(result)

        return run


def _relax_parameter(name: str, ty: Any) -> Parameter:
    kind = kind_of(ty)
    if kind == "TupleType":
        fields = (_relax_parameter(f"{name}[{i}]", field) for i, field in enumerate(ty.fields))
        return Parameter(name, "tuple", fields=tuple(fields))
    if kind == "PrimType":
        return Parameter(name, "scalar", releases.dtype_name(ty.dtype))
    if kind == "ShapeType":
        return Parameter(name, "shape", "int64", sizes_of(ty.values, ty.ndim))
    if kind == "TensorType":
        values = ty.shape.values if kind_of(ty.shape) == "ShapeExpr" else None
        return Parameter(name, "tensor", releases.dtype_name(ty.dtype), sizes_of(values, ty.ndim))
    return Parameter(name, "other")


def sizes_of(values: Any, rank: int = -1) -> tuple[Any, ...] | None:
    if values is None:
        return None if rank < 0 else (None,) * rank
    return tuple(int(size.value) if kind_of(size) == "IntImm" else size for size in values)


def program_for(module: Any) -> Program:
    return RelaxProgram(module)
