"""Check what a method leaves in its KV caches, which its outputs need not show."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.failure import Failure, Stage, Step
from pytest_tvmir.core.samples import Origin
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import compare


def wrong_cache(
    program: Program, inputs: Inputs, matched: Sequence[Target], supervisor: Supervisor
) -> Failure | None:
    if not matched or (programs := program.caches()) is None:
        return None
    given = {key: each for key, each in inputs.arguments().items() if key.origin is Origin.GIVEN}
    actual, expected = (execute(each, matched[0], given, supervisor) for each in programs)
    if expected.outputs and actual.failure:
        return actual.failure
    for key, contents in actual.outputs.items() if expected.outputs else ():
        for number, pair in enumerate(zip(contents, expected.outputs[key], strict=True)):
            if mismatch := compare(pair[:1], pair[1:], inputs.oracle.tolerance):
                cause = (
                    f"KV cache {number} is returned with other entries than the method put in it\n"
                    + mismatch.details[0]
                )
                return Failure.at(Step(Stage.COMPARE, target=matched[0], sample=key), cause=cause)
    return None
