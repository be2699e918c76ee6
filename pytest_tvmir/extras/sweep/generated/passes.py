"""A test for each public pass of Relax, and one for the legalizer of each operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep.generated.firing import (
    ProgramGenerator,
    passes_in,
    shuffled,
    where_it_fires,
)
from pytest_tvmir.extras.sweep.generated.relax_programs import (
    KINDS,
    case_of,
    features_of,
    label_of,
    program,
)
from pytest_tvmir.interpreter import OPERATORS
from pytest_tvmir.ir import releases, scripts
from pytest_tvmir.printer import normal_form

# A pass that needs arguments is swept only if it has some here.
_ARGUMENTS = {"ConvertLayout": "{'relax.nn.conv2d': ['NHWC', 'OHWI']}"}
# Each of these expects what those before it have made. The others take any module.
_LOWERING = (
    *("LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR", "RewriteDataflowReshape"),
    *("ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite", "StaticPlanBlockMemory"),
    *("LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin", "ComputePrimValue"),
    *("VMShapeLower", "AttachGlobalSymbol"),
)
# These are documented to put every batch norm in their own mode, which changes those in the other.
_OTHER_MODE = {
    "DecomposeOpsForInference": "training=True",
    "DecomposeOpsForTraining": "training=False",
}
_OTHER_NAMES = ("VMBuiltinLower",)  # This is the old name of LowerRuntimeBuiltin.
# Every pass that rewrites by patterns also does what these do, which is not its own work.
_TIDYING = ("CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination")
_PROGRAMS = 3  # So many are judged for a pass, for each of --tvm-sweep-samples.
_FORMS = 16  # So many programs are tried for each pair of kinds.
_LOWERED_PROGRAMS = 64  # Lowering them is slow, and the passes that need it fire on most.
_MORE_FORMS = 10  # So many more are tried, of pairs that fire, for each program that is lacking.


def operators(suite: str) -> dict[str, ProgramGenerator]:
    sources = passes_in(relax.transform, _ARGUMENTS)
    found = {name: _for_a_pass(name, sources) for name in sources if name not in _OTHER_NAMES}
    for name in OPERATORS:
        with Attempt():
            tvm.ir.Op.get(f"relax.{name}")
            found[f"LegalizeOps-{name}"] = _for_a_legalizer(name)
    return found


def _for_a_pass(name: str, sources: dict[str, str]) -> ProgramGenerator:
    earlier = _LOWERING[: _LOWERING.index(name)] if name in _LOWERING else ()
    steps = [scripts.pass_from(sources[each]) for each in (*earlier, name) if each in sources]
    tidying = [] if name in _TIDYING else [scripts.pass_from(sources[each]) for each in _TIDYING]

    def fires(module: Any) -> bool:
        if name in _OTHER_MODE and _OTHER_MODE[name] in normal_form(module).text:
            return False
        with Attempt() as preparing:
            before = _applied(steps[:-1], module)
        if preparing.error:
            return False
        after = _applied(steps[-1:], before)
        if releases.structural_equal(before, after):
            return False
        if earlier:
            return True
        with Attempt():
            before, after = _applied(tidying, before), _applied(tidying, after)
            return not releases.structural_equal(before, after)
        return True

    most = _LOWERED_PROGRAMS if earlier else None
    return ProgramGenerator(
        lambda samples: _chosen(name, fires, samples * _PROGRAMS, most),
        lambda label: case_of(label, steps),
        typical=[label_of(["add", "matmul"], 0)],
    )


def _chosen(name: str, fires: Callable[[Any], bool], count: int, most: int | None) -> list[str]:
    """Return the labels of programs on which a pass fires. At most `most` are tried."""

    def make(label: str) -> Any:
        return program(label, features_of(label))

    pairs = shuffled(itertools.product(KINDS, repeat=2), name)
    labels = [label_of(pair, number) for number, pair in itertools.product(range(_FORMS), pairs)]
    chosen = where_it_fires(labels[:most], make, fires, count)
    if most or len(chosen) >= count:
        return chosen
    firing_pairs = dict.fromkeys(label.rpartition(" ")[0] for label in chosen)
    numbers = range(_FORMS, _FORMS + _MORE_FORMS * (count - len(chosen)))
    more = [f"{kinds} {number}" for number, kinds in itertools.product(numbers, firing_pairs)]
    return chosen + where_it_fires(more[: len(numbers)], make, fires, count - len(chosen))


def _for_a_legalizer(name: str) -> ProgramGenerator:
    """Make the test of a legalizer. The reference is the interpreter's own operator."""
    steps = scripts.pass_from("tvm.relax.transform.LegalizeOps()")
    return ProgramGenerator(
        lambda samples: [label_of([name], number) for number in range(samples)],
        functools.partial(case_of, passes=steps),
    )


def _applied(steps: Sequence[Any], module: Any) -> Any:
    for step in steps:
        module = step(module.clone())
    return module
