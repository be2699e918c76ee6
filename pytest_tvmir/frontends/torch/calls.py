"""A call to a torch model, seen as a flat list of named tensors.

TVM's importers take tensors only, and fx traces neither nests nor keywords. So scalars are baked
into the program, and nests are put together again inside it.
"""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values

# An input of one of these types is baked into the program.
_CONSTANTS = (
    *values.SCALARS,
    torch.dtype,
    torch.device,
    torch.memory_format,
    torch.layout,
    slice,
    torch.Size,
    type(...),
)


class FlatCall:
    def __init__(self, sample: Sample, forward: Callable[..., Any] | None = None) -> None:
        """Flatten a call, and check it against `forward` where that has a signature."""
        self._signature = _signature(forward)
        self._positional = _positional_names(self._signature, sample)
        paths, self._structure = pytree.tree_flatten_with_path((sample.args, dict(sample.kwargs)))
        self._leaves = [self._leaf(path, leaf) for path, leaf in paths]
        self._places = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        self._paths = [paths[place][0] for place in self._places]
        self.tensors: list[torch.Tensor] = [self._leaves[place] for place in self._places]
        self.names = list(_unique(self._name(path) for path in self._paths))

    @property
    def is_all_tensors(self) -> bool:
        """Say whether torch.export can take the call as it stands."""
        return self._signature is not None and len(self.tensors) == len(self._leaves)

    def rebuilt(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the model's args and kwargs, with these in place of the tensors."""
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, tensors, strict=True):
            leaves[place] = tensor
        return pytree.tree_unflatten(leaves, self._structure)

    def flat_function(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `forward` in a function that takes just the tensors of this call."""

        def flat(*tensors: Any) -> Any:
            args, kwargs = self.rebuilt(tensors)
            return forward(*args, **kwargs)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in self.names]
        flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return flat

    def flat_dynamic_shapes(self, shapes: Any) -> Any:
        """Restate torch.export's `dynamic_shapes` of the model for `flat_function`."""
        if shapes is None:
            return None
        keywords = self.rebuilt(self.tensors)[1]
        if not isinstance(shapes, dict):
            shapes = dict(zip([*self._positional, *keywords], shapes, strict=True))
        if unknown := shapes.keys() - {*self._positional, *keywords}:
            raise SourceError(f"dynamic_shapes names {sorted(unknown)}, which are not inputs")
        flat = []
        for path in self._paths:
            spec = shapes.get(self._argument_name(path))
            for key in path[2:]:
                spec = None if spec is None else key.get(spec)
            flat.append(spec)
        return tuple(flat)

    def require_same_form(self, other: FlatCall, label: str, any_size: bool) -> None:
        """Raise unless one built module can serve both calls."""
        if other._structure != self._structure or other._places != self._places:
            raise SourceError(f"{label} does not have the structure of the first inputs")
        for place, (ours, theirs) in enumerate(zip(self._leaves, other._leaves, strict=True)):
            if place not in self._places and repr(ours) != repr(theirs):
                raise SourceError(
                    f"{label} has {theirs!r} for {ours!r}, but a scalar input is baked into "
                    "the IR; pass it as a 0-d tensor"
                )
        for name, ours, theirs in zip(self.names, self.tensors, other.tensors, strict=True):
            if ours.dtype != theirs.dtype or not (any_size or ours.shape == theirs.shape):
                raise SourceError(
                    f"{label} has {_describe(theirs)} for {name}, which is {_describe(ours)} "
                    "in the IR; only dynamic_shapes= lets a size vary"
                )

    def _leaf(self, path: Any, leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            return leaf.item()
        if values.is_array(leaf):
            return values.as_torch(leaf)
        if isinstance(leaf, _CONSTANTS):
            return leaf
        raise SourceError(
            f"input {self._name(path)} has the type {type(leaf).__name__}; inputs are tensors, "
            "numpy arrays, scalars, or tuples, lists and dicts of them"
        )

    def _argument_name(self, path: Any) -> str:
        is_keyword = path[0].idx == 1  # A path starts in the pair of args and kwargs.
        return path[1].key if is_keyword else self._positional[path[1].idx]

    def _name(self, path: Any) -> str:
        name = "_".join([self._argument_name(path), *map(str, path[2:])])
        return re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_") or "x"


def _signature(forward: Callable[..., Any] | None) -> inspect.Signature | None:
    try:
        return None if forward is None else inspect.signature(forward)
    except ValueError:  # A builtin such as torch.add.
        return None


def _positional_names(signature: inspect.Signature | None, sample: Sample) -> list[str]:
    count = len(sample.args)
    if signature is None:
        return list("xyz"[:count]) if count <= 3 else [f"x{index}" for index in range(count)]
    try:
        bound = signature.bind(*sample.args, **sample.kwargs)
    except TypeError as error:
        given = f"{count} positional" + "".join(f", {name}=" for name in sample.kwargs)
        takes = ", ".join(str(p.replace(annotation=p.empty)) for p in signature.parameters.values())
        raise SourceError(
            f"wrong inputs for the model: {error}. It takes ({takes}) and got {given}"
        ) from None
    names = []
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}_{index}" for index in range(len(value))]
        else:
            names.append(name)
    return names[:count]


def _unique(names: Iterator[str]) -> Iterator[str]:
    """Turn names into distinct ones that the parameters of a method can have."""
    seen = {"self"}
    for name in names:
        name = name if name.isidentifier() else f"x_{name}"
        while name in seen or keyword.iskeyword(name):
            name += "_"
        seen.add(name)
        yield name


def _describe(tensor: torch.Tensor) -> str:
    return f"{values.dtype_name(tensor)} {tuple(tensor.shape)}"
