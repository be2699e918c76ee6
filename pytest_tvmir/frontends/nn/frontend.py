"""A `relax.frontend.nn` module to Relax. It runs in TVM alone, so the test gives the reference."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import torch
import tvm

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.tracebacks import Attempt, Raised, is_of_interest
from pytest_tvmir.frontends import torch_reference, values
from pytest_tvmir.frontends.graph import HasSubmodules
from pytest_tvmir.frontends.interface import Frontend, check_options, nearest
from pytest_tvmir.frontends.nn import recording, script
from pytest_tvmir.frontends.nn.calls import CallsReference, reference_for
from pytest_tvmir.frontends.nn.recording import with_appended_entries
from pytest_tvmir.frontends.nn.specs import Method
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.effects import EffectsProgram
from pytest_tvmir.ir.programs.modules import relax_program
from pytest_tvmir.ir.programs.sequences import Call, SequenceProgram, own_parameters
from pytest_tvmir.tensors.comparison import Array, Tolerance
from pytest_tvmir.tensors.portable import Portable

NamedParameters = Sequence[tuple[str, Any]]


class Nn(Frontend, HasSubmodules):
    name = "nn"
    writes_scripts = True
    runs_the_reference = True

    def __init__(self, case: Case) -> None:
        # A callable is called through `run`, which shows it the weights.
        super().__init__(replace(case, reference=None) if callable(case.reference) else case)
        self._reference = case.reference
        if not self.accepts(self.model):
            given = type(self.model).__name__
            raise SourceError(f"the nn frontend takes a relax.frontend.nn.Module, not a {given}")
        check_options(self.options, self.model.export_tvm, skipped=0)
        if case.reference is None and not case.unverified:
            raise UsageError(
                "an nn module has no framework to be compared with. Pass reference= (a torch "
                'module, a callable or the expected outputs), or unverified="reason"'
            )

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return _base_of(model) is not None

    @classmethod
    def for_calls(cls) -> type[Frontend]:
        return NnCalls

    @property
    def framework(self) -> str:
        return "the reference"

    @property
    def caveat(self) -> str | None:
        torch_module = self._torch_module()
        theirs = {} if torch_module is None else values.weights_of(torch_module)
        for (name, _), array in zip(self._named, self._weights, strict=True):
            if name in theirs and not np.array_equal(array, theirs[name]):
                return f"The weight {name} was set, and differs from the reference's."
        return None

    def caveat_on(self, failure: Failure) -> str | None:
        if failure.stage is Stage.IMPORT:
            return "The module may be calling TVM with operands or options that do not fit."
        has_state = self.case.calls or isinstance(self.program, EffectsProgram)
        if failure.stage is Stage.RUN and has_state:
            return "Caches start empty in each run, so the inputs may ask for more than they hold."
        caveat = super().caveat_on(failure)
        members = (member for _, member in recording.named_submodules(self.model))
        is_tvms = all(type(each).__module__.startswith("tvm.") for each in (self.model, *members))
        return caveat or (None if is_tvms else "The mistake may be in the module's own code.")

    def capture(self) -> None:
        self._samples = self._chosen_methods()
        self._function = next(iter(self._samples))
        spec = self.options.get("spec")
        self._methods = {
            name: Method(getattr(self.model, name), None if spec is None else _spec_of(spec, name))
            for name in self._samples
        }
        self._spec(self._methods)  # This says best what is wrong with the inputs.
        self._named = list(self.model.named_parameters())
        torch_module = self._torch_module()
        if self.case.unverified:
            self._weights = []
        elif torch_module is None:
            self._weights = _portable_weights(self._named)
        else:
            self._weights = torch_reference.weights_for(self._named, torch_module)
            if torch_module is self._reference and self._function != "forward":
                self._reference = getattr(torch_module, self._function, torch_module)

    def _torch_module(self) -> Any:
        return torch_reference.module_of(self._reference)

    def _chosen_methods(self) -> dict[str, list[Sample]]:
        """Give the inputs of each method that is called."""
        return {self._known_method(self.case.function): self.samples}

    def _known_method(self, name: str | None) -> str:
        """Return the name of a method that exists. It is by default the only one, or `forward`."""
        spec = self.options.get("spec")
        if spec is None:
            methods = inspect.getmembers(self.model, inspect.isroutine)
            base = _base_of(self.model)
            names = [name for name, _ in methods if name[0] != "_" and not hasattr(base, name)]
        else:
            names = list(getattr(spec, "method_names", spec))
        if not name:
            name = names[0] if len(names) == 1 else "forward"
        if name not in names or not hasattr(self.model, name):
            owner = type(self.model).__name__ if spec is None or name in names else "the spec"
            argument = "in calls=" if self.case.calls else "as function="
            raise UsageError(
                f"{owner} has no method {name!r}, so pass another {argument}; "
                + nearest(name, names)
            )
        return name

    def convert(self) -> Program:
        if "spec" in self.options:
            return self._program(self._export(self._spec(self._methods)))
        # An int may be an axis, a count or a switch, which a symbolic size cannot stand for.
        fixed = {n: m.with_fixed_ints(self._samples[n]) or m for n, m in self._methods.items()}
        can_fix = fixed != self._methods
        with Attempt() as attempt, _noting_branches() as branches:
            module = self._export(self._spec(self._methods))
        if attempt.error and not can_fix:
            raise attempt.error
        if can_fix and (attempt.error or branches):
            module, self._methods = self._export(self._spec(fixed)), fixed
        return self._program(module)

    def _program(self, module: Any) -> Program:
        program = relax_program(module, self._function, self._weights)
        if isinstance(program, EffectsProgram):
            program.appended = functools.partial(
                with_appended_entries, self.model, lambda: self._export(self._spec(self._methods))
            )
        return program

    def _spec(self, methods: Mapping[str, Method]) -> Any:
        if (spec := self.options.get("spec")) is None:
            return {name: method.spec(self._samples[name]) for name, method in methods.items()}
        if isinstance(spec, dict):  # The exporter pops from its entries.
            return {name: copy.copy(entry) for name, entry in spec.items()}
        return spec

    def _export(self, spec: Any) -> Any:
        options = {**self.options, "spec": spec, "allow_extern": True}
        with _blaming_the_model(), _own_subroutines(_base_of(self.model)):
            module, _, external = self.model.export_tvm(**options)
        if external and not self.case.unverified:
            raise Unavailable("the plugin cannot link an nn.ExternModule")
        return module

    def arguments(self, sample: Sample) -> list[Any]:
        method = self._methods[self._function]
        if method.objects:
            raise SourceError(
                f"{self._function} takes the object {method.objects[0]}. Use calls=, with the "
                "method that creates it as the first call"
            )
        return values.bind(self.parameters() or [], Sample(method.inputs(sample)))

    def first_wrong_submodule(
        self, sample: Sample, run: Callable[[Program], list[Any]], tolerance: Tolerance
    ) -> str | None:
        if (torch_module := self._torch_module()) is None:
            return None
        with recording.recording_in_torch(torch_module) as in_torch:
            args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
            self.run(*args, **kwargs)
        module_spec = importlib.import_module("tvm.relax.frontend.nn.spec").ModuleSpec
        whole = module_spec.from_raw(self._spec(self._methods), self.model)
        roots = {}
        spec = {}
        for name, method in zip(whole.method_names, whole.method_specs, strict=True):
            roots[name] = recording.Record(name, type(self.model).__name__, [])
            spec[name] = copy.copy(method)
            spec[name].method = recording.recorded(self.model, method.method, roots[name])
        arrays = iter(run(self._program(self._export(spec))))
        called = [roots[name].filled(arrays) for name in self.case.calls or [self._function]]
        return recording.first_wrong(called, in_torch, tolerance)

    def script_start(self, sample: Sample, expected: Sequence[Any]) -> ScriptStart:
        method = self._methods[self._function]
        call = script.MethodCall(
            self._function,
            method.inputs(sample),
            method.constants(sample),
            self._weights,
            has_effects=isinstance(self.program, EffectsProgram) and bool(self.program.effects()),
        )
        options = {**self.options, "spec": self._spec(self._methods)}
        return script.write(self.model, options, call, expected)

    def made_inputs(self) -> list[Sample] | None:
        return super().made_inputs() if "spec" in self.options else [Sample(())]

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        if self.case.needs_made_inputs:  # A spec's int is a shape in the IR.
            inputs = tuple(map(_int_for_shape, self.parameters() or [], inputs))
        with _with_weights_set(self._named, self._weights):
            # The callable may fill the same array each time.
            return values.flat_outputs(torch_reference.call(self._reference, inputs, keywords))


class NnCalls(Nn):
    """The frontend for `calls=`. Each input of a sample is the tuple of one call's arguments."""

    def __init__(self, case: Case) -> None:
        super().__init__(replace(case, reference=reference_for(case)))

    def _chosen_methods(self) -> dict[str, list[Sample]]:
        for number, sample in enumerate(self.samples[1:]):
            if _shapes_and_numbers(sample.args) != _shapes_and_numbers(self.samples[0].args):
                raise UsageError(
                    f"more_inputs[{number}] must have one tuple of inputs for each of calls=, with "
                    "the same shapes and numbers. For other sizes, write another check"
                )
        chosen: dict[str, list[Sample]] = {}
        for name, arguments in zip(self.case.calls, self.samples[0].args, strict=True):
            chosen.setdefault(self._known_method(name), []).append(Sample(arguments))
        return chosen

    def _torch_module(self) -> Any:
        callees = self._reference.callees if isinstance(self._reference, CallsReference) else ()
        return next((m for m in map(torch_reference.module_of, callees) if m is not None), None)

    def _program(self, module: Any) -> Program:
        calls = []
        for place, name in enumerate(self.case.calls):
            inputs = Sample(self._inputs(self._methods[name], self.samples[0].args[place]))
            try:
                calls.append(Call(name, values.bind(own_parameters(module, name), inputs)))
            except SourceError as error:
                raise SourceError(f"in calls[{place}], {name}: {error}") from None
        if self.case.unverified:
            return super()._program(module)
        return SequenceProgram(module, calls, self._weights)

    def arguments(self, sample: Sample) -> list[Any]:
        pairs = zip(self.case.calls, sample.args, strict=True)
        inputs = tuple(self._inputs(self._methods[name], arguments) for name, arguments in pairs)
        return values.bind(self.parameters() or [], Sample(inputs))

    def script_start(self, sample: Sample, expected: Sequence[Any]) -> ScriptStart:
        raise ValueError("a sequence of calls is written as IR")

    @staticmethod
    def _inputs(method: Method, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return method.inputs(Sample(tuple(arguments)))


def _shapes_and_numbers(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_shapes_and_numbers, value))
    return tuple(value.shape) if values.is_array(value) else value


def _spec_of(spec: Any, method: str) -> Mapping[str, Any]:
    """Give a method's entry in a spec that the test wrote, by the names of its arguments."""
    if hasattr(spec, "method_names"):
        spec = dict(zip(spec.method_names, spec.method_specs, strict=True))
    entry = spec[method]
    if hasattr(entry, "arg_names"):
        return dict(zip(entry.arg_names, entry.arg_specs, strict=False))
    return entry if isinstance(entry, Mapping) else {}


def _int_for_shape(parameter: Any, value: Any) -> Any:
    return value[0] if parameter.kind == "shape" else value


@contextmanager
def _noting_branches() -> Iterator[list[Any]]:
    """Collect the model's tests such as `if size == 1`, which are simply False for a symbol."""
    found = []
    symbol = releases.tir.Var("size", "int64")

    def noting(answer: Any) -> Any:
        def noted(comparison: Any) -> Any:
            is_own = not sys._getframe(1).f_globals["__name__"].startswith("tvm")
            sides = comparison.a, comparison.b
            if is_own and sum(isinstance(side, int | releases.tir.IntImm) for side in sides) == 1:
                found.append(comparison)
            return answer(comparison)

        return noted

    with ExitStack() as stack:
        for kind in (type(symbol == 1), type(symbol != 1)):
            stack.enter_context(mock.patch.object(kind, "__bool__", noting(kind.__bool__)))
        yield found


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    """Raise a SourceError for an error in the model's own Python, which exporting runs."""
    try:
        yield
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        names = [
            f.f_globals.get("__name__") for f in frames if is_of_interest(f.f_code.co_filename)
        ]
        if not names or str(names[-1]).startswith("tvm."):
            raise
        raise SourceError(f"the module's own code raised: {Raised.of(error)}") from None


@contextmanager
def _own_subroutines(base: type) -> Iterator[None]:
    """Make TVM forget the subroutines of classes, or it leaves them out of the next export."""

    def forget(kind: Any) -> None:
        vars(kind).get("_gvar", {}).clear()
        for subclass in kind.__subclasses__():
            forget(subclass)

    forget(base)
    try:
        yield
    finally:
        forget(base)


def _base_of(model: Any) -> Any:
    """Return `nn.Module` if the model is one. Going by name spares an import."""
    names = {f"{base.__module__}.{base.__name__}": base for base in type(model).__mro__}
    return names.get("tvm.relax.frontend.nn.core.Module")


def _portable_weights(named: NamedParameters) -> list[Array]:
    """Make values for the unset weights. A tied one gets the same under each name."""
    portable = Portable()
    holder = torch.nn.Module()
    made: dict[int, Any] = {}
    for name, parameter in named:
        if parameter.data is not None or id(parameter) in made:
            continue
        shape = parameter.shape
        dtype = getattr(torch, str(parameter.dtype), None)
        if dtype is None or not all(isinstance(size, int) for size in shape):
            raise SourceError(
                f"cannot make the weight {name}, of {parameter.dtype} {tuple(shape)}; "
                "give a torch module that has it as reference="
            )
        tensor = torch.nn.Parameter(portable(shape, dtype=dtype), requires_grad=False)
        # `portable` goes by the end of a name, and torch takes no dots.
        holder.register_parameter(f"{len(made)}_{name.rpartition('.')[2]}", tensor)
        made[id(parameter)] = tensor
    portable(holder)
    return [values.to_numpy(made.get(id(parameter), parameter.data)) for _, parameter in named]


@contextmanager
def _with_weights_set(named: NamedParameters, weights: Sequence[Array]) -> Iterator[None]:
    """Set the unset weights for a while, so that a reference can read them."""
    unset = [
        (parameter, array)
        for (_, parameter), array in zip(named, weights, strict=True)
        if parameter.data is None
        and tuple(map(str, parameter.shape)) == tuple(map(str, array.shape))
    ]
    try:
        for parameter, array in unset:
            parameter.data = arrays.to_runtime(array, tvm.cpu())
        yield
    finally:
        for parameter, _ in unset:
            parameter.data = None
