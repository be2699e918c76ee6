"""A sequence of calls of an nn module's methods, such as a prefill and some decode steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import torch_reference, values
from pytest_tvmir.frontends.nn.frontend import Nn
from pytest_tvmir.frontends.nn.specs import Method
from pytest_tvmir.frontends.script_start import ScriptStart
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.sequences import Call, SequenceProgram, own_parameters


class NnCalls(Nn):
    """Each input of a sample is the tuple of one call's arguments."""

    def __init__(self, case: Case) -> None:
        super().__init__(replace(case, reference=_reference_for(case)))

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
        callees = self._reference.callees if isinstance(self._reference, _Reference) else ()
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


class _Reference:
    """Makes the calls in turn. Each run is on new copies, since the callees keep state."""

    def __init__(self, callees: Sequence[Any]) -> None:
        self.callees = list(callees)

    def __call__(self, *calls: Sequence[Any]) -> list[Any]:
        pairs = zip(torch_reference.fresh_copies(self.callees), calls, strict=True)
        results = (
            torch_reference.call_as_it_is(f, given, {}) for f, given in pairs if f is not None
        )
        return [values.flat_outputs(result) for result in results if result is not None]


def _shapes_and_numbers(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_shapes_and_numbers, value))
    return tuple(value.shape) if values.is_array(value) else value


def _reference_for(case: Case) -> Any:
    reference = case.reference
    if reference is None:
        return None
    if not isinstance(reference, list | tuple):
        # A method that the model lacks is reported later, with the nearest names.
        calls = zip(case.calls, case.inputs, strict=True)
        return _Reference([_callee(reference, *c) for c in calls if hasattr(case.model, c[0])])
    given = [each for each in reference if each is not None]
    if len(reference) != len(case.calls) or len(set(map(callable, given))) > 1:
        raise UsageError(
            f"a list as reference= needs an entry for each of the {len(case.calls)} calls: "
            "all callables or all expected outputs, with None for a call that returns only state"
        )
    if any(map(callable, given)):
        return _Reference(reference)
    if case.more_inputs:
        raise UsageError("with more_inputs=, the references must be callables")
    return given


def _callee(reference: Any, name: str, arguments: Sequence[Any]) -> Any:
    """A call with no tensors, such as the one that creates a cache, needs no counterpart."""
    if name != "forward" and callable(method := getattr(reference, name, None)):
        return method
    if not values.arrays_in(Sample(tuple(arguments))):
        return None
    if not callable(callee := reference if callable(reference) else getattr(reference, name, None)):
        raise UsageError(f"the reference has no method {name!r}, and is not callable itself")
    return callee
