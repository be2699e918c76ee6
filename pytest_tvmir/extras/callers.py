"""Look up the stack, to learn who is calling TVM and whether they expect an error."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import traceback
from types import FrameType
from typing import Any

import pytest

from pytest_tvmir.core.tracebacks import is_of_interest, is_ours


def is_called_by_a_test() -> bool:
    """Say whether the nearest caller that is not this plugin is outside TVM.

    TVM also applies passes on its way to something else, as an importer or the parser does.
    """
    caller = next(f for f, _ in traceback.walk_stack(None) if not is_ours(f.f_code.co_filename))
    return str(caller.f_globals.get("__name__")).partition(".")[0] not in ("tvm", "tvm_ffi")


def is_inside_raises() -> bool:
    """Say whether one of the callers is in the body of a `with pytest.raises(...)` statement."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if not is_of_interest(frame.f_code.co_filename):
            continue
        for block in _with_statements(frame.f_code.co_filename):
            if block.body[0].lineno <= line <= (block.end_lineno or 0) and _is_raises(block, frame):
                return True
    return False


def _is_raises(block: ast.With, frame: FrameType) -> bool:
    managers = (item.context_expr for item in block.items)
    calls = (manager for manager in managers if isinstance(manager, ast.Call))
    return any(_value(call.func, frame) is pytest.raises for call in calls)


@functools.cache
def _with_statements(filename: str) -> list[ast.With]:
    tree = ast.parse("".join(linecache.getlines(filename)))
    return [node for node in ast.walk(tree) if isinstance(node, ast.With)]


def _value(dotted_name: ast.expr, frame: FrameType) -> Any:
    """Look up a name such as `pytest.raises` among the globals of a frame."""
    if isinstance(dotted_name, ast.Attribute):
        return getattr(_value(dotted_name.value, frame), dotted_name.attr, None)
    return frame.f_globals.get(dotted_name.id) if isinstance(dotted_name, ast.Name) else None
