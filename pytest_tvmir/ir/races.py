"""Find iterations of a parallel loop that depend on one another, whatever a run would show."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.iterations import Points, known_sizes
from pytest_tvmir.ir.releases import Node, identity, is_buffer, is_node, kind_of, name_of
from pytest_tvmir.ir.walking import children, walk

_PARALLEL = 1  # Of the kinds of For.
_UNKNOWN_SIZE = 67
_LONGEST_LOOPS = (None, 16, 3)  # Where a nest is too large, its first iterations are tried.
_MIXER = 1_000_003


class _Accesses(NamedTuple):
    """Each field has an element for each access to a buffer under one parallel loop."""

    place: Any
    """It stands for the element and for the iteration of the loops further out."""
    iteration: Any
    is_write: Any
    value: Any
    """It is equal for two writes if they are sure to write the same."""


def race_in(name: str, function: Any, arguments: Sequence[Any] | None) -> str | None:
    """Describe a race. With no `arguments`, each symbolic size has the same made-up value."""
    loops = [node for node in walk(function.body) if _is_parallel(node)]
    if not loops:
        return None
    for longest in _LONGEST_LOOPS:
        accesses = list(_start(function, arguments, longest).accesses(function.body))
        is_complete = all(points.is_complete for _, points in accesses)
        for loop in loops:
            if buffer := _raced_buffer(function, loop, accesses, is_complete):
                return (
                    f"iterations of the parallel loop over {name_of(loop['loop_var'])} in {name} "
                    f"race: one writes an element of {buffer} that another reads or writes"
                )
        if is_complete and accesses:
            break
    return None


def _is_parallel(node: Node) -> bool:
    return node.kind == "For" and int(node["kind"]) == _PARALLEL


def _start(function: Any, arguments: Sequence[Any] | None, longest: int | None) -> Points:
    parameters = releases.prim_func_parameters(function)
    if arguments is None or len(arguments) != len(parameters):
        sizes = [releases.buffer_fields(p)["shape"] for p in parameters if is_buffer(p)]
        known = {identity(node.obj): _UNKNOWN_SIZE for node in walk(sizes) if node.kind == "Var"}
        return Points(known, np.array([True]), longest_loop=longest)
    written = {identity(n["buffer"]) for n in walk(function.body) if n.kind == "BufferStore"}
    data = {
        identity(parameter): array.astype("int64")
        for parameter, array in zip(parameters, arguments, strict=True)
        if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and array.size and array.ndim
        if identity(parameter) not in written
    }
    known = known_sizes(function, arguments)
    return Points(known, np.array([True]), longest_loop=longest, data=data)


def _raced_buffer(
    function: Any, loop: Node, accesses: Sequence[tuple[Node, Points]], is_complete: bool
) -> str | None:
    shared, by_buffer = _shared_buffers(function, loop), defaultdict(list)
    for node, points in accesses:
        is_inside = any(identity(outer.obj) == identity(loop.obj) for outer in points.loops)
        if is_inside and "buffer" in node and identity(node["buffer"]) in shared:
            by_buffer[identity(node["buffer"])].append((node, points))
    for pairs in by_buffer.values():
        stores = [node for node, _ in pairs if node.kind == "BufferStore"]
        found = list(filter(None, (_described(*pair, loop) for pair in pairs))) if stores else []
        if found:
            joined = _Accesses(*map(np.concatenate, zip(*found, strict=True)))
            sees_all = is_complete and len(found) == len(pairs)
            if _has_a_race(joined, sees_all):
                return name_of(stores[0]["buffer"])
    return None


def _shared_buffers(function: Any, loop: Node) -> set[int]:
    """A build gives each iteration its own copy of a block's buffer that only the loop uses."""
    outside = walk(function.body, lambda node: identity(node.obj) != identity(loop.obj))
    used = (n["buffer"] for n in outside if n.kind in ("BufferLoad", "BufferStore", "AllocBuffer"))
    return set(map(identity, [*used, *releases.prim_func_parameters(function)]))


def _described(access: Node, points: Points, loop: Node) -> _Accesses | None:
    depth = [identity(outer.obj) for outer in points.loops].index(identity(loop.obj))
    variables = [n["loop_var"] if n.kind == "For" else n["node"].var for n in points.loops]
    indices = list(map(points.value, access["indices"]))
    if any(index is None for index in indices):
        return None
    iteration, is_write = points.value(variables[depth]), access.kind == "BufferStore"
    value = 0
    if is_write:
        is_an_update = any(
            node.kind == "BufferLoad" and identity(node["buffer"]) == identity(access["buffer"])
            for node in walk(access["value"])
        )
        value = -1 - iteration if is_an_update else _mixed(_operands(access["value"], points))
    place = _mixed([*map(points.value, variables[:depth]), *indices])
    fields = place, iteration, is_write, value
    return _Accesses(*(np.broadcast_to(f, points.reached.shape)[points.reached] for f in fields))


def _operands(expr: Any, points: Points) -> Iterator[Any]:
    """Yield the parts of an expression that are known. The rest is the same in each iteration."""
    if isinstance(expr, releases.Array | list | tuple):
        for item in expr:
            yield from _operands(item, points)
    elif kind_of(expr) == "FloatImm":
        yield hash(expr.value) if not math.isnan(expr.value) else 0
    elif is_node(expr) and (value := points.value(expr)) is not None:
        yield value
    elif is_node(expr):
        yield from _operands(list(children(Node(expr))), points)


def _mixed(numbers: Any) -> Any:
    """Hash some integers, or arrays of them, to one of 63 bits."""
    mixed = np.zeros(1, "uint64")
    for number in numbers:
        mixed = (mixed + np.asarray(number).astype("uint64") + np.uint64(1)) * np.uint64(_MIXER**3)
        mixed ^= mixed >> np.uint64(29)
    return (mixed >> np.uint64(1)).astype("int64")


def _has_a_race(accesses: _Accesses, sees_all: bool) -> bool:
    """Iterations may all compute the same element for themselves, as overlapping tiles do."""
    place, iteration, is_write, value = accesses
    turns = _mixed([place, iteration])
    is_foreign = ~is_write & ~np.isin(turns, turns[is_write])
    # Unless all accesses are seen, a reader may have written the element too.
    has_results = is_write & (sees_all | (value < 0))
    if np.isin(place[is_foreign], place[has_results]).any():
        return True
    places = place[is_write]

    def varying(field: Any) -> Any:
        _, first, back = np.unique(places, return_index=True, return_inverse=True)
        return places[field[is_write] != field[is_write][first][back]]

    return bool(np.isin(varying(iteration), varying(value)).any())
