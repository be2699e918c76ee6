"""torch's own operator database."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from pytest_tvmir.core.case import Case
from pytest_tvmir.extras.sweep.items import SuiteSample
from pytest_tvmir.frontends import values
from pytest_tvmir.printer.base import short_dtype

# A sweep takes the first of these that an operator supports. opinfo-dtypes has its own list.
_DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
_OTHER_DTYPES = (torch.float16, torch.int64, torch.bool)
_CONSIDERED = 300  # More of an operator's samples give a wider choice, and take longer to make.
_LARGE = 20_000  # A sample with more elements in one tensor is slow, so it is chosen late.


class OpInfoEntry(NamedTuple):
    op: Any
    dtype: torch.dtype
    frontend: str = "export"
    share: int = 1
    """The number of samples is split among this many dtypes."""


def operators(suite: str) -> dict[str, OpInfoEntry]:
    frontend = "fx" if suite == "opinfo-fx" else "export"
    found = {}
    for op in op_db:
        supported = op.supported_dtypes("cpu")
        if suite == "opinfo-dtypes":
            for dtype in _OTHER_DTYPES:
                if dtype in supported:
                    name = f"{op.full_name}-{str(dtype).removeprefix('torch.')}"
                    found[name] = OpInfoEntry(op, dtype, share=len(_OTHER_DTYPES))
        elif dtypes := [dtype for dtype in _DTYPES if dtype in supported]:
            found[op.full_name] = OpInfoEntry(op, dtypes[0], frontend)
    return found


def keywords(operator: OpInfoEntry) -> list[str]:
    """Return the further names by which `-k` finds an operator: its name in ATen."""
    return [operator.op.aten_name] if operator.op.aten_name else []


def offered_samples(operator: OpInfoEntry) -> list[Any]:
    offered = list(itertools.islice(operator.op.sample_inputs("cpu", operator.dtype), _CONSIDERED))
    # torch draws this keyword from a set of strings, whose order changes with each process.
    return sorted(offered, key=lambda sample: sample.kwargs.get("indexing", ""))


def samples_of(operator: OpInfoEntry, most: int, is_probing: bool) -> Iterator[SuiteSample]:
    op = operator.op
    offered = offered_samples(operator)

    def model(input: Any, *args: Any, **kwargs: Any) -> Any:
        return called(op.op, input, *args, **kwargs)

    indices = chosen(offered, math.ceil(most / operator.share))
    for index in (*indices, *_with_nonfinite_values(offered, indices)):
        args, kwargs = (offered[index].input, *offered[index].args), offered[index].kwargs
        shown = [*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())]
        case = Case(model, args, kwargs, operator.frontend, call=call_of(op.name, args, kwargs))
        yield SuiteSample(f"{index}: {', '.join(shown)}", case, is_extra=index not in indices)


def called(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of torch, and restate the errors that would look like the plugin's own.

    A builtin has no frame, so its IndexError would look like a bug of the plugin.
    """
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, AssertionError, AttributeError, LookupError) as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


def call_of(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Write a sample as in `torch.select(x: f32[2, 3], 1, -1)`."""
    variables = iter("xyzuvw")

    def argument(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"{next(variables, 't')}: {show(value)}"
        return show(value)

    owner = "torch" if hasattr(torch, name.partition(".")[0]) else "torch.Tensor"
    shown = [*map(argument, args), *(f"{key}={show(value)}" for key, value in kwargs.items())]
    return f"{owner}.{name}({', '.join(shown)})"


def _with_nonfinite_values(samples: Sequence[Any], taken: Sequence[int]) -> list[int]:
    """Return up to two more samples that have NaN, or else infinities, in other operands."""
    for test in (torch.isnan, torch.isinf):
        by_operands: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            places = tuple(n for n, tensor in enumerate(_floats(sample)) if test(tensor).any())
            if places:
                by_operands[places].append(index)
        if by_operands:
            groups = list(by_operands.values())[:2]
            lacking = [group for group in groups if set(group).isdisjoint(taken)]
            return [group[chosen([samples[n] for n in group], 1)[0]] for group in lacking]
    return []


def _floats(sample: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    dense = (t for t in leaves if isinstance(t, torch.Tensor) and t.layout is torch.strided)
    return [tensor for tensor in dense if tensor.is_floating_point()]


def chosen(samples: Sequence[Any], most: int) -> list[int]:
    """Pick the samples that add the most new features, one at a time. Plain tensors go first."""
    features = [set(_features(sample)) for sample in samples]
    oddities = [oddity(sample) for sample in samples]
    picked: list[int] = []
    shown: set[Any] = set()

    def merit(index: int) -> tuple[bool, int, int, int]:
        new = len(features[index] - shown)
        return new > 0, -oddities[index], new, -index

    for _ in range(min(most, len(samples))):
        best = max((index for index in range(len(samples)) if index not in picked), key=merit)
        picked.append(best)
        shown |= features[best]
    return sorted(picked)


def _features(sample: Any) -> Iterator[Any]:
    """List each argument with the kind of value that it has."""
    for name, value in (*enumerate((sample.input, *sample.args)), *sample.kwargs.items()):
        yield name
        for leaf in pytree.tree_leaves(value):
            yield name, _kind_of_value(leaf)


def _kind_of_value(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype
    if isinstance(value, bool | str | torch.dtype | None):
        return repr(value)
    if not isinstance(value, int | float):
        return type(value)
    if value in (0, 1):
        return value
    return "negative" if value < 0 else "positive"


def oddity(sample: Any) -> int:
    """Rate a sample from 0 to 2. An empty or 0-d input hides a wrong value; a large one is slow."""
    leaves = pytree.tree_leaves((sample.input, sample.args))
    sizes = [leaf.numel() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not sizes:
        return 0
    if min(sizes) == 0:
        return 2
    return 1 if sizes[0] == 1 or max(sizes) > _LARGE else 0


def show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{short_dtype(values.dtype_name(value))}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, (*values.SCALARS, torch.dtype, slice)):
        return repr(value)
    return type(value).__name__
