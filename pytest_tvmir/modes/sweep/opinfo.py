"""torch's own operator database."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from pytest_tvmir.core.case import Case
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.text.syntax import short_dtype

_DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
_CONSIDERED = 300
_LARGE = 20_000  # Elements.


def operators() -> dict[str, Any]:
    return {op.full_name: op for op in op_db if set(_DTYPES) & op.supported_dtypes("cpu")}


def samples_of(op: Any, most: int, is_probing: bool) -> Iterator[tuple[str, Case]]:
    """The label names the sample in the snapshot, so it holds no tensor's values."""
    dtype = next(dtype for dtype in _DTYPES if dtype in op.supported_dtypes("cpu"))
    offered = list(itertools.islice(op.sample_inputs("cpu", dtype), _CONSIDERED))
    # torch draws this keyword from a set of strings, whose order changes with each process.
    offered.sort(key=lambda sample: sample.kwargs.get("indexing", ""))

    def model(input: Any, *args: Any, **kwargs: Any) -> Any:
        return op.op(input, *args, **kwargs)

    for index in chosen(offered, most):
        args, kwargs = (offered[index].input, *offered[index].args), offered[index].kwargs
        shown = [*map(_show, args), *(f"{name}={_show(value)}" for name, value in kwargs.items())]
        yield f"{index}: {', '.join(shown)}", Case(model, args, kwargs)


def chosen(samples: Sequence[Any], most: int) -> list[int]:
    """Greedily, the samples that show the most features not yet shown; plain tensors first."""
    features = [set(_features(sample)) for sample in samples]
    oddities = [_oddity(sample) for sample in samples]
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
    """Each argument, with the kind of value that it has."""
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


def _oddity(sample: Any) -> int:
    """An empty or 0-d input would hide a wrong value, and a large one is slow."""
    leaves = pytree.tree_leaves((sample.input, sample.args))
    sizes = [leaf.numel() for leaf in leaves if isinstance(leaf, torch.Tensor)] or [2]
    return 2 if min(sizes) == 0 else int(sizes[0] == 1 or max(sizes) > _LARGE)


def _show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{short_dtype(values.dtype_name(value))}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return (
        repr(value)
        if isinstance(value, (*values.SCALARS, torch.dtype, slice))
        else type(value).__name__
    )
