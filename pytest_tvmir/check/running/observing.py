"""See what TVM computes for each value of a model's graph, by making all of them outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failed, Stage, Step
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.signature import leaves
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends.graph import Graph, Observed
from pytest_tvmir.ir.programs.relax import RelaxProgram


def observe(
    graph: Graph,
    count: int,
    arguments: Sequence[Any] | None,
    target: Target,
    supervisor: Supervisor,
) -> Observed | None:
    """Run the first `count` ops, or only build them if there are no arguments.

    The result is None if that fails.
    """
    try:
        with supervisor.doing(Step(Stage.IMPORT, "same")):
            module, names = graph.convert(count)
    except (Failed, CheckError):
        return None
    program = RelaxProgram(module)
    samples = {} if arguments is None else {FIRST: arguments}
    execution = execute(program, target, samples, supervisor)
    if not execution.outputs:
        return None if execution.failure else {}
    results, outputs = program.results(), iter(execution.outputs[FIRST])
    fields = results.fields if len(results.fields) == len(names) else [results]
    return {
        name: [next(outputs) for _ in leaves([field])]
        for name, field in zip(names, fields, strict=False)
    }
