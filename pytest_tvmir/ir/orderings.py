"""The calls in a function that give the indices of sorted or selected elements."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.walking import op_name, walk

_OPS_WITH_INDICES = {"argsort", "topk", "median"}


def may_order_ties(ops: Iterable[str]) -> bool:
    return any(op.removeprefix("relax.") in _OPS_WITH_INDICES for op in ops)


def orderings(function: Any) -> list[tuple[Any, int | None]]:
    """The operand and the axis of each."""
    calls = (node.obj for node in walk(function) if op_name(node) in _OPS_WITH_INDICES)
    return [(call.args[0], _axis(call.attrs.axis)) for call in calls]


def _axis(axis: Any) -> int | None:
    if isinstance(axis, releases.Array):
        return int(axis[0]) if len(axis) == 1 else None
    return None if axis is None else int(axis)
