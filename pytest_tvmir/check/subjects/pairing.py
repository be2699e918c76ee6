"""Make the same inputs serve a function before and after the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.subjects.steps import Applied
from pytest_tvmir.core.errors import ExecutionError, NumericsError
from pytest_tvmir.core.failure import CannotJudge, Failure
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.ir import bindings
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import have_one_form, narrowed, no_way

# These are meant to leave a function that takes fewer inputs. Any other pass must not.
_SPECIALIZING = {"BindParams", "BindSymbolicVars", "UpdateParamType", "UpdateParamStructInfo"}


def with_bound_values(
    before: Program, after: Any, applied: Sequence[Applied], has_inputs: bool
) -> Program:
    """Restrict `before` to the inputs that the module `after` can still take."""
    if not before.has_entry() or not before.transformed(after).has_entry():
        return before
    name, parameters = before.entry_name(), before.parameters()
    bound: dict[str, Any] = {}
    for application in (a for stage in applied for a in stage.recorder.applications):
        bound |= bindings.bound_values(application, name)
    before = before.with_parameters([replace(p, value=bound.get(p.name)) for p in parameters])
    calling = before.transformed(after).calling()
    if calling is None:
        return before
    fewer = narrowed(before.parameters(), calling)
    is_meant = any(
        n.removeprefix("relax.") in _SPECIALIZING for a in applied for n in a.recorder.names
    )
    if not (is_meant or has_inputs or have_one_form(parameters, fewer)):
        raise no_way(calling.old, calling.new, "Pass inputs that fit both")
    return before.with_parameters(fewer)


def allowing_for_dropped_inputs(
    failure: Failure, before: Program, after: Program, inputs_are_made: bool
) -> Failure:
    """A mismatch is no surprise if the passes have bound an input to another value."""
    calling = after.calling()
    if failure.kind not in (NumericsError, ExecutionError) or calling is None:
        return failure
    used = bindings.used_parameters(before.module[before.entry_name()])
    dropped = [leaf for leaf in calling.dropped() if leaf.name.partition("[")[0] in used]
    unknown = ", ".join(leaf.name for leaf in dropped if leaf.value is None)
    if unknown and inputs_are_made:
        return CannotJudge(
            Reason.OTHER_PARAMETERS,
            f"the passes removed the parameter {unknown}, and the function used it",
            "Pass the inputs, with the value that the passes have bound it to.",
        ).failure
    if dropped and not inputs_are_made:
        names = ", ".join(leaf.name for leaf in dropped)
        return replace(
            failure, caveat=f"The passes removed {names}. Its input must be what they bound it to."
        )
    return failure
