"""Match a user's inputs to the parameters of a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.signature import Parameter
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.dtypes import numpy_dtype


def bind(parameters: Sequence[Parameter], sample: Sample) -> list[Any]:
    """Inputs given by position or by name, as a function's arguments."""
    names = [parameter.name for parameter in parameters]
    inputs = dict(enumerate(sample.args))
    inputs |= {i: sample.kwargs[n] for i, n in enumerate(names) if n in sample.kwargs}
    is_complete = all(i in inputs or p.is_optional for i, p in enumerate(parameters))
    count = len(sample.args) + len(sample.kwargs)
    if not is_complete or len(inputs) != count or count > len(names):
        given = f"{len(sample.args)} positional" + "".join(f", {k}=" for k in sample.kwargs)
        raise SourceError(
            f"wrong inputs: the model takes {len(names)} ({', '.join(names)}) and got {given}"
        )
    return [_argument(p, inputs[i]) if i in inputs else None for i, p in enumerate(parameters)]


def _argument(parameter: Parameter, value: Any) -> Any:
    def misfit(given: str) -> SourceError:
        return SourceError(f"input {parameter.name} is {given}, but must be {_describe(parameter)}")

    is_sequence = isinstance(value, list | tuple)
    if parameter.kind == "tuple":
        if not is_sequence or len(value) != len(parameter.fields):
            raise misfit(f"a {type(value).__name__}")
        return [_argument(*pair) for pair in zip(parameter.fields, value, strict=True)]
    if parameter.kind == "shape":
        if isinstance(value, int | np.integer) and _sizes_fit(parameter, [int(value)]):
            return comparison.Shape([int(value)])  # As `nn.spec.Int` is passed.
        if not is_sequence or not _sizes_fit(parameter, value):
            raise misfit(repr(value))
        return comparison.Shape(value)
    if parameter.kind == "scalar":
        if np.ndim(value) or not (values.is_array(value) or isinstance(value, int | float)):
            raise misfit(f"a {type(value).__name__}")
        return value.item() if values.is_array(value) else value
    if values.is_array(value):
        array = values.to_numpy(value, copy=False)
    elif parameter.kind == "other":
        return value
    elif isinstance(value, int | float):
        array = np.array(value, numpy_dtype(parameter.dtype or "float32"))
    else:
        raise misfit(f"a {type(value).__name__}")
    if parameter.dtype not in (None, array.dtype.name) or not _sizes_fit(parameter, array.shape):
        raise misfit(f"{array.dtype.name} {array.shape}")
    return array


def _sizes_fit(parameter: Parameter, sizes: Sequence[int]) -> bool:
    return parameter.sizes is None or (
        len(sizes) == len(parameter.sizes)
        and all(
            not isinstance(a, int) or a == b for a, b in zip(parameter.sizes, sizes, strict=True)
        )
    )


def _describe(parameter: Parameter) -> str:
    if parameter.kind == "tuple":
        return f"a tuple of {len(parameter.fields)}"
    if parameter.kind == "scalar":
        return f"a scalar of {parameter.dtype}"
    sizes = [str(size) if isinstance(size, int) else "any" for size in parameter.sizes or ()]
    shape = "" if parameter.sizes is None else f" of sizes [{', '.join(sizes)}]"
    return f"a {parameter.kind}" + (f" of {parameter.dtype}" if parameter.dtype else "") + shape
