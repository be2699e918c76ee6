"""Build and run Relax."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.orderings import orderings
from pytest_tvmir.ir.programs import buildable
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader, Program, parameter_of
from pytest_tvmir.ir.programs.calling import Calling, Lifted, derive, have_one_form
from pytest_tvmir.ir.releases import Node, attrs_dict, functions_of
from pytest_tvmir.ir.targets import junk_memory, rpc, schedules
from pytest_tvmir.tensors.effects import with_effects
from pytest_tvmir.tensors.signatures import Bounds, Parameter


class RelaxProgram(Program):
    function_kind = "Function"

    def __init__(self, module: Any, weights: Sequence[Any] = ()) -> None:
        """Take `weights` for the trailing parameters, unless the function carries its own."""
        super().__init__(module)
        self._given_weights = weights
        self._original: RelaxProgram | None = None
        """The program before the passes, whose inputs this one takes."""

    def _attrs(self) -> dict[str, Any]:
        return attrs_dict(self.module[self.entry_name()].attrs)

    def _weights(self) -> list[Any]:
        attrs = self._attrs()
        count = len(super().variables())
        weights = list(attrs.get("params", self._given_weights))
        # An importer may list the weights, and still have made constants of them.
        return weights if int(attrs.get("num_input", 0)) + len(weights) <= count else []

    def _with_module(self, module: Any) -> Program:
        program = type(self)(module, self._given_weights)
        program._original = self._original or self
        return program

    def _signature(self, name: str | None = None) -> list[Parameter]:
        """Return the parameters of a function, with those for its weights."""
        variables = self.module[name or self.entry_name()].params
        return [parameter_of(releases.name_of(var), Node(var)["ty"]) for var in variables]

    def calling(self) -> Calling | None:
        original = self._original
        if original is None:
            return None
        old, new = original._signature(), self._signature()
        lifted = self._lifted(original)
        if lifted is None and have_one_form(old, new):
            return None
        for place, stated in enumerate(original.parameters()):
            old[place] = replace(old[place], value=stated.value)
        return derive(old, new, original._input_count(), lifted)

    def inputs(self) -> list[Parameter]:
        """Give the parameters that come before the effects and the weights."""
        return self._signature()[: self._input_count()]

    def _input_count(self) -> int:
        return int(self._attrs().get("num_input", len(self._signature())))

    def _lifted(self, original: Program) -> Lifted | None:
        added = functions_of(self.module).keys() - functions_of(original.module).keys()
        for name in (f"{self.entry_name()}_transform_params", "transform_params"):
            if name in added and "num_input" in self._attrs():
                result = parameter_of("", Node(self.module[name])["ret_ty"])
                return Lifted(name, self._signature(name), result)
        return None

    def _caller(self) -> RelaxProgram:
        """Return the program whose parameters and weights a run has values for."""
        original = self._original
        if original is None:
            return self
        return original if self.calling() or not self._weights() else self

    def all_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        return [*arguments, *self._caller()._weights()]

    def supplied_weights(self) -> dict[str, Any]:
        if not self._given_weights or not self.has_entry() or "params" in self._attrs():
            return {}
        weights, variables = self._weights(), self.module[self.entry_name()].params
        names = list(map(releases.name_of, variables))[len(variables) - len(weights) :]
        # Relax lets parameters share a name, so a repeated one gets its position too.
        unique = (f"{n}@{place}" if n in names[:place] else n for place, n in enumerate(names))
        return dict(zip(unique, weights, strict=True))

    def guessed_parameters(self) -> list[Parameter]:
        return buildable.guessed(self.module[self.entry_name()], self.parameters())

    def for_inputs(self, samples: Sequence[Sequence[Any]]) -> Program:
        program = copy.copy(self)
        if calling := self.calling():
            if calling.lifted:
                return self
            samples = [calling.arguments(self.all_arguments(s), lambda *_: None) for s in samples]
        program.module = buildable.with_concrete_types(self.module, self.entry_name(), samples)
        return program

    def check(self) -> None:
        releases.check_well_formed(self.module)

    def variables(self) -> list[Any]:
        variables = super().variables()
        return variables[: len(variables) - len(self._weights())]

    def declared_parameters(self) -> list[Parameter]:
        caller = self._caller()
        return caller._signature()[: len(caller.variables())]

    def sort_operands(self) -> tuple[Program, list[int | None]]:
        # Outside dataflow blocks, every value lives to the end of its function.
        name = self.entry_name()
        module = relax.transform.ToNonDataflow()(self.module)
        function = module[name]
        operands, axes = zip(*orderings(function), strict=True)
        results = relax.Tuple(list(operands))
        body = relax.SeqExpr(function.body.blocks, results)
        module[name] = relax.Function(
            function.params, body, Node(results)["ty"], function.is_pure, function.attrs
        )
        return self.transformed(relax.transform.Normalize()(module)), list(axes)

    def side_buffers(self) -> list[str]:
        return [self.parameters()[place].name for place in self.shown()]

    def shown(self) -> list[int]:
        if not self._shows_all_buffers:
            return []
        declared = (self._original or self).parameters()  # A kernel may write to any tensor.
        return [place for place, parameter in enumerate(declared) if parameter.kind == "tensor"]

    def results(self) -> Parameter:
        return parameter_of("result", Node(self.module[self.entry_name()])["ret_ty"])

    def size_bounds(self) -> Bounds:
        lower, upper = self._bounds("tir_var_lower_bound"), self._bounds("tir_var_upper_bound")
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
        module = buildable.as_plain_relax(module)
        return schedules.keeping_schedules(module) if "gpu" in target.keys else module

    def scheduled_functions(self, target: Any) -> dict[str, Any]:
        with target:
            pipeline = relax.get_default_pipeline(target)
            return schedules.called_kernels(pipeline(self._to_build(target)))

    def build(self, target: Any) -> Any:
        module = self._to_build(target)
        executable, lowered = releases.build_relax(
            module, target, self.scheduled_for, self.is_lowered, self.exec_mode
        )
        if lowered is not None:
            schedules.require_kernels(lowered, executable, target)
        return executable

    def loader(self) -> Loader:
        weights = list(map(arrays.on_host, self._caller()._weights()))
        return functools.partial(_load, self.entry_name(), weights, self.shown(), self.calling())


def _load(
    entry: str,
    weights: Sequence[Any],
    shown: Sequence[int],
    calling: Calling | None,
    built: Any,
    device: Any,
) -> LoadedFunction:
    if isinstance(built, rpc.RemoteModule):
        machine = built.relax_machine()
    else:
        machine = relax.VirtualMachine(built, device)
    function = machine[entry]
    on_device = [arrays.to_runtime(weight, device) for weight in weights]

    def lift(lifted: Lifted, arguments: Sequence[Any]) -> Any:
        return machine[lifted.name](*arrays.to_runtime(arguments, device))

    output_sizes: list[int] = []

    def run(arguments: Sequence[Any]) -> list[Any]:
        if device != tvm.cpu():
            junk_memory.soil_on(device, output_sizes)
        values = [arrays.to_runtime(argument, device) for argument in arguments]
        if calling:
            rearranged = calling.arguments([*values, *on_device], lift)
            result = function(*arrays.to_runtime(rearranged, device))
        else:
            result = function(*values, *on_device)
        device.sync()
        outputs = arrays.from_runtime(result)
        output_sizes[:] = [output.nbytes for output in outputs if isinstance(output, np.ndarray)]
        if shown:
            return outputs + arrays.from_runtime([values[place] for place in shown])
        return with_effects(outputs, arguments, map(_after_the_run, arguments, values))

    return run


def _after_the_run(argument: Any, passed: Any) -> Any:
    """Return what the run has left in the tensors that were passed for an argument."""
    if isinstance(argument, np.ndarray):
        return arrays.host_view(passed)
    if isinstance(argument, list | tuple):
        return list(map(_after_the_run, argument, passed))
    return None
