"""Choose the smallest script that still shows a failure, by running the candidates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_tvmir.check.comparer import Suspect
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.errors import CrashError, NumericsError
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.graph import Graph, Part, Script

_SMALL, _LARGE = 64, 4096  # Elements of one tensor that a script spells out.
_CROPS = (3, 8)


def smallest_script(
    graph: Graph, op: int | None, suspect: Suspect, supervisor: Supervisor
) -> str | None:
    how = suspect.failure.target or LLVM, suspect.tolerance
    for part in map(graph.part, dict.fromkeys([op, None])):
        for inputs, most in _variants(part):
            try:
                script = part.write(inputs, most, *how)
            except Exception:  # Cropped inputs that the op does not take.
                continue
            if _fails_alike(script, suspect, supervisor):
                return script.setup + script.tvm + script.comparison
    return None


def _variants(part: Part) -> Iterator[tuple[Any, int]]:
    largest = max((array.size for array in part.inputs), default=0)
    for length in _CROPS if largest > _SMALL else ():
        yield [np.asarray(array[(slice(length),) * array.ndim]) for array in part.inputs], _SMALL
    yield part.inputs, _SMALL
    if largest > _SMALL:
        yield part.inputs, _LARGE


def _fails_alike(script: Script, suspect: Suspect, supervisor: Supervisor) -> bool:
    def failing_part() -> str | None:
        scope = {"__name__": "repro"}
        for name in ("setup", "tvm", "comparison"):
            try:
                exec(compile(getattr(script, name), "<repro>", "exec", dont_inherit=True), scope)
            except Exception as error:
                return name if name != "comparison" or isinstance(error, AssertionError) else None
        return None

    error = suspect.failure.kind
    try:
        part = supervisor.running(failing_part, suspect.failure.target or LLVM)
    except Failed:
        return error is CrashError
    return part == ("comparison" if error is NumericsError else "tvm")
