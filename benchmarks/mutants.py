"""The share of planted changes to the IR of some checks that those checks catch.

A mutant takes the place of what the importer or the passes made, and the whole check runs again.
It is caught if that fails or warns. One that survives is run against the original on many more
inputs, which do not depend on either program. If those cannot tell the two apart either, as with
the operands of `add` swapped, it computes the same function and does not count.

usage: mutants.py [PYTEST_ARGUMENT...]
"""

import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from measuring import finish, report
from mutant_inputs import many_inputs
from mutations import SURE_KINDS, mutants

from pytest_tvmir import BuildError, ConversionError, evaluate
from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.samples import FIRST, Origin, SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir.contents import Contents
from pytest_tvmir.tensors.comparison import compare

MOST_OF_A_KIND = 3
SETTINGS = Settings(timeout=60)
counts, survivors = defaultdict(Counter), []


def changes_the_function(subject, mutant, inputs):
    numbers = sorted(Contents(subject.program.module).operands)
    samples = many_inputs(subject.program, inputs.arguments()[FIRST], numbers)
    with np.errstate(all="ignore"):
        arguments = {SampleId(Origin.GENERATED, n): sample for n, sample in enumerate(samples)}
    ours, theirs = (
        execute(program, LLVM, arguments, Supervisor(SETTINGS))
        for program in (subject.program, subject.program.transformed(mutant))
    )
    return bool(theirs.failure and not ours.failure) or any(
        compare(theirs.outputs[key], outputs, inputs.oracle.tolerance)
        for key, outputs in ours.outputs.items()
    )


def status_with(case, subject, mutant):
    case = replace(case, is_expected=lambda failure: True)  # This saves most of the diagnosis.
    if case.passes is None:
        case = replace(case, imported=subject.program.transformed(mutant))
    else:
        case = replace(case, passes=lambda module: mutant)
    return evaluate.evaluate(case, SETTINGS).status


def try_mutants(test, case, subject, inputs):
    by_kind = defaultdict(list)
    for kind, *mutant in mutants(subject.program.module, subject.program.entry_name()):
        by_kind[kind].append(mutant)
    for kind, found in by_kind.items():
        places = np.unique(np.linspace(0, len(found) - 1, MOST_OF_A_KIND).round().astype(int))
        for description, mutant in (found[place] for place in places):
            status = status_with(case, subject, mutant)
            if status.failures and status.failures[0].kind in (BuildError, ConversionError):
                counts[kind]["do not build"] += 1
            elif status.failures or status.reason is Reason.WEAK:
                counts[kind]["caught"] += 1
            elif kind in SURE_KINDS or changes_the_function(subject, mutant, inputs):
                counts[kind]["survive"] += 1
                survivors.append(f"{test}: {kind}: {description}")
            else:
                counts[kind]["compute the same"] += 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    right, cases = [], []

    def noting(subject, oracle, inputs, targets, verify=evaluate.verify):
        status = verify(subject, oracle, inputs, targets)
        if (
            status.matched
            and not status.reason
            and not status.failures
            and not subject.case.kernels
        ):
            right.append((subject, inputs))
        return status

    def opening(case, supervisor, subject_of=evaluate._subject_of):
        cases.append((subject := subject_of(case, supervisor), case))
        return subject

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluate, "verify", noting)
        patch.setattr(evaluate, "_subject_of", opening)
        result = yield
    for subject, inputs in right:
        if case := dict(cases).get(subject):
            try_mutants(item.nodeid.rpartition("/")[2], case, subject, inputs)
    return result


folder = Path(__file__).parent
with tempfile.TemporaryDirectory() as snapshots:
    arguments = [
        *("-q", "--tvm-timeout=0", "-Wignore::pytest.PytestAssertRewriteWarning"),
        *("--snapshot-update", "-o", f"tvm_snapshot_dir={snapshots}"),
        *(
            sys.argv[1:]
            or [str(folder.parent / "tests/golden"), str(folder / "mutant_programs.py")]
        ),
    ]
    if status := pytest.main(arguments, [sys.modules[__name__]]):
        sys.exit(status)
print(*(f"survived: {survivor}" for survivor in survivors), sep="\n")
total = sum(counts.values(), Counter())
for kind, count in [*sorted(counts.items()), ("all", total)]:
    print(f"{kind}: {', '.join(f'{n} {what}' for what, n in sorted(count.items()))}")
share = 100 * total["survive"] / (total["caught"] + total["survive"])
report("survivors among the mutants that change the function", share, 2, "%")
finish()
