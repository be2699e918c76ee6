"""Several calls of a module's functions on one build, with state carried from each to the next.

One more function makes all the calls, so that the sequence builds and runs as any other program.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.effects import INITIALIZER, EffectsProgram
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.releases import Node, kind_of
from pytest_tvmir.ir.targets import schedules
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.tensors.comparison import Shape
from pytest_tvmir.tensors.signatures import Parameter

_ENTRY = "tvmir_calls"
# These make objects that must be told of each sequence, and of each step's length.
_KV_STATES = ("vm.builtin.paged_attention_kv_cache_create", "vm.builtin.rnn_state_create")


class Call(NamedTuple):
    function: str
    arguments: Sequence[Any]


def own_parameters(module: Any, function: str) -> list[Parameter]:
    """Give the parameters that a test has values for. State and weights are not among them."""
    return [p for p in _method(module, function).inputs() if p.kind != "other"]


class SequenceProgram(RelaxProgram):
    """It takes a tuple of arguments for each call, and returns the outputs of them all."""

    def __init__(self, module: Any, calls: Sequence[Call], weights: Sequence[Any]) -> None:
        caller = _Caller(module, weights)
        super().__init__(caller.module_that_makes(calls), weights)
        self.entry = _ENTRY
        self._given = module
        self._calls = calls
        self._owners = caller.owners
        # A paged cache brings its own kernels, for the target that it was given.
        self.is_for_the_cpu = caller.has_kernels and not schedules.is_for_a_gpu(module)

    @property
    def printed_module(self) -> Any:
        return self._given

    def called_functions(self) -> list[str]:
        return list(dict.fromkeys(call.function for call in self._calls))

    def public_functions(self) -> list[str]:
        return [name for name in super().public_functions() if name not in (_ENTRY, INITIALIZER)]

    def supplied_weights(self) -> dict[str, Any]:
        return {}

    def output_names(self) -> list[str]:
        return [f"from calls[{place}], {self._calls[place].function}" for place in self._owners]


@dataclass
class _ReturnedObject:
    """An object that a call has returned, and that carries state to later calls."""

    value: Any
    is_kv_state: bool
    sequences: int = 0


class _Caller:
    """Builds the function that makes all the calls."""

    def __init__(self, module: Any, weights: Sequence[Any]) -> None:
        self._module = module
        self._builder = relax.BlockBuilder(module.clone())
        self._weights = [relax.Var(f"weight{n}", _type_of(w)) for n, w in enumerate(weights)]
        self._states: list[_ReturnedObject] = []
        self._effects: Any = None
        self.owners: list[int] = []
        """For each output, this has the place of the call that gives it."""
        self.has_kernels = False

    def module_that_makes(self, calls: Sequence[Call]) -> Any:
        builder = self._builder
        outputs = []
        inputs = [relax.Var(f"call{n}", _type_of(c.arguments)) for n, c in enumerate(calls)]
        attrs = {"num_input": len(inputs)}
        with builder.function(_ENTRY, [*inputs, *self._weights], attrs, pure=False):
            for place, (call, given) in enumerate(zip(calls, inputs, strict=True)):
                results = self._make(call, given)
                outputs += results
                self.owners += [place] * len(results)
            builder.emit_func_output(relax.Tuple(outputs))
        return builder.get()

    def _make(self, call: Call, given: Any) -> list[Any]:
        """Emit one call, and return those of its results that are not state."""
        emit = self._builder.emit
        method = _method(self._module, call.function)
        own = (given[n] for n in range(len(call.arguments)))
        taken = self._taken_by(call.function, method.inputs())
        objects = (state.value for state in taken)
        arguments = [next(objects if p.kind == "other" else own) for p in method.inputs()]
        lengths = _token_counts(call.arguments)
        stepping = [state for state in taken if state.is_kv_state and lengths]
        for state in stepping:
            self._begin_forward(state, lengths)
        callee = self._module.get_global_var(call.function)
        result = emit(callee(*arguments, *self._effects_and_weights(method)))
        for state in stepping:
            self._builtin("kv_state_end_forward", state.value)
        if method.effects():
            result, self._effects = emit(result[0]), emit(result[1])
        returned = list(self._leaves(result))
        self._keep([value for value in returned if _is_object(value)], taken, call.function)
        return [value for value in returned if not _is_object(value)]

    def _taken_by(self, function: str, parameters: Sequence[Parameter]) -> list[_ReturnedObject]:
        names = [parameter.name for parameter in parameters if parameter.kind == "other"]
        if len(names) > len(self._states):
            raise SourceError(
                f"{function} takes the object {names[len(self._states)]}, which no earlier call "
                "returns. Put the method that creates it first in calls="
            )
        return self._states[: len(names)]

    def _keep(
        self, objects: Sequence[Any], taken: Sequence[_ReturnedObject], function: str
    ) -> None:
        """Let the objects that a call returns replace those that it took. Any more are new."""
        for state, value in zip(taken, objects, strict=False):
            state.value = value
        called = {node["global_symbol"] for node in walk(self._module[function])}
        is_kv_state = not called.isdisjoint(_KV_STATES)
        self.has_kernels |= is_kv_state
        self._states += [_ReturnedObject(value, is_kv_state) for value in objects[len(taken) :]]

    def _effects_and_weights(self, method: EffectsProgram) -> list[Any]:
        effects, variables = method.effects(), self._module[method.entry_name()].params
        names = list(map(releases.name_of, variables))[len(method.inputs()) :]
        if effects and self._effects is None:
            self._effects = self._builder.emit(self._module.get_global_var(INITIALIZER)())
        arguments = [self._effects[n] for n in range(len(effects))]
        if "packed_effects" in names:
            arguments = [self._effects]
        if "packed_params" in names:
            arguments.append(relax.Tuple(self._weights))
        elif len(names) > len(effects):
            arguments += self._weights
        return arguments

    def _begin_forward(self, state: _ReturnedObject, lengths: Sequence[int]) -> None:
        for sequence in range(state.sequences, len(lengths)):
            self._builtin("kv_state_add_sequence", state.value, releases.prim_value(sequence))
        state.sequences = max(state.sequences, len(lengths))
        sequences = relax.ShapeExpr(list(range(len(lengths))))
        self._builtin("kv_state_begin_forward", state.value, sequences, relax.ShapeExpr(lengths))

    def _builtin(self, name: str, *arguments: Any) -> None:
        self._builder.emit(relax.Call(relax.ExternFunc(f"vm.builtin.{name}"), list(arguments)))

    def _leaves(self, value: Any) -> Iterator[Any]:
        ty = Node(value)["ty"]
        if kind_of(ty) != "TupleType":
            yield value
        for place in range(len(getattr(ty, "fields", ()))):
            yield from self._leaves(self._builder.emit(value[place]))


def _method(module: Any, function: str) -> EffectsProgram:
    program = EffectsProgram(module)
    program.entry = function
    return program


def _is_object(value: Any) -> bool:
    return kind_of(Node(value)["ty"]) == "AnyType"


def _type_of(argument: Any) -> Any:
    if isinstance(argument, Shape):
        return Node(relax.BlockBuilder().normalize(relax.ShapeExpr(list(argument))))["ty"]
    if isinstance(argument, list | tuple):
        return releases.RelaxTuple(list(map(_type_of, argument)))
    return releases.RelaxTensor(list(argument.shape), argument.dtype.name)


def _token_counts(arguments: Sequence[Any]) -> list[int]:
    """Return how many tokens a call has for each sequence, judged by its first tensor.

    That is (batch, length, ...) or (length, ...). The last axis of floats is that of the features.
    """
    first = next((each for each in arguments if isinstance(each, np.ndarray)), None)
    if first is None:
        return []
    sizes = first.shape if first.dtype.kind in "iu" else first.shape[:-1]
    if len(sizes) > 1:
        batch, length = sizes[:2]
        return [length] * batch
    return [sizes[0] if sizes else 1]
