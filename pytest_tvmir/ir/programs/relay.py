"""Build and run Relay: on the graph executor where the program allows, and else on the VM."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import tvm
from tvm import relay
from tvm.contrib import graph_executor

from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.orderings import orderings
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader, Program, sizes_of
from pytest_tvmir.ir.programs.relay_graph import post_order
from pytest_tvmir.ir.releases import kind_of
from pytest_tvmir.tensors.signatures import Parameter

_GRAPH_KINDS = {"relay.Call", "relay.Tuple", "relay.TupleGetItem"}


class RelayProgram(Program):
    function_kind = "relay.Function"

    def __init__(
        self,
        module: Any,
        weights: Mapping[str, Any] | None = None,
        inputs: Sequence[str] | None = None,
    ) -> None:
        """Infer the types. `inputs` names the arguments, as importers may reorder or drop some."""
        with suppress(tvm.TVMError):  # `check` reports it.
            module = relay.transform.InferType()(module.clone())
        super().__init__(module)
        self._weights = dict(weights or {})
        self._inputs = inputs

    def _with_module(self, module: Any) -> Program:
        program = RelayProgram(module, self._weights, self._inputs)
        program.entry = self.entry
        if not self._inputs and self.has_entry() and program.has_entry():
            old, new = _names(self.variables()), _names(program.variables())
            program._inputs = old if set(new) < set(old) else None  # Some have been removed.
        return program

    def check(self) -> None:
        relay.transform.InferType()(self.module.clone())

    def _entry(self) -> Any:
        return self.module[self.entry_name()]

    def variables(self) -> list[Any]:
        supplied = [var for var in self._entry().params if var.name_hint not in self._weights]
        order = list(self._inputs or ())
        return sorted(
            supplied, key=lambda v: order.index(v.name_hint) if v.name_hint in order else 0
        )

    def supplied_weights(self) -> dict[str, Any]:
        if not self.has_entry():
            return {}
        names = _names(self._entry().params)
        return {name: self._weights[name] for name in names if name in self._weights}

    def declared_parameters(self) -> list[Parameter]:
        return [_parameter(str(var.name_hint), var.type_annotation) for var in self.variables()]

    def sort_operands(self) -> tuple[Program, list[int | None]]:
        operands, axes = zip(*orderings(self._entry()), strict=True)
        function = relay.Function(self._entry().params, relay.Tuple(list(operands)))
        module = self.module.clone()
        module[self.entry_name()] = function
        return self.transformed(module), list(axes)

    def _fits_graph_executor(self) -> bool:
        function = self._entry()
        names = _names(function.params)
        nodes = post_order(function.body)
        return (
            self.entry_name() == "main"
            and len(set(names)) == len(names)
            and all(kind_of(var.checked_type) == "relay.TensorType" for var in function.params)
            and all(kind_of(node) in _GRAPH_KINDS for node in nodes)
            and all(kind_of(node.op) == "Op" for node in nodes if kind_of(node) == "relay.Call")
            and any(kind_of(node) == "relay.Call" for node in nodes)
            and not any(relay.ty.is_dynamic(e.checked_type) for e in (*nodes, *function.params))
        )

    def build(self, target: Any) -> Any:
        module = self.module.clone()
        with _untuned():
            if self._fits_graph_executor():
                return relay.build(module, target)
            if self.entry_name() != "main":  # The VM drops what main does not call.
                params = self._entry().params
                variables = [relay.Var(var.name_hint, var.type_annotation) for var in params]
                entry = module.get_global_var(self.entry_name())
                module["main"] = relay.Function(variables, entry(*variables))
            return relay.vm.compile(module, target)

    def export(self, built: Any, path: str, linking: Mapping[str, Any]) -> None:
        raise NotImplementedError("Relay's builds are not exported")

    def loader(self) -> Loader:
        return self._load

    def _load(self, built: Any, device: Any) -> LoadedFunction:
        names = _names(self._entry().params)
        is_vm = isinstance(built, tvm.runtime.vm.Executable)
        if is_vm:
            machine = tvm.runtime.vm.VirtualMachine(built, device)
        else:
            machine = graph_executor.GraphModule(built["default"](device))

        def run(arguments: Sequence[Any]) -> list[Any]:
            values = [arrays.to_runtime(v, device) for v in self._in_order(names, arguments)]
            if is_vm:
                result = machine.invoke("main", *values)
            else:
                for name, value in zip(names, values, strict=True):
                    if machine.get_input_index(name) >= 0:  # An unused one is gone.
                        machine.set_input(name, value)
                machine.run()
                result = [machine.get_output(i) for i in range(machine.get_num_outputs())]
            device.sync()
            return arrays.from_runtime(result)

        return run

    def _in_order(self, names: Sequence[str], arguments: Sequence[Any]) -> list[Any]:
        """Return a value for each parameter: a weight, or an argument by its name or position."""
        by_name = {**self._weights, **dict(zip(self._inputs or (), arguments, strict=False))}
        by_position = iter(() if self._inputs else arguments)
        return [by_name[name] if name in by_name else next(by_position) for name in names]


@contextmanager
def _untuned() -> Iterator[None]:
    """Keep AutoTVM from downloading tuning logs, and from warning that there are none."""
    loggers = [logging.getLogger(name) for name in ("autotvm", "strategy", "te_compiler", "topi")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with mock.patch.dict(os.environ, TOPHUB_LOCATION="NONE"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _names(variables: Sequence[Any]) -> list[str]:
    return [str(var.name_hint) for var in variables]


def _parameter(name: str, ty: Any) -> Parameter:
    if kind_of(ty) == "TupleType":
        fields = (_parameter(f"{name}[{i}]", field) for i, field in enumerate(ty.fields))
        return Parameter(name, "tuple", fields=tuple(fields))
    if kind_of(ty) == "relay.TensorType":
        return Parameter(name, "tensor", releases.dtype_name(ty.dtype), sizes_of(ty.shape))
    return Parameter(name, "other")
