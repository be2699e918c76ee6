"""Make the same inputs serve a function before and after the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.passes.stages import Applied
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.core.errors import ExecutionError, Limit, NumericsError, OutOfReach
from pytest_tvmir.core.failure import Failure, failure_of
from pytest_tvmir.ir import bindings
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import have_one_form, narrowed, no_way

# These are meant to leave a function that takes fewer inputs. Any other pass must not.
_SPECIALIZING = {"BindParams", "BindSymbolicVars", "UpdateParamType", "UpdateParamStructInfo"}


def narrowed_for(
    before: Program, after: Any, applied: Sequence[Applied], has_inputs: bool
) -> Program:
    """`before`, taking only such inputs as the module `after` can stand for."""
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


def doubt_of_the_inputs(
    failure: Failure, before: Program, after: Program, reference: Reference
) -> Failure:
    """A mismatch is no surprise where the passes have fixed an input, and it has another value."""
    calling = after.calling()
    if failure.kind not in (NumericsError, ExecutionError) or calling is None:
        return failure
    used = bindings.used_parameters(before.module[before.entry_name()])
    dropped = [leaf for leaf in calling.dropped() if leaf.name.partition("[")[0] in used]
    unknown = ", ".join(leaf.name for leaf in dropped if leaf.value is None)
    if unknown and reference.has_made_inputs:
        text = (
            f"the passes removed the parameter {unknown}, and the function used it\n"
            "Pass the inputs, with the value that the passes have bound it to."
        )
        return failure_of(OutOfReach(Limit.SIGNATURE, text))
    if dropped and not reference.has_made_inputs:
        names = ", ".join(leaf.name for leaf in dropped)
        return replace(
            failure, caveat=f"The passes removed {names}. Its input must be what they bound it to."
        )
    return failure
