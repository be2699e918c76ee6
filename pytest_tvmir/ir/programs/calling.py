"""Derive a function's arguments from those that it took before passes changed its parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_tvmir.core.failure import CannotJudge, Reason
from pytest_tvmir.ir import arrays
from pytest_tvmir.tensors.comparison import Shape
from pytest_tvmir.tensors.dtypes import numpy_dtype
from pytest_tvmir.tensors.signatures import (
    Formula,
    Parameter,
    Size,
    Symbol,
    described,
    evaluate_size,
    leaves,
)


@dataclass(frozen=True)
class Lifted:
    """The function into which LiftTransformParams has moved the work on the weights."""

    name: str
    parameters: Sequence[Parameter]
    result: Parameter


@dataclass(frozen=True)
class Calling:
    """How to make the new arguments of the old. It is plain data, so it can go to the worker."""

    old: Sequence[Parameter]
    new: Sequence[Parameter]
    sources: Sequence[int | None]
    """For each new leaf: its place among the old leaves and then the lifted function's results.
    None for a shape or a number that follows from the sizes."""
    lifted: Lifted | None = None
    lifted_sources: Sequence[int | None] = ()

    def arguments(
        self, given: Sequence[Any], lift: Callable[[Lifted, list[Any]], Any]
    ) -> list[Any]:
        """Return the new arguments for the `given` old ones. `lift` calls the lifted function."""
        pool = list(_flat(self.old, given))
        sizes = {}
        for parameter, value in zip(leaves(self.old), pool, strict=True):
            if parameter.kind == "scalar":
                sizes[parameter.name] = value
            shape = value.shape if parameter.kind == "tensor" else value
            if not parameter.sizes:
                continue
            for size, length in zip(parameter.sizes, shape, strict=False):
                if isinstance(size, Symbol):
                    sizes[size.name] = int(length)
        if lifted := self.lifted:
            result = lift(lifted, _packed(lifted.parameters, self.lifted_sources, pool, sizes))
            pool += _flat([lifted.result], [result])
        return _packed(self.new, self.sources, pool, sizes)

    def pairs(self) -> list[tuple[Parameter, Parameter]]:
        """Return each old leaf that is passed on, with the one that takes it."""
        old, takers = leaves(self.old), leaves(self.new)
        if self.lifted:
            takers += leaves(self.lifted.parameters)
        sources = zip(takers, [*self.sources, *self.lifted_sources], strict=True)
        return [(old[n], taker) for taker, n in sources if n is not None and n < len(old)]

    def dropped(self) -> list[Parameter]:
        used = {*self.sources, *self.lifted_sources}
        return [leaf for place, leaf in enumerate(leaves(self.old)) if place not in used]


def derive(
    old: Sequence[Parameter], new: Sequence[Parameter], inputs: int, lifted: Lifted | None
) -> Calling:
    """Match the new parameters to the old, of which the first `inputs` are not weights."""
    pool = dict(enumerate(leaves(old)))
    symbols = {leaf.name for leaf in pool.values() if leaf.kind == "scalar"}
    for leaf in pool.values():
        symbols |= {size.name for size in leaf.sizes or () if isinstance(size, Symbol)}
    lifted_sources: list[int | None] = []
    if lifted is not None:  # It takes the weights, and its results take their place in the pool.
        first_weight, first_result = len(leaves(old[:inputs])), len(pool)
        weights = {place: pool.pop(place) for place in range(first_weight, first_result)}
        found = _sources(weights, leaves(lifted.parameters), symbols)
        if found is None:
            raise no_way(old[inputs:], lifted.parameters)
        lifted_sources = found
        pool.update(enumerate(leaves([lifted.result]), first_result))
    sources = _sources(pool, leaves(new), symbols)
    if sources is None:
        raise no_way(old, new)
    return Calling(old, new, sources, lifted, lifted_sources)


def no_way(
    old: Sequence[Parameter],
    new: Sequence[Parameter],
    advice: str = "Give the module after to `check`, with its inputs and reference=",
) -> CannotJudge:
    before = ", ".join(f"{p.name}: {described(p)}" for p in old)
    after = ", ".join(f"{p.name}: {described(p)}" for p in new)
    return CannotJudge(
        Reason.OTHER_PARAMETERS,
        f"the passes changed the parameters from ({before}) to ({after}), and the new inputs "
        "cannot be derived from the old",
        f'{advice}, or pass unverified="reason".',
    )


def have_one_form(old: Sequence[Parameter], new: Sequence[Parameter]) -> bool:
    """Say whether two lists of parameters are the same to a caller.

    Passes make new symbols for the same sizes, and narrow numbers, so neither counts.
    """

    def form(p: Parameter) -> Any:
        dtype = p.dtype if p.kind == "tensor" else None
        sizes = None
        if p.sizes is not None:
            sizes = [size if isinstance(size, int) else None for size in p.sizes]
        return p.kind, dtype, sizes, list(map(form, p.fields))

    return list(map(form, old)) == list(map(form, new))


def narrowed(parameters: Sequence[Parameter], calling: Calling) -> list[Parameter]:
    """Return the parameters with the sizes that the new ones have in place of symbols."""
    bound = _bound_symbols(parameters, calling)
    takers = {old.name: new for old, new in calling.pairs()}

    def size(old: Size) -> Size:
        if isinstance(old, Formula):
            return replace(old, operands=tuple(map(size, old.operands)))
        new = bound.get(old.name, old) if isinstance(old, Symbol) else old
        return _by_name(new)

    def parameter(old: Parameter) -> Parameter:
        sizes = old.sizes
        if old.kind == "tensor" and old.value is not None:
            sizes = np.shape(old.value)
        elif sizes is None or None in sizes:
            sizes = takers.get(old.name, old).sizes
        if sizes:
            sizes = tuple(map(size, sizes))
        value = old.value
        if old.kind == "scalar" and isinstance(bound.get(old.name), int):
            value = bound[old.name]
        return replace(old, sizes=sizes, fields=tuple(map(parameter, old.fields)), value=value)

    return list(map(parameter, parameters))


def _bound_symbols(parameters: Sequence[Parameter], calling: Calling) -> dict[str, Size]:
    """Return the size that a new parameter or a fixed value gives each symbol, by its name."""
    bound: dict[str, Size] = {}
    for old, new in calling.pairs():
        for before, after in zip(old.sizes or (), new.sizes or (), strict=False):
            if not isinstance(before, Symbol) or after is None:
                continue
            if getattr(after, "name", None) != before.name:
                bound[before.name] = after
    for parameter in parameters:
        if parameter.value is not None and parameter.sizes:
            lengths = zip(parameter.sizes, np.shape(parameter.value), strict=False)
            bound |= {size.name: length for size, length in lengths if isinstance(size, Symbol)}
    return bound


def _by_name(size: Size) -> Size:
    if isinstance(size, Formula):
        return replace(size, operands=tuple(map(_by_name, size.operands)))
    return Symbol(size.name) if isinstance(size, Symbol) else size


def _sources(
    pool: dict[int, Parameter], new: Sequence[Parameter], symbols: set[str]
) -> list[int | None] | None:
    """Find each new leaf's place in the pool, or return None if there is no way.

    Leaves are matched in order if there are as many. Else they go by name, and the others in order.
    """
    free = {place: leaf for place, leaf in pool.items() if leaf.value is None}
    for candidates in (pool, free):
        if len(candidates) == len(new) and all(map(_fits, candidates.values(), new)):
            return list(candidates)
    sources: dict[int, int | None] = {}
    for position, leaf in enumerate(new):
        named = [place for place, old in free.items() if old.name == leaf.name]
        if len(named) == 1:
            sources[position] = named[0]
            del free[named[0]]
    rest = [position for position in range(len(new)) if position not in sources]
    if len(rest) != len(free):
        sources |= {n: None for n in rest if _follows_from(new[n], symbols)}
        rest = [position for position in rest if position not in sources]
    if rest and len(rest) != len(free):
        return None
    sources |= dict(zip(rest, free, strict=False))
    fits = all(place is None or _fits(pool[place], new[n]) for n, place in sources.items())
    return [sources[position] for position in range(len(new))] if fits else None


def _fits(old: Parameter, new: Parameter) -> bool:
    if old.sizes is None or new.sizes is None:
        return old.kind == new.kind or "other" in (old.kind, new.kind)
    pairs = zip(old.sizes, new.sizes, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return old.kind == new.kind and len(old.sizes) == len(new.sizes) and not differ


def _follows_from(leaf: Parameter, symbols: set[str]) -> bool:
    if leaf.kind == "shape" and leaf.sizes is not None:
        return all(isinstance(s, int) or getattr(s, "name", None) in symbols for s in leaf.sizes)
    return leaf.kind == "scalar" and leaf.name in symbols


def _flat(parameters: Sequence[Parameter], values: Sequence[Any]) -> Iterator[Any]:
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.kind == "tuple":
            yield from _flat(parameter.fields, value)
        else:
            yield value


def _packed(
    parameters: Sequence[Parameter],
    sources: Sequence[int | None],
    pool: Sequence[Any],
    sizes: dict[str, int],
) -> list[Any]:
    """Make an argument for each parameter, from the values in the pool or from the sizes."""
    remaining = iter(sources)

    def argument(parameter: Parameter) -> Any:
        if parameter.kind == "tuple":
            return tuple(map(argument, parameter.fields))
        place = next(remaining)
        if place is None:
            if parameter.kind == "scalar":
                return sizes[parameter.name]
            return Shape(
                evaluate_size(s, lambda n: sizes[n.name if n else ""])
                for s in parameter.sizes or ()
            )
        value, dtype = pool[place], parameter.dtype
        if parameter.kind == "tensor" and dtype and str(getattr(value, "dtype", dtype)) != dtype:
            return np.asarray(arrays.on_host(value)).astype(numpy_dtype(dtype))
        return value

    return list(map(argument, parameters))
