"""How many samples of a sweep the interpreter runs, and whether it agrees with llvm on them.

Usage: interpreter.py onnx|opinfo [STRIDE]
"""

import importlib
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from measuring import finish, report

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.running.execution import execute
from pytest_tvmir.check.running.interpretation import THOROUGH, Interpretation
from pytest_tvmir.check.running.supervisor import Supervisor, guarded_map
from pytest_tvmir.check.subjects import Model
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import Classified, PluginError
from pytest_tvmir.core.failure import Finding
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.frontends.choosing import open_frontend
from pytest_tvmir.frontends.onnx.frontends import Onnx
from pytest_tvmir.frontends.torch.export import TorchExport
from pytest_tvmir.frontends.torch.internals import quick_decompositions
from pytest_tvmir.interpreter import OPERATORS, CannotInterpret
from pytest_tvmir.tensors.comparison import Tolerance, compare

suite, stride = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1
source = importlib.import_module(f"pytest_tvmir.extras.sweep.{suite}")


def verdict(interpretation, arguments, built):
    (answer,) = interpretation.answers(arguments).values()
    if isinstance(answer, CannotInterpret):
        return "cannot interpret", str(answer)
    if isinstance(answer, Finding):
        return "undefined", answer.text
    if (mismatch := compare(answer, built, Tolerance())) is None:
        return "agrees", ""
    if found := interpretation.open_result(arguments[FIRST]):
        return "open", found[0].text
    return "differs", mismatch.details[0]


def compared(case):
    """Give None for a sample that TVM does not import, build and run."""
    supervisor = Supervisor(Settings(isolate="none"))
    try:
        subject = Model(open_frontend(replace(case, frontends=[Onnx, TorchExport])), supervisor)
        subject.capture()
        subject.convert()
        arguments = {FIRST: Inputs(subject.oracle()).arguments()[FIRST]}
    except Classified:
        return None
    if not (built := execute(subject.program, LLVM, arguments, supervisor).outputs):
        return None
    legalized = Interpretation(subject.program, supervisor, THOROUGH)
    try:
        return [
            verdict(interpretation, arguments, built[FIRST])
            for interpretation in (legalized, replace(legalized, unlegalized=OPERATORS))
        ]
    except PluginError as bug:
        return [("bug", str(bug))] * 2


cases = {
    f"{name} {sample.label}": sample.case
    for name, operator in list(source.operators(suite).items())[::stride]
    for sample in source.samples_of(operator, 3, False)
}
with quick_decompositions(), np.errstate(all="ignore"):
    results = guarded_map(compared, list(cases.values()), timeout=10)
counts = Counter()
for label, verdicts in zip(cases, results, strict=True):
    if verdicts:
        (word, detail), (own_word, own_detail) = verdicts
        counts[word] += 1
        if word != "agrees":
            print(f"{label}: {word}: {detail}")
        if own_word != word:
            print(f"{label}, with the interpreter's own operators: {own_word}: {own_detail}")
print(dict(counts))
report("samples that cannot be interpreted", counts["cannot interpret"] / counts.total(), 0.1)
finish()
