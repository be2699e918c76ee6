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

_DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
_OTHER_DTYPES = (torch.float16, torch.int64, torch.bool)
_CONSIDERED = 300
_LARGE = 20_000  # This counts elements.


class Operator(NamedTuple):
    op: Any
    dtype: torch.dtype
    frontend: str = "export"
    share: int = 1
    """The number of samples is split among this many dtypes."""


def operators(suite: str) -> dict[str, Operator]:
    if suite == "opinfo-dtypes":
        return {
            f"{op.full_name}-{str(dtype).removeprefix('torch.')}": Operator(
                op, dtype, share=len(_OTHER_DTYPES)
            )
            for op in op_db
            for dtype in _OTHER_DTYPES
            if dtype in op.supported_dtypes("cpu")
        }
    frontend = "fx" if suite == "opinfo-fx" else "export"
    usual = ((op, [d for d in _DTYPES if d in op.supported_dtypes("cpu")]) for op in op_db)
    return {op.full_name: Operator(op, dtypes[0], frontend) for op, dtypes in usual if dtypes}


def keywords(operator: Operator) -> list[str]:
    """`-k` finds an operator by its name in ATen too."""
    return [operator.op.aten_name] if operator.op.aten_name else []


def offered_samples(operator: Operator) -> list[Any]:
    offered = list(itertools.islice(operator.op.sample_inputs("cpu", operator.dtype), _CONSIDERED))
    # torch draws this keyword from a set of strings, whose order changes with each process.
    return sorted(offered, key=lambda sample: sample.kwargs.get("indexing", ""))


def samples_of(operator: Operator, most: int, is_probing: bool) -> Iterator[SuiteSample]:
    op, offered = operator.op, offered_samples(operator)

    def model(input: Any, *args: Any, **kwargs: Any) -> Any:
        return called(op.op, input, *args, **kwargs)

    indices = chosen(offered, math.ceil(most / operator.share))
    for index in (*indices, *_with_nonfinite_values(offered, indices)):
        args, kwargs = (offered[index].input, *offered[index].args), offered[index].kwargs
        shown = [*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())]
        case = Case(model, args, kwargs, operator.frontend, call=call_of(op.name, args, kwargs))
        yield SuiteSample(f"{index}: {', '.join(shown)}", case, is_extra=index not in indices)


def called(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A builtin has no frame, so its IndexError would look like a bug of the plugin."""
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, AssertionError, AttributeError, LookupError) as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


def call_of(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Write a sample as in `torch.select(x: f32[2, 3], 1, -1)`."""
    variables = iter("xyzuvw")

    def argument(value: Any) -> str:
        variable = next(variables, "t") if isinstance(value, torch.Tensor) else None
        return f"{variable}: {show(value)}" if variable else show(value)

    owner = "torch" if hasattr(torch, name.partition(".")[0]) else "torch.Tensor"
    shown = [*map(argument, args), *(f"{key}={show(value)}" for key, value in kwargs.items())]
    return f"{owner}.{name}({', '.join(shown)})"


def _with_nonfinite_values(samples: Sequence[Any], taken: Sequence[int]) -> list[int]:
    """Give up to two more samples that have NaN, or else infinities, in other operands."""
    for test in (torch.isnan, torch.isinf):
        by_operands: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            if places := tuple(n for n, tensor in enumerate(_floats(sample)) if test(tensor).any()):
                by_operands[places].append(index)
        if by_operands:
            lacking = [group for group in list(by_operands.values())[:2] if not {*group} & {*taken}]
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
    for _ in range(min(most, len(samples))):
        rest = [index for index in range(len(samples)) if index not in picked]
        best = max(
            rest,
            key=lambda i: (
                min(len(features[i] - shown), 1),
                -oddities[i],
                len(features[i] - shown),
                -i,
            ),
        )
        picked.append(best)
        shown |= features[best]
    return sorted(picked)


def _features(sample: Any) -> Iterator[Any]:
    """List each argument with the kind of value that it has."""
    for name, value in (*enumerate((sample.input, *sample.args)), *sample.kwargs.items()):
        yield name
        for leaf in pytree.tree_leaves(value):
            if isinstance(leaf, torch.Tensor):
                yield name, leaf.dtype
            elif isinstance(leaf, int | float) and not isinstance(leaf, bool):
                yield name, "negative" if leaf < 0 else leaf if leaf in (0, 1) else "positive"
            else:
                yield (
                    name,
                    repr(leaf) if isinstance(leaf, bool | str | torch.dtype | None) else type(leaf),
                )


def oddity(sample: Any) -> int:
    """An empty or 0-d input would hide a wrong value, and a large one is slow."""
    leaves = pytree.tree_leaves((sample.input, sample.args))
    sizes = [leaf.numel() for leaf in leaves if isinstance(leaf, torch.Tensor)] or [2]
    return 2 if min(sizes) == 0 else int(sizes[0] == 1 or max(sizes) > _LARGE)


def show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{short_dtype(values.dtype_name(value))}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return (
        repr(value)
        if isinstance(value, (*values.SCALARS, torch.dtype, slice))
        else type(value).__name__
    )
