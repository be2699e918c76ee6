"""Make the same inputs serve a function before and after passes that bind or drop parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.errors import ExecutionError, NumericsError
from pytest_tvmir.core.failure import CannotJudge, Failure, Reason
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import arrays, passes
from pytest_tvmir.ir.passes import Application
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import have_one_form, narrowed, no_way
from pytest_tvmir.ir.releases import Node, functions_of, identity, kind_of, name_of
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.passes.steps import Applied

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
    is_meant = False
    for step in applied:
        for application in step.recorder.applications:
            bound |= _bound_values(application, name)
        is_meant |= any(n.removeprefix("relax.") in _SPECIALIZING for n in step.recorder.names)
    before = before.with_parameters([replace(p, value=bound.get(p.name)) for p in parameters])
    calling = before.transformed(after).calling()
    if calling is None:
        return before
    fewer = narrowed(before.parameters(), calling)
    if not (is_meant or has_inputs or have_one_form(parameters, fewer)):
        raise no_way(calling.old, calling.new, "Pass inputs that fit both")
    return before.with_parameters(fewer)


def allowing_for_dropped_inputs(
    failure: Failure, before: Program, after: Program, inputs_are_made: bool
) -> Failure:
    """Excuse a failure, or add a caveat, if the passes may have bound an input to another value."""
    calling = after.calling()
    if failure.kind not in (NumericsError, ExecutionError) or calling is None:
        return failure
    used = _used_parameters(before.module[before.entry_name()])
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


def _bound_values(application: Application, name: str) -> dict[str, Any]:
    """Return what BindParams has bound, by name.

    The pass hides that, so it is applied to a function that returns all its parameters.
    """
    steps = [step for step in passes.steps_of(application.apply) if step.name == "BindParams"]
    if not steps or name not in functions_of(application.before):
        return {}
    variables = list(application.before[name].params)
    builder = relax.BlockBuilder()
    with builder.function(name, variables):
        builder.emit_func_output(relax.Tuple(variables))
    module = builder.get()
    for step in steps:
        with tvm.transform.PassContext(), Attempt():  # It may be for another function.
            module = step.apply(module)
    (results,) = (node for node in walk(module[name].body) if node.kind == "Tuple")
    return {
        name_of(var): arrays.host_view(Node(value)["value"]).copy()
        for var, value in zip(variables, results["fields"], strict=True)
        if kind_of(value) == "Constant"
    }


def _used_parameters(function: Any) -> set[str]:
    body = relax.analysis.remove_all_unused(function).body
    used = set(map(identity, relax.analysis.free_vars(body)))
    return {name_of(var) for var in function.params if identity(var) in used}
