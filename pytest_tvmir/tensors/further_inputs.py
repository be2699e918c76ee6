"""More made inputs, with signs, magnitudes and sizes that the first ones lack."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_tvmir.core.samples import Sample
from pytest_tvmir.core.signature import Bounds, InputUses, Parameter, Size, Symbol, evaluate_size
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact, numpy_dtype

_MOST_ELEMENTS = 2**20
_STEPS = 512
_NARROW_FLOAT_SCALE = 8  # A few products of larger ones would overflow 16 bits.


@dataclass(frozen=True)
class _Kind:
    float_scales: tuple[float, ...]
    largest_integer: int
    sizes: tuple[int, ...]
    """What the first sample's sizes become, from its smallest up."""
    lead: int
    """The sign of each input's first element. That is its largest, so two inputs tie there."""


_KINDS = (
    _Kind((8,), 9, (13, 8, 16, 5, 11, 7), lead=1),
    _Kind((1 / 32, 32), 100, (18, 33, 21, 24, 37, 19), lead=-1),
    _Kind((1, 512), 1000, (6, 12, 9, 10, 14, 15), lead=1),
)
_SEVERAL_BLOCKS = _Kind((2,), 9, (1031, 67, 35, 5, 6, 7), lead=1)


def further_samples(
    parameters: Sequence[Parameter],
    first: Sample,
    uses: InputUses,
    bounds: Bounds,
    may_crash: bool,
    is_for_a_gpu: bool = False,
) -> Iterator[Sample]:
    """`first` was made from these parameters, or from some leading ones.

    `may_crash` says that the reference runs in a child, and so can reject a division by zero.
    """
    pairs = list(zip(parameters, first.args, strict=False))
    varies = any(not isinstance(size, int) for p, _ in _leaves(pairs) for size in p.sizes or ())
    for seed, kind in enumerate(_KINDS + (_SEVERAL_BLOCKS,) * (is_for_a_gpu and varies), 1):
        is_bold = may_crash and kind is not _KINDS[0]
        own_uses = replace(uses, parts_of_divisors=frozenset()) if is_bold else uses
        maker = _Maker(kind, np.random.RandomState(seed), own_uses)
        maker.resize(list(_leaves(pairs)), bounds)
        yield Sample(tuple(maker.input(n, *pair) for n, pair in enumerate(pairs)))


def junk(parameter: Parameter, shape: Sequence[int], seed: int) -> Array:
    """For an output buffer. It is finite, so that a kernel which adds to it can be compared."""
    values = np.random.RandomState(seed).randint(1, 10, shape)
    return np.asarray(values).astype(numpy_dtype(str(parameter.dtype)))


def _leaves(pairs: Iterable[tuple[Parameter, Any]]) -> Iterator[tuple[Parameter, Any]]:
    for parameter, value in pairs:
        if parameter.kind == "tuple":
            yield from _leaves(zip(parameter.fields, value, strict=True))
        elif parameter.kind != "scalar":
            yield parameter, value


def _shape(parameter: Parameter, value: Any) -> Sequence[int]:
    return value if parameter.kind == "shape" else value.shape


class _Maker:
    def __init__(self, kind: _Kind, random: np.random.RandomState, uses: InputUses) -> None:
        self._kind, self._random, self._uses = kind, random, uses
        self._lengths: dict[int, int] = {}
        self._symbols: dict[Size, int] = {}

    def resize(self, leaves: Sequence[tuple[Parameter, Any]], bounds: Bounds) -> None:
        """Sizes that were equal stay so, and none shrinks. Where that fails, all stay."""
        varying = [
            (size, length)
            for parameter, value in leaves
            for size, length in zip(parameter.sizes or (), _shape(parameter, value), strict=True)
            if isinstance(size, Symbol | None)
        ]
        lengths = sorted({length for _, length in varying})
        sizes = self._kind.sizes[: len(lengths)]
        if len(sizes) < len(lengths):
            return
        sizes = tuple(sorted(sizes)) if self._uses.has_unchecked_sizes else sizes
        self._lengths = {old: max(old, new) for old, new in zip(lengths, sizes, strict=True)}
        for size, old in varying:
            most = bounds.get(size.name, (0, None))[1] if size else None
            if most is not None:
                self._lengths[old] = min(self._lengths[old], most)
        self._symbols = {size: self._lengths[old] for size, old in varying if size}
        try:
            fits = sum(math.prod(self._resized(*leaf)) for leaf in leaves) <= _MOST_ELEMENTS
        except KeyError:  # A symbol that stands in formulas only.
            fits = False
        if not fits:
            self._lengths, self._symbols = {}, {}

    def _resized(self, parameter: Parameter, value: Any) -> list[int]:
        old = _shape(parameter, value)
        if not self._lengths:
            return list(old)
        return [
            self._lengths[length]
            if size is None
            else evaluate_size(size, self._symbols.__getitem__)
            for size, length in zip(parameter.sizes or (), old, strict=True)
        ]

    def input(self, position: int, parameter: Parameter, first: Any) -> Any:
        if parameter.kind == "tuple":
            return tuple(
                self.input(position, *pair) for pair in zip(parameter.fields, first, strict=True)
            )
        if parameter.kind == "shape":
            return tuple(self._resized(parameter, first))
        if parameter.kind == "tensor":
            return self._array(position, first, self._resized(parameter, first))
        (symbol,) = parameter.sizes or (None,)
        old = np.asarray(first, numpy_dtype(parameter.dtype or "float32"))
        return self._symbols.get(symbol) or self._array(position, old, []).item()

    def _array(self, position: int, first: Array, shape: list[int]) -> Array:
        random, dtype = self._random, first.dtype
        values: Any
        uses, limit = self._uses, self._uses.index_limits.get(position)
        if (
            limit
            and dtype.kind in "iu"
            and position not in {*uses.narrow_integers, *uses.divisors, *uses.parts_of_divisors}
        ):
            return np.asarray(random.randint(0, min(limit, np.iinfo(dtype).max), shape), dtype)
        if uses.restricts(position, is_inexact(dtype)):
            return np.resize(first, shape)
        if is_inexact(dtype):
            largest = max(self._kind.float_scales) if dtype.itemsize > 2 else _NARROW_FLOAT_SCALE
            scales = np.minimum(random.choice(self._kind.float_scales, shape), largest)
            values = random.randint(1 - _STEPS, _STEPS, shape) / _STEPS * scales
        elif dtype.kind == "b":
            return np.asarray(random.randint(0, 2, shape), dtype)
        else:  # Never zero, so that any may be a divisor. The first sample has zeros.
            largest = min(self._kind.largest_integer, np.iinfo(dtype).max)
            signs = random.choice([-1, 1], shape) if dtype.kind == "i" else 1
            values = random.randint(1, largest + 1, shape) * signs
        array = np.asarray(values).astype(dtype)
        array.flat[:1] = largest if dtype.kind == "u" else largest * self._kind.lead
        return array
