"""Values for the parameters of an nn module that has no torch module to take them from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import tvm

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.frontends import values
from pytest_tvmir.ir import arrays
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.portable import Portable

Named = Sequence[tuple[str, Any]]


def portable_weights(named: Named) -> list[Array]:
    """Those that are set keep their values, and a tied one has the same under each name."""
    portable, holder = Portable(), torch.nn.Module()
    made: dict[int, Any] = {}
    for name, parameter in named:
        if parameter.data is not None or id(parameter) in made:
            continue
        shape, dtype = parameter.shape, getattr(torch, str(parameter.dtype), None)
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
def bound(named: Named, weights: Sequence[Array]) -> Iterator[None]:
    """Set those that are unset for a while, so that a reference can read them."""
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
