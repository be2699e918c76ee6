"""Copy, convert and flatten what users pass as inputs, and match it to a function's parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.tensors import comparison
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_packed, numpy_dtype
from pytest_tvmir.tensors.effects import has_the_same_bits
from pytest_tvmir.tensors.literals import Verbatim, literal
from pytest_tvmir.tensors.signatures import Parameter

SCALARS = (bool, int, float, complex, str, type(None))
_SPELLED = 1024  # An input of more elements is too long for a message to spell out.
_DEEPEST = 32  # No model needs deeper nests, and recursion over these is safe.
# By size in bytes: the dtype in which torch and numpy exchange the bits of floats that one lacks.
_BITS_AS_INTEGER = {1: "uint8", 2: "int16"}


def numpy_view(tensor: torch.Tensor) -> Array:
    """Return a tensor as an array, which shares its storage where it can."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    try:
        return tensor.numpy()
    except TypeError:  # bfloat16 and the 8-bit floats.
        dtype = numpy_dtype(dtype_name(tensor))
        if dtype is None or dtype.itemsize not in _BITS_AS_INTEGER:
            raise SourceError(f"numpy has no counterpart of {tensor.dtype}") from None
        return tensor.view(getattr(torch, _BITS_AS_INTEGER[dtype.itemsize])).numpy().view(dtype)


def weights_of(module: Any) -> dict[str, Array]:
    """Return the parameters and buffers by name. A tied one is there under each of its names."""
    if isinstance(module, torch.nn.Module):
        named = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
    else:
        named = [*module.named_parameters(), *module.named_buffers()]
    return {name: numpy_view(tensor) for name, tensor in named}


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic | releases.Tensor)


def require_shallow(what: str, nest: Any) -> None:
    """Reject a nest that is too deep or holds itself, since torch and TVM recurse over it."""
    level = [nest]
    for _ in range(_DEEPEST + 2):  # One more for the tuple of inputs itself.
        nests = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not nests:
            return
        level = []
        for inner in nests.values():
            level += inner.values() if isinstance(inner, Mapping) else inner
    raise SourceError(f"{what} are nested more than {_DEEPEST} deep")


def to_numpy(value: Any, copy: bool = True) -> Array:
    """Return an array that is dense, aligned and in native byte order. 0-d stays 0-d."""
    copy = copy or isinstance(value, releases.Tensor)
    if isinstance(value, torch.Tensor):
        value = numpy_view(value)
    elif isinstance(value, releases.Tensor):
        value = arrays.host_view(value)
    if value.dtype.kind in "OSUMm" or value.dtype.names:
        raise SourceError(f"an array of dtype {value.dtype} is not a tensor that TVM can take")
    if is_packed(value.dtype.name):
        raise SourceError(
            f"{value.dtype.name} cannot be passed or compared: TVM packs it, numpy not"
        )
    dtype = value.dtype if value.dtype.isnative else value.dtype.name
    return np.array(value, dtype, order="C") if copy else np.asarray(value, dtype, order="C")


def to_torch(value: Any) -> torch.Tensor:
    """Return a dense copy that shares nothing, so that aliased inputs become separate ones."""
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        return value.detach().cpu().clone(memory_format=torch.contiguous_format)
    return _sharing(to_numpy(value))


def as_torch(value: Any) -> torch.Tensor:
    """Give a tensor that shares the value's storage, where it can."""
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        return value.detach().cpu()
    return _sharing(np.require(to_numpy(value, copy=False), requirements=["W", "A"]))


def _sharing(array: Array) -> torch.Tensor:
    try:
        return torch.from_numpy(array)
    except TypeError:
        bits = torch.from_numpy(array.view(_BITS_AS_INTEGER[array.itemsize]))
        return bits.view(getattr(torch, array.dtype.name))


def copied(nest: Any) -> Any:
    """Copy the tensors and arrays in a nest, each as the kind that it is."""

    def copy(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return to_torch(leaf)
        return to_numpy(leaf) if isinstance(leaf, np.ndarray | releases.Tensor) else leaf

    return pytree.tree_map(copy, nest, is_leaf=_is_shape)


def arrays_in(sample: Sample) -> list[Array]:
    """Return the tensors of a sample as arrays, which must not be written to."""
    leaves = pytree.tree_leaves((sample.args, dict(sample.kwargs)))
    return [to_numpy(leaf, copy=False) for leaf in leaves if _is_tensor(leaf)]


def with_arrays(sample: Sample, replacements: Sequence[Array]) -> Sample:
    """Reverse `arrays_in`. A torch tensor is replaced by a torch tensor."""
    remaining = iter(replacements)

    def replace(leaf: Any) -> Any:
        if not _is_tensor(leaf):
            return leaf
        return to_torch(next(remaining)) if isinstance(leaf, torch.Tensor) else next(remaining)

    return Sample(*pytree.tree_map(replace, (sample.args, dict(sample.kwargs))))


def with_replaced(sample: Sample, olds: Sequence[Any], news: Sequence[Any]) -> Sample:
    """Replace each tensor or number that equals one of `olds` by its like among `news`.

    A frontend may pass the inputs in another order, so each is found by its content.
    """
    unused = list(zip(olds, news, strict=True))

    def replace(leaf: Any) -> Any:
        plain = to_numpy(leaf, copy=False) if _is_tensor(leaf) else leaf
        for place, (old, new) in enumerate(unused):
            if _are_identical(old, plain):
                del unused[place]
                if new is old:
                    return leaf
                return to_torch(new) if isinstance(leaf, torch.Tensor) else new
        return leaf

    return Sample(*pytree.tree_map(replace, (sample.args, dict(sample.kwargs))))


def _are_identical(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return has_the_same_bits(first, second)
    return type(first) is type(second) and isinstance(first, int | float) and first == second


def as_arguments(sample: Sample) -> tuple[str, ...]:
    """Write the arguments of `check` that add a sample, in Python."""
    lines = [f"more_inputs=[{_source_of(tuple(sample.args))}]"]
    if arrays_in(Sample((), sample.kwargs)):
        lines.append(f"kwargs={_source_of(dict(sample.kwargs))}")
    return tuple(lines)


def _source_of(nest: Any) -> str:
    """Write Python that makes a nest again."""

    def spelled(leaf: Any) -> Any:
        if not _is_tensor(leaf):
            return leaf
        library = "torch" if isinstance(leaf, torch.Tensor) else "np"
        return Verbatim(literal(to_numpy(leaf), library, _SPELLED))

    return repr(pytree.tree_map(spelled, nest))


def _is_tensor(value: Any) -> bool:
    return is_array(value) and not isinstance(value, np.generic)


def flat_outputs(nest: Any, copy: bool = True) -> list[Any]:
    """Flatten outputs to arrays, scalars, shapes and Nones, in the order that TVM returns."""
    require_shallow("the outputs", nest)
    outputs: list[Any] = []
    for leaf in pytree.tree_leaves(nest, is_leaf=_is_shape):
        if _is_shape(leaf):
            outputs.append(comparison.Shape(int(size) for size in leaf))
        elif is_array(leaf):
            outputs.append(to_numpy(leaf, copy))
        elif isinstance(leaf, SCALARS):
            outputs.append(leaf)
        elif isinstance(leaf, dict | list | tuple):  # A subclass that torch does not know.
            outputs += flat_outputs(list(leaf.values() if isinstance(leaf, dict) else leaf), copy)
        else:
            raise SourceError(
                f"an output of type {type(leaf).__name__} cannot be compared: "
                "return tensors, scalars, None, or tuples, lists and dicts of them"
            )
    return outputs


def _is_shape(value: Any) -> bool:
    return isinstance(value, torch.Size | releases.Shape | comparison.Shape)


def bind(parameters: Sequence[Parameter], sample: Sample) -> list[Any]:
    """Turn inputs that are given by position or by name into a function's arguments."""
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
        if isinstance(value, int | np.integer) and sizes_fit(parameter.sizes, [int(value)]):
            return comparison.Shape([int(value)])  # As `nn.spec.Int` is passed.
        if not is_sequence or not sizes_fit(parameter.sizes, value):
            raise misfit(repr(value))
        return comparison.Shape(value)
    if parameter.kind == "scalar":
        if np.ndim(value) or not (is_array(value) or isinstance(value, int | float)):
            raise misfit(f"a {type(value).__name__}")
        return value.item() if is_array(value) else value
    if is_array(value):
        array = to_numpy(value, copy=False)
    elif parameter.kind == "other":
        return value
    elif isinstance(value, int | float):
        array = np.array(value, numpy_dtype(parameter.dtype or "float32"))
    else:
        raise misfit(f"a {type(value).__name__}")
    if parameter.dtype not in (None, array.dtype.name) or not sizes_fit(
        parameter.sizes, array.shape
    ):
        raise misfit(f"{array.dtype.name} {array.shape}")
    return array


def sizes_fit(declared: Sequence[Any] | None, sizes: Sequence[int]) -> bool:
    """Say whether sizes have the declared rank, and each declared size that is a number."""
    if declared is None:
        return True
    if len(declared) != len(sizes):
        return False
    return all(not isinstance(a, int) or a == b for a, b in zip(declared, sizes, strict=True))


def _describe(parameter: Parameter) -> str:
    if parameter.kind == "tuple":
        return f"a tuple of {len(parameter.fields)}"
    if parameter.kind == "scalar":
        return f"a scalar of {parameter.dtype}"
    text = f"a {parameter.kind}"
    if parameter.dtype:
        text += f" of {parameter.dtype}"
    if parameter.sizes is not None:
        sizes = [str(size) if isinstance(size, int) else "any" for size in parameter.sizes]
        text += f" of sizes [{', '.join(sizes)}]"
    return text
