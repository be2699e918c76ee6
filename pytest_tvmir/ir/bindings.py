"""What becomes of a Relax function's parameters."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.ir import arrays, passes
from pytest_tvmir.ir.passes import Application
from pytest_tvmir.ir.releases import Node, identity, kind_of, name_of
from pytest_tvmir.ir.walking import is_variable, walk


def bound_values(application: Application, name: str) -> dict[str, Any]:
    """What BindParams has bound, by name. It hides that, so it gets a function that returns all."""
    steps = [step for step in passes.steps_of(application.apply) if step.name == "BindParams"]
    if not steps or name not in (str(var.name_hint) for var in application.before.functions):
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


def used_parameters(function: Any) -> set[str]:
    used = set(
        map(identity, relax.analysis.free_vars(relax.analysis.remove_all_unused(function).body))
    )
    return {name_of(var) for var in function.params if identity(var) in used}


def gradients_of(adjoint: Any) -> list[str]:
    """The parameters whose gradients it returns, by the names that Gradient gives those."""
    values = {identity(n["var"]): n["value"] for n in walk(adjoint.body) if n.kind == "VarBinding"}

    def fields(expr: Any) -> list[Any]:
        while identity(expr) in values:
            expr = values[identity(expr)]
        return list(getattr(expr, "fields", ()))

    results = fields(adjoint.body.body)
    variables = [v for v in (fields(results[1]) if results[1:] else ()) if is_variable(v)]
    return [name_of(var).rpartition("_adjoint")[0] for var in variables]
