"""Build and run a PrimFunc, whose outputs are the buffers that it writes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import SourceError, Unavailable
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import arrays, passes, releases
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader, Program, sizes_of
from pytest_tvmir.ir.programs.calling import have_one_form, no_way
from pytest_tvmir.ir.releases import Node, is_buffer, kind_of
from pytest_tvmir.ir.targets import schedules
from pytest_tvmir.ir.walking import storage_of, views, walk
from pytest_tvmir.tensors.dtypes import numpy_dtype
from pytest_tvmir.tensors.signatures import Parameter, Symbol, evaluate_size, symbol_values


class TirProgram(Program):
    function_kind = "PrimFunc"

    def __init__(self, module: Any, original: TirProgram | None = None) -> None:
        """Take the signature from the `original`, since lowering hides a function's buffers."""
        super().__init__(module)
        self._original: TirProgram = original or self

    def _with_module(self, module: Any) -> Program:
        return TirProgram(module, self._original)

    def buffer_names(self) -> list[str]:
        return [releases.name_of(self.variables()[place]) for place in self._outputs()]

    def side_buffers(self) -> list[str]:
        added = self.shown()[len(self._outputs()) :]
        return [releases.name_of(self.variables()[place]) for place in added]

    def shown(self) -> list[int]:
        outputs = self._outputs()
        if not self._shows_all_buffers:
            return outputs
        others = [n for n, v in enumerate(self.variables()) if is_buffer(v) and n not in outputs]
        return outputs + others

    def all_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        return with_outputs(self.parameters(), arguments)

    def check(self) -> None:
        releases.check_tir_well_formed(self.module)

    def variables(self) -> list[Any]:
        original = self._original
        return releases.prim_func_parameters(original.module[original.entry_name()])

    def _outputs(self) -> list[int]:
        """Return the positions of the buffers written, or of all if the writes are opaque."""
        original = self._original
        written = _written_buffers(original.module[original.entry_name()])
        buffers = {place: v for place, v in enumerate(self.variables()) if is_buffer(v)}
        return [place for place, v in buffers.items() if storage_of(v) in written] or list(buffers)

    def calling(self) -> None:
        """Raise if passes have changed the parameters, since buffers cannot be rearranged."""
        own = TirProgram(self.module)
        own.entry = self.entry_name()
        old, new = self.declared_parameters(), own.declared_parameters()
        is_hidden = any(p.dtype == "handle" for p in new)  # Lowering hides them, and changes none.
        if not is_hidden and not have_one_form(old, new):
            raise no_way(old, new)

    def declared_parameters(self) -> list[Parameter]:
        outputs = self._outputs()
        parameters = []
        for place, var in enumerate(self.variables()):
            name = releases.name_of(var)
            if is_buffer(var):
                fields = releases.buffer_fields(var)
                dtype, sizes = releases.dtype_name(fields["dtype"]), sizes_of(fields["shape"])
                parameters.append(Parameter(name, "tensor", dtype, sizes, (), place in outputs))
            else:
                parameters.append(
                    Parameter(name, "scalar", releases.scalar_dtype(var), sizes_of([var]))
                )
        return parameters

    def _to_build(self, target: Any) -> Any:
        module = self.callable_module()
        for var, function in list(module.functions.items()):
            if kind_of(function) != "PrimFunc":  # Relax functions that share its module.
                del module[var]
        if "gpu" not in target.keys or self.is_lowered:
            return module
        with Attempt() as attempt:
            return releases.with_default_gpu_schedule(schedules.keeping_schedules(module), target)
        # Asking for that schedule was our idea, and not the test's.
        raise Unavailable(f"it has no GPU schedule, and TVM's default one fails: {attempt.cause}")

    def scheduled_functions(self, target: Any) -> dict[str, Any]:
        functions = releases.functions_of(self._to_build(target))
        return {name: functions[name] for name in sorted(functions)}

    def build(self, target: Any) -> Any:
        with passes.context_without(["_pipeline"] if self.is_lowered else []):
            return releases.build_tir(self._to_build(target), target)

    def loader(self) -> Loader:
        return functools.partial(_load, self.entry_name(), self.parameters(), self.shown())


def _load(
    entry: str, parameters: Sequence[Parameter], shown: Sequence[int], built: Any, device: Any
) -> LoadedFunction:
    function = built[entry]

    def run(arguments: Sequence[Any]) -> list[Any]:
        values = [arrays.to_runtime(v, device) for v in with_outputs(parameters, arguments)]
        function(*values)
        device.sync()
        return arrays.from_runtime([values[place] for place in shown])

    return run


def _written_buffers(function: Any) -> set[int]:
    written = set()
    wholes: dict[int, int] = {}
    for node in walk(function.body):
        wholes |= {storage_of(view): storage_of(whole) for view, whole in views(node)}
        if node.kind == "BufferStore":
            written.add(storage_of(node["buffer"]))
        written.update(storage_of(Node(region)["buffer"]) for region in node["writes"] or ())
    # A write to a view is a write to the buffer that it views, which may be a view too.
    while fresh := {wholes[view] for view in written & wholes.keys()} - written:
        written |= fresh
    return written


def with_outputs(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any]:
    """Put a zeroed buffer in the place of each argument that is None."""
    known = symbol_values(parameters, arguments)

    def value_of(symbol: Symbol | None) -> int:
        if symbol is None or symbol not in known:
            name = symbol.name if symbol else "?"
            raise SourceError(f"no input gives the size {name}; pass the output buffers too")
        return known[symbol]

    def zeros(parameter: Parameter) -> Any:
        shape = [evaluate_size(size, value_of) for size in parameter.sizes or ()]
        return np.zeros(shape, numpy_dtype(str(parameter.dtype)))

    return [zeros(p) if a is None else a for p, a in zip(parameters, arguments, strict=True)]
