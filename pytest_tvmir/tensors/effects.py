"""What a call does besides returning its outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.tensors.comparison import Array


class WithEffects(list[Any]):
    """The flat outputs of a call that has also written to something."""

    def __init__(
        self,
        outputs: Iterable[Any] = (),
        inputs: Mapping[int, Array] | None = None,
        buffers: Sequence[str] = (),
    ) -> None:
        super().__init__(outputs)
        self.inputs = inputs or {}
        """The new content of each input that has changed, by its place in `tensors_in`."""
        self.buffers = buffers
        """The names of the model's own tensors that have changed."""


def with_effects(outputs: list[Any], before: Iterable[Any], after: Iterable[Any]) -> list[Any]:
    """Note the tensors among some arguments that a call has changed, if there are any."""
    pairs = enumerate(zip(tensors_in(before), tensors_in(after), strict=True))
    changed = {place: new.copy() for place, (old, new) in pairs if not has_the_same_bits(old, new)}
    return WithEffects(outputs, changed) if changed else outputs


def written_inputs(outputs: list[Any]) -> Mapping[int, Array]:
    return outputs.inputs if isinstance(outputs, WithEffects) else {}


def tensors_in(arguments: Iterable[Any]) -> Iterator[Array]:
    """Yield the arrays in a nest of arguments, in order."""
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from tensors_in(argument)
        elif isinstance(argument, np.ndarray):
            yield argument


def has_the_same_bits(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return np.array_equal(first.ravel().view("uint8"), second.ravel().view("uint8"))
