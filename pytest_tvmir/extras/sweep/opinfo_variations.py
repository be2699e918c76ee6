"""The ways to vary a call of a torch operator. They follow from its arguments and its schemas.

Each yields varied calls with their names. The names are part of the labels in users' snapshots.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.extras.sweep import variations
from pytest_tvmir.extras.sweep.opinfo import show
from pytest_tvmir.extras.sweep.variants import CROPPED
from pytest_tvmir.frontends.values import to_numpy, to_torch
from pytest_tvmir.ir.overlay import in_frontend
from pytest_tvmir.tensors.comparison import Array

_IMPORTERS = {"export": "torch.from_exported_program", "fx": "torch.from_fx"}
# torch can do little with uint32.
_DTYPES = [dtype for dtype in variations.DTYPES if dtype != "uint32"]
_NOT_ABOUT_VALUES = ("out", "inplace", "pin_memory", "requires_grad", "layout", "device")


@dataclass(frozen=True)
class TorchCall:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    frontend: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """The importer gets these."""
    constant_from: int | None = None
    """The tensors from this place on belong to the model, and are not its inputs."""
    dynamic_axes: int = 0
    """How many of each input's leading axes have a dynamic size."""
    form: str = "op"
    """It names the attribute of the OpInfo that has the function to call."""

    @property
    def leaves(self) -> list[Any]:
        return pytree.tree_leaves((self.args, dict(self.kwargs)))

    @property
    def tensors(self) -> dict[int, torch.Tensor]:
        return {n: leaf for n, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)}

    def with_leaves(self, changes: Mapping[int, Any]) -> TorchCall:
        leaves, structure = pytree.tree_flatten((self.args, dict(self.kwargs)))
        changed = [changes.get(place, leaf) for place, leaf in enumerate(leaves)]
        args, kwargs = pytree.tree_unflatten(changed, structure)
        return replace(self, args=args, kwargs=kwargs)

    def with_arrays(self, arrays: Mapping[int, Array]) -> TorchCall:
        return self.with_leaves({place: to_torch(array) for place, array in arrays.items()})


Varied = Iterator[tuple[str, TorchCall]]


def dtypes(call: TorchCall) -> Varied:
    arrays = _arrays(call)
    for name, places in _groups(call, lambda array: array.dtype).items():
        for dtype in _DTYPES:
            if dtype != arrays[places[0]].dtype:
                changes = {n: variations.converted(arrays[n], dtype) for n in places}
                yield f"{name} in {dtype}", call.with_arrays(changes)


def shapes(call: TorchCall) -> Varied:
    arrays = _arrays(call)
    for name, places in _groups(call, lambda array: array.shape).items():
        for words, shape in variations.shapes_like(arrays[places[0]].shape):
            changes = {n: variations.resized(arrays[n], shape) for n in places}
            yield f"{name} {words}", call.with_arrays(changes)
    small = {place: variations.cropped(array) for place, array in arrays.items()}
    if any(array.size < arrays[place].size for place, array in small.items()):
        yield CROPPED, call.with_arrays(small)


def values(call: TorchCall) -> Varied:
    for place, array in _arrays(call).items():
        for words, varied in variations.values_like(array, _rank(call)):
            yield f"{words} in {_name(call, place)}", call.with_arrays({place: varied})


def scalars(call: TorchCall) -> Varied:
    """Put a scalar in place of each tensor but the first."""
    arrays = _arrays(call)
    places = list(arrays)
    for place in places[1:]:
        for scalar in (2, -0.5):
            # The first tensor holds the scalar too, since a comparison may be wrong only at a tie.
            holding = to_numpy(arrays[places[0]])
            holding.flat[:1] = scalar
            varied = call.with_arrays({places[0]: holding}).with_leaves({place: scalar})
            yield f"{scalar} for {_name(call, place)}", varied


def constants(call: TorchCall) -> Varied:
    if call.constant_from is not None:
        return
    places = list(call.tensors)
    if places:
        yield "all constant", replace(call, constant_from=0)
    if len(places) > 1:
        yield "all but the first constant", replace(call, constant_from=places[1])


def dynamic_shapes(call: TorchCall) -> Varied:
    if call.frontend != "export" or call.dynamic_axes:
        return
    for name, axes in (("a dynamic first axis", 1), ("dynamic sizes", variations.ALL_AXES)):
        if any(max(tensor.shape[:axes], default=0) > 1 for tensor in call.tensors.values()):
            yield name, replace(call, dynamic_axes=axes)


def arguments(call: TorchCall, others: Sequence[TorchCall], defaults: Mapping[str, Any]) -> Varied:
    """Change or remove each argument. `defaults` has the operator's optional parameters."""
    names = list(defaults)
    for each in (*others, call):
        names += each.kwargs
    for name in dict.fromkeys(names):
        now = call.kwargs.get(name, defaults.get(name))
        seen = [other.kwargs[name] for other in others if name in other.kwargs]
        further = (torch.float64, torch.int64) if name == "dtype" else _further(now, _rank(call))
        for value in _others_than(now, [*seen, *further]):
            yield f"{name}={show(value)}", replace(call, kwargs={**call.kwargs, name: value})
        if name in call.kwargs:
            rest = {key: value for key, value in call.kwargs.items() if key != name}
            yield f"without {name}", replace(call, kwargs=rest)
    for place, now in enumerate(call.args[1:], 1):
        seen = [other.args[place] for other in others if place < len(other.args)]
        for value in _others_than(now, [*seen, *_further(now, _rank(call))]):
            args = (*call.args[:place], value, *call.args[place + 1 :])
            yield f"argument {place} is {show(value)}", replace(call, args=args)
    if len(call.args) > 1:
        yield "without the last argument", replace(call, args=call.args[:-1])


def zero_arguments(call: TorchCall, defaults: Mapping[str, Any]) -> Varied:
    """Set each float argument to 0, which code that says `value or default` takes for missing."""
    for name, value in {**defaults, **call.kwargs}.items():
        if isinstance(value, float) and value:
            yield f"{name} is 0", replace(call, kwargs={**call.kwargs, name: 0.0})


def importer_options(call: TorchCall) -> Varied:
    importer = in_frontend(_IMPORTERS[call.frontend])
    for name, parameter in inspect.signature(importer).parameters.items():
        if isinstance(parameter.default, bool) and name not in call.options:
            options = {**call.options, name: not parameter.default}
            yield f"imported with {name}={options[name]}", replace(call, options=options)


def forms(call: TorchCall, op: Any) -> Varied:
    for name, form in (("as a method", "method_variant"), ("in place", "inplace_variant")):
        if call.form == "op" and torch.is_tensor(call.args[0]) and getattr(op, form, None):
            yield name, replace(call, form=form)


def optional_parameters(op: Any) -> dict[str, Any]:
    """Find the defaults in the operator's ATen schemas, and in its signature if it has one."""
    packet = getattr(torch.ops.aten, op.aten_name or op.name.replace(".", "_"), None)
    overloads = sorted(packet.overloads()) if packet else []
    found = {}
    for overload in overloads:
        for argument in getattr(packet, overload)._schema.arguments:
            if argument.has_default_value():
                found[argument.name] = argument.default_value
    with suppress(ValueError, TypeError):  # A builtin has no signature.
        parameters = inspect.signature(op.op).parameters.values()
        found |= {each.name: each.default for each in parameters if each.default is not each.empty}
    return {name: found[name] for name in sorted(found) if name not in _NOT_ABOUT_VALUES}


def _further(value: Any, rank: int) -> Sequence[Any]:
    """Make up other values for an argument."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [0, 1, -1, value + 1, value - rank]
    if isinstance(value, float):
        return [0.5, 3.0, -2.0]
    if isinstance(value, list | tuple) and value and all(type(n) is int for n in value):
        kind = list if type(value) is list else tuple
        return [kind(n - rank for n in value), kind(value[::-1]), kind(value[:1])]
    return [1, -1, 0.5] if value is None else []


def _others_than(now: Any, candidates: Sequence[Any]) -> list[Any]:
    """Return the candidates that differ from a value. Tensors are varied elsewhere."""

    def is_plain(value: Any) -> bool:
        return not any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(value))

    if not is_plain(now):
        return []
    return [value for value in candidates if is_plain(value) and show(value) != show(now)]


def _arrays(call: TorchCall) -> dict[int, Array]:
    return {place: to_numpy(tensor, copy=False) for place, tensor in call.tensors.items()}


def _groups(call: TorchCall, key: Any) -> dict[str, list[int]]:
    """Return each tensor alone, and all those that are like the first."""
    arrays = _arrays(call)
    alike = [place for place in arrays if key(arrays[place]) == key(arrays[min(arrays)])]
    groups = {_name(call, place): [place] for place in arrays}
    if len(alike) > 1:
        groups["all"] = alike
    return groups


def _name(call: TorchCall, place: int) -> str:
    number = list(call.tensors).index(place)
    return "xyzuvw"[number] if number < 6 else f"t{number}"


def _rank(call: TorchCall) -> int:
    return next((tensor.ndim for tensor in call.tensors.values()), 0)
