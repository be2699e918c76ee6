"""Make inputs like the first ones, with other sizes and other values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.core.signature import Bounds, InputUses, Parameter, Size, Symbol, evaluate_size
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact, numpy_dtype

Lengths = Mapping[int, int]
"""What each length of a varying size in the first inputs becomes. So equal sizes stay equal."""
Fill = Callable[[int, Array, list[int]], Array]
"""Makes an array, given its parameter's position, its first value and its new shape."""

_STEPS, _LARGE_INTEGER = 512, 1000
_NARROW_FLOAT_SCALE = 8  # A few products of larger ones would overflow 16 bits.


class Resizer:
    def __init__(
        self, parameters: Sequence[Parameter], first: Sequence[Any], bounds: Bounds
    ) -> None:
        """`first` has the arguments for these parameters, or for some leading ones."""
        self._pairs = list(zip(parameters, first, strict=False))
        self._leaves = list(_leaves(self._pairs))
        self._varying = [
            (size, length)
            for parameter, value in self._leaves
            for size, length in zip(parameter.sizes or (), _shape(parameter, value), strict=False)
            if isinstance(size, Symbol | None)
        ]
        self.ranges: dict[int, tuple[int, float]] = {}
        """For each length that varies, in ascending order: the least and greatest it may become."""
        for size, length in sorted(self._varying, key=lambda pair: pair[1]):
            low, high = self.ranges.get(length, (0, math.inf))
            least, most = bounds.get(size.name if size else "", (None, None))
            self.ranges[length] = (
                max(low, least or 0),
                min(high, math.inf if most is None else most),
            )

    def elements(self, lengths: Lengths) -> float:
        """Count the elements of the inputs whose shapes these lengths change."""
        try:
            shapes = [(self._resized(*leaf, lengths), _shape(*leaf)) for leaf in self._leaves]
        except (KeyError, ZeroDivisionError):  # A symbol may stand in formulas only.
            return math.inf
        if any(size < 0 for new, _ in shapes for size in new):
            return math.inf
        return sum(math.prod(new) for new, old in shapes if new != list(old))

    def arguments(self, lengths: Lengths, fill: Fill) -> tuple[Any, ...]:
        def made(position: int, parameter: Parameter, first: Any) -> Any:
            if first is None:
                return None
            if parameter.kind == "tuple":
                pairs = zip(parameter.fields, first, strict=True)
                return tuple(made(position, *pair) for pair in pairs)
            if parameter.kind == "shape":
                return tuple(self._resized(parameter, first, lengths))
            if parameter.kind == "tensor":
                return fill(position, first, self._resized(parameter, first, lengths))
            (symbol,) = parameter.sizes or (None,)
            old = np.asarray(first, numpy_dtype(parameter.dtype or "float32"))
            return self._symbols(lengths).get(symbol) or fill(position, old, []).item()

        return tuple(made(position, *pair) for position, pair in enumerate(self._pairs))

    def _symbols(self, lengths: Lengths) -> dict[Size, int]:
        return {size: lengths.get(old, old) for size, old in self._varying if size}

    def _resized(self, parameter: Parameter, value: Any, lengths: Lengths) -> list[int]:
        old, symbols = _shape(parameter, value), self._symbols(lengths)
        if not lengths or parameter.sizes is None:
            return list(old)
        return [
            lengths.get(length, length)
            if size is None
            else evaluate_size(size, symbols.__getitem__)
            for size, length in zip(parameter.sizes, old, strict=True)
        ]


def at_scale(floats: Sequence[float], integers: int, sign: int, seed: int) -> Fill:
    """Each array starts with its largest value, of this sign, so that two inputs tie there."""
    random = np.random.RandomState(seed)

    def fill(position: int, first: Array, shape: list[int]) -> Array:
        dtype = first.dtype
        values: Any
        if is_inexact(dtype):
            largest = max(floats) if dtype.itemsize > 2 else min(max(floats), _NARROW_FLOAT_SCALE)
            scales = np.minimum(random.choice(floats, shape), largest)
            values = random.randint(1 - _STEPS, _STEPS, shape) / _STEPS * scales
        elif dtype.kind == "b":
            return np.asarray(random.randint(0, 2, shape), dtype)
        else:  # Never zero, so that any may be a divisor. The first sample has zeros.
            largest = min(integers, np.iinfo(dtype).max)
            signs = random.choice([-1, 1], shape) if dtype.kind == "i" else 1
            values = random.randint(1, largest + 1, shape) * signs
        array = np.asarray(values).astype(dtype)
        array.flat[:1] = largest if dtype.kind == "u" else largest * sign
        return array

    return fill


def of_one_sign(sign: int) -> Fill:
    """Large values that do not cancel show a wrong initial value, or a sum that is too narrow."""
    random = np.random.RandomState(sign + 1)

    def fill(position: int, first: Array, shape: list[int]) -> Array:
        dtype = first.dtype
        if dtype.kind not in "fiu" or (dtype.kind == "f" and dtype.itemsize <= 2):
            return np.resize(first, shape)  # In 16 bits, such a sum loses too much.
        largest = 2 if dtype.kind == "f" else min(np.iinfo(dtype).max, _LARGE_INTEGER)
        values = random.randint(_STEPS // 2, _STEPS, shape) / _STEPS * largest
        return np.asarray(values * (1 if dtype.kind == "u" else sign)).astype(dtype)

    return fill


def on_a_grid(seed: int) -> Fill:
    """Arithmetic on multiples of 1/16 is mostly exact, so results fall on thresholds and halves."""
    random = np.random.RandomState(seed)

    def fill(position: int, first: Array, shape: list[int]) -> Array:
        if not is_inexact(first.dtype):
            return np.resize(first, shape)
        return np.resize(random.permutation(64) / 16 - 2, shape).astype(first.dtype)

    return fill


def respecting(uses: InputUses, fill: Fill, seed: int) -> Fill:
    """Keep indices, divisors and the like valid, and leave the other inputs to `fill`."""
    random = np.random.RandomState(seed)
    others = {*uses.narrow_integers, *uses.divisors, *uses.parts_of_divisors}

    def careful(position: int, first: Array, shape: list[int]) -> Array:
        dtype, limit = first.dtype, uses.index_limits.get(position)
        if limit and dtype.kind in "iu" and position not in others:
            return np.asarray(random.randint(0, min(limit, np.iinfo(dtype).max), shape), dtype)
        if uses.restricts(position, is_inexact(dtype)):
            return np.resize(first, shape)
        array = fill(position, first, shape)
        if position in uses.divisors and dtype.kind in "iu":
            array[array == 0] = 1
        return array

    return careful


def redrawn(uses: InputUses, seed: int) -> Fill:
    """Draw from the first input's own elements, which the test has shown to be valid."""
    random = np.random.RandomState(seed)

    def fill(position: int, first: Array, shape: list[int]) -> Array:
        if list(first.shape) == shape:
            return first
        if uses.restricts(position, is_inexact(first.dtype)) or not first.size:
            return np.resize(first, shape)
        return np.asarray(first.ravel()[random.randint(0, first.size, shape)])

    return fill


def junk(parameter: Parameter, shape: Sequence[int], seed: int) -> Array:
    """For an output buffer. It is finite, so that a kernel which adds to it can be compared."""
    values = np.random.RandomState(seed).randint(1, 10, shape)
    return np.asarray(values).astype(numpy_dtype(str(parameter.dtype)))


def _leaves(pairs: Iterable[tuple[Parameter, Any]]) -> Iterator[tuple[Parameter, Any]]:
    for parameter, value in pairs:
        if parameter.kind == "tuple":
            yield from _leaves(zip(parameter.fields, value, strict=True))
        elif parameter.kind in ("tensor", "shape") and value is not None:
            yield parameter, value


def _shape(parameter: Parameter, value: Any) -> Sequence[int]:
    return value if parameter.kind == "shape" else value.shape
