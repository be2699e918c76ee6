"""A module as something to call: its signature, its build and its runs."""

from __future__ import annotations

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_tvmir.core.errors import Unavailable, UsageError
from pytest_tvmir.core.targets import BYTECODE
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.calling import Calling
from pytest_tvmir.ir.releases import attrs_dict, identity, kind_of, name_of
from pytest_tvmir.tensors.signatures import Bounds, Formula, Parameter, Size, Symbol

LoadedFunction = Callable[[Sequence[Any]], list[Any]]
"""From arguments on the host to flat outputs on the host."""
Loader = Callable[[Any, Any], LoadedFunction]
"""Takes what was built, and a device."""
_OPERATIONS: dict[str | None, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
}


class Program(ABC):
    """A module with the function to run in it. Each dialect has a subclass."""

    function_kind: str

    def __init__(self, module: Any) -> None:
        self.module = module
        self.entry: str | None = None
        """The function to run, where the test or the check has chosen one."""
        self._shows_all_buffers = False
        self.scheduled_for: Any = None
        """The GPU target whose schedules to use, whichever the code is then made for."""
        self.is_lowered = False
        """Whether a whole pipeline has made it, so that its build must not lower it again."""
        self.is_for_the_cpu = False
        """Whether it has kernels that were written for the CPU, and that no GPU can run."""
        self.exec_mode = BYTECODE
        self.other_gpu: str | None = None
        """The kind of GPU that passes have scheduled it for, unless that is cuda."""
        self._stated: list[Parameter] | None = None

    @property
    def printed_module(self) -> Any:
        """Give the module without anything that the plugin has added in order to run it."""
        return self.module

    def called_functions(self) -> list[str]:
        """Name the functions of `printed_module` that the inputs are for."""
        return [self.entry_name()]

    def in_mode(self, exec_mode: str) -> Program:
        program = copy.copy(self)
        program.exec_mode = exec_mode
        return program

    @abstractmethod
    def check(self) -> None:
        """Raise if the module is ill formed."""

    @abstractmethod
    def declared_parameters(self) -> list[Parameter]:
        """Return the inputs as the function's types describe them."""

    def parameters(self) -> list[Parameter]:
        """Return the inputs that a caller supplies."""
        return list(self._stated or self.declared_parameters())

    def with_parameters(self, parameters: Sequence[Parameter]) -> Program:
        """Return a copy that is for only some of the inputs that its types allow."""
        program = copy.copy(self)
        program._stated = list(parameters)
        return program

    def guessed_parameters(self) -> list[Parameter]:
        """Return the parameters, with a rank and a dtype where the types leave them open."""
        return self.parameters()

    def for_inputs(self, samples: Sequence[Sequence[Any]]) -> Program:
        """Return a program that can be built for these arguments, even if the types are vague."""
        return self

    def as_built(self, samples: Sequence[Sequence[Any]], target: Any) -> Any:
        """Return the module that a build starts from."""
        return self.for_inputs(samples)._to_build(target)

    def _to_build(self, target: Any) -> Any:
        return self.module

    def all_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """Add the weights or the output buffers that a run needs."""
        return list(arguments)

    def supplied_weights(self) -> dict[str, Any]:
        """Return the weights that came beside the module, by the parameter that takes each."""
        return {}

    def has_prim_funcs(self) -> bool:
        return any(kind_of(function) == "PrimFunc" for function in self.module.functions.values())

    def caches(self) -> tuple[Program, Program] | None:
        """Give programs that return what a run leaves in its caches, and what it should leave."""
        return None

    def shown(self) -> list[int]:
        """Return the positions of the arguments that count among the outputs."""
        return []

    def calling(self) -> Calling | None:
        """Say how to rearrange the arguments if passes changed them, or raise CannotJudge."""
        return None

    @abstractmethod
    def build(self, target: Any) -> Any: ...

    @abstractmethod
    def loader(self) -> Loader:
        """Return what loads a build. It can be pickled if the dialect's builds can be exported."""

    def export(self, built: Any, path: str, linking: Mapping[str, Any]) -> None:
        """Write a library, for another process to load. It needs a linker."""
        built.export_library(path, **linking)

    @abstractmethod
    def _with_module(self, module: Any) -> Program: ...

    def transformed(self, module: Any) -> Program:
        """Return the program that a pass has made of this one, to be called in the same way."""
        program = self._with_module(module)
        program.entry = self.entry
        return program

    def variables(self) -> list[Any]:
        """Return the IR variables of the function's inputs."""
        return list(self.module[self.entry_name()].params)

    def scheduled_functions(self, target: Any) -> dict[str, Any]:
        """Return the PrimFuncs that become kernels, as a GPU target schedules them."""
        raise Unavailable("kernels= needs Relax or TIR")

    def sort_operands(self) -> tuple[Program, list[int | None]]:
        """Make a program that returns what this one sorts or selects from, and give the axes."""
        raise NotImplementedError

    def with_all_buffers(self) -> Program:
        """Return a copy whose outputs are followed by whatever else a run may write to."""
        program = copy.copy(self)
        program._shows_all_buffers = True
        return program

    def side_buffers(self) -> list[str]:
        """Name the buffers that `with_all_buffers` has added."""
        return []

    def buffer_names(self) -> list[str]:
        """Name the outputs, where they have names."""
        return []

    def output_names(self) -> list[str]:
        """Say what each output is, where its number alone would not."""
        return [f"the buffer {name}" for name in self.buffer_names()]

    def public_functions(self) -> list[str]:
        return sorted(
            name
            for name, function in releases.functions_of(self.module).items()
            if kind_of(function) in ("Function", "PrimFunc")
            and "global_symbol" in attrs_dict(function.attrs)
        )

    def size_bounds(self) -> Bounds:
        return {}

    def entry_name(self) -> str:
        """Name the chosen function, or `main`, or else the only public one of this dialect."""
        functions = releases.functions_of(self.module)
        own = {name: f for name, f in functions.items() if kind_of(f) == self.function_kind}
        public = [name for name, f in own.items() if f.attrs and "global_symbol" in f.attrs]
        if self.entry in own:
            return self.entry
        if self.entry is not None:
            raise UsageError(f"there is no function {self.entry!r} among {', '.join(sorted(own))}")
        if "main" in own:
            return "main"
        for candidates in (public, list(own)):
            if len(candidates) == 1:
                return candidates[0]
        raise UsageError(
            f"cannot tell which function to run among {', '.join(sorted(own)) or 'none'}: "
            "pass function=, call one of them main, or pass unverified="
        )

    def has_entry(self) -> bool:
        try:
            return bool(self.entry_name())
        except UsageError:
            return False

    def callable_module(self) -> Any:
        """Return a copy whose entry has a symbol, without which it could not be called."""
        name, module = self.entry_name(), self.module.clone()
        module[name] = module[name].with_attr("global_symbol", name)
        return module


def sizes_of(values: Any, rank: int = -1) -> tuple[Size, ...] | None:
    if values is None:
        return None if rank < 0 else (None,) * rank
    return tuple(map(_size, values))


def _size(size: Any) -> Size:
    kind = kind_of(size)
    if kind in (None, "IntImm"):
        return int(getattr(size, "value", size))
    if kind == "Any":
        return None
    if kind == "Var":
        return Symbol(name_of(size), identity(size))
    if kind == "Cast":
        return _size(size.value)
    if kind not in _OPERATIONS:
        return Formula(str(size))
    return Formula(str(size), _OPERATIONS[kind], (_size(size.a), _size(size.b)))


def parameter_of(name: str, ty: Any) -> Parameter:
    """Describe a parameter of a Relax type."""
    kind = kind_of(ty)
    if kind == "TupleType":
        fields = (parameter_of(f"{name}[{i}]", field) for i, field in enumerate(ty.fields))
        return Parameter(name, "tuple", fields=tuple(fields))
    if kind == "PrimType":
        return Parameter(name, "scalar", releases.dtype_name(ty.dtype))
    if kind == "ShapeType":
        return Parameter(name, "shape", "int64", sizes_of(ty.values, ty.ndim))
    if kind == "TensorType":
        values = ty.shape.values if kind_of(ty.shape) == "ShapeExpr" else None
        return Parameter(name, "tensor", releases.dtype_name(ty.dtype), sizes_of(values, ty.ndim))
    return Parameter(name, "other")
