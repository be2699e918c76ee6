"""The share of planted changes to the golden suite's Relax that the numerics catch.

A mutant runs on the samples of its check, and is judged as the check would judge it. One that
survives is then run against the original on many more inputs. If those cannot tell the two apart
either, as with the operands of `add` swapped, it computes the same function and does not count.

usage: mutants.py [PYTEST_ARGUMENT...]
"""

import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from measuring import finish, report
from mutations import mutants

from pytest_tvmir import BuildError
from pytest_tvmir.check import other_functions
from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.inputs.edges import edge_values, usable_constants
from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.samples import FIRST, Origin, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir.input_uses import input_uses
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.tensors.comparison import compare
from pytest_tvmir.tensors.dtypes import is_inexact

MOST_PER_CHECK = 12
counts, survivors = Counter(), []


def run(program, arguments):
    return execute(program, LLVM, arguments, Supervisor(Settings(timeout=60)))


def many_inputs(program, given, numbers):
    """Edge values, and random ones at several scales. Indices and divisors stay as given."""
    uses, random = input_uses(program.module, program.variables()), np.random.RandomState(0)
    scaled = (
        [np.asarray(random.standard_normal(a.shape) * scale).astype(a.dtype) for a in given]
        for scale in (0.01, 0.3, 1, 3, 10, 30) * 4
    )
    for number, arrays in enumerate(
        itertools.chain(scaled, edge_values(given, usable_constants(numbers)))
    ):
        is_kept = [
            uses.restricts(n, is_inexact(a.dtype))
            or (n in uses.divisors and not is_inexact(a.dtype))
            for n, a in enumerate(given)
        ]
        chosen = [
            old if keep else np.asarray(new)
            for old, new, keep in zip(given, arrays, is_kept, strict=True)
        ]
        yield SampleId(Origin.MADE, number), chosen


def changes_the_function(program, mutant, inputs, printed):
    arguments = dict(many_inputs(program, inputs.arguments()[FIRST], printed.numbers))
    ours, theirs = run(program, arguments), run(mutant, arguments)
    return bool(theirs.failure) or any(
        compare(theirs.outputs[key], outputs, inputs.oracle.tolerance)
        for key, outputs in ours.outputs.items()
    )


def try_mutants(test, harness):
    program, printed, inputs = harness.subject.program, harness.subject.printed, harness.inputs
    found = list(mutants(program.module, program.entry_name()))
    step = max(len(found) / MOST_PER_CHECK, 1)
    for description, module in (
        found[int(n * step)] for n in range(min(len(found), MOST_PER_CHECK))
    ):
        mutant = program.transformed(module)
        execution = run(harness.oracle.observed(mutant), inputs.arguments())
        if execution.failure and execution.failure.kind is BuildError:
            counts["do not build"] += 1
        elif execution.failure or any(harness.counterexamples(execution)):
            counts["caught"] += 1
        elif changes_the_function(program, mutant, inputs, printed):
            survivors.append(f"{test}: {description}")
        else:
            counts["compute the same"] += 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    def with_mutants(subject, oracle, inputs, targets, verify=other_functions.verify):
        status = verify(subject, oracle, inputs, targets)
        if status.matched and not status.failures and isinstance(subject.program, RelaxProgram):
            try_mutants(item.nodeid.rpartition("/")[2], Harness(subject, oracle, inputs, targets))
        return status

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(other_functions, "verify", with_mutants)
        return (yield)


golden = str(Path(__file__).parents[1] / "tests/golden")
arguments = [
    "-q",
    "--tvm-timeout=0",
    "-Wignore::pytest.PytestAssertRewriteWarning",
    *(sys.argv[1:] or [golden]),
]
if status := pytest.main(arguments, [sys.modules[__name__]]):
    sys.exit(status)
print(*(f"survived: {survivor}" for survivor in survivors), sep="\n")
print(
    ", ".join(f"{count} {what}" for what, count in counts.items()), f"and {len(survivors)} survive"
)
share = 100 * len(survivors) / (counts["caught"] + len(survivors))
report("survivors among the mutants that change the function", share, 5, "%")
finish()
