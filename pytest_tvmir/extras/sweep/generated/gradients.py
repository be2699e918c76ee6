"""A test for each operator that has a gradient."""

from __future__ import annotations

import functools
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep.generated.drafts import Draft, dtype_of, module_of, sizes
from pytest_tvmir.extras.sweep.generated.firing import ProgramGenerator
from pytest_tvmir.extras.sweep.generated.operators import recipe_for
from pytest_tvmir.extras.sweep.generated.relax_programs import first_operand, first_valid
from pytest_tvmir.ir import scripts
from pytest_tvmir.printer import normal_form

_PROGRAMS = 2  # So many are judged for an operator, for each of --tvm-sweep-samples.


def operators(suite: str) -> dict[str, ProgramGenerator]:
    names = []
    for name in map(str, tvm.ir.Op.list_op_names()):
        with Attempt():
            if name.startswith("relax.") and tvm.ir.Op.get(name).get_attr("FPrimalGradient"):
                names.append(name.removeprefix("relax."))
    return {name: ProgramGenerator(functools.partial(_labels, name), _case) for name in names}


def _labels(name: str, samples: int) -> list[str]:
    """Return the labels of an operator's programs, less those that repeat another."""
    by_form: dict[str, str] = {}
    for label in (f"{name} {number}" for number in range(samples * _PROGRAMS)):
        if case := _case(label):
            by_form.setdefault(normal_form(case.model).text, label)
    return list(by_form.values())


def _case(label: str) -> Case | None:
    module = first_valid(label, lambda seed: _module(seed, label.rpartition(" ")[0]))
    gradient = scripts.pass_from("tvm.relax.transform.Gradient('main')")
    if module is None:
        return None
    return Case(module, passes=gradient, call=f"the gradient of {label}")


def _module(seed: str, name: str) -> Any:
    """Make a function that returns a loss of one operator's result."""
    draft = Draft(seed, is_differentiated=True)
    operand = first_operand(draft, name)
    value = draft.apply(recipe_for(name).make, operand)
    if "float" not in dtype_of(value):
        value = draft.emit(relax.op.astype(value, dtype_of(operand)))
    # The loss weighs each element differently, or a gradient in the wrong place would pass.
    weights = draft.constant(sizes(value), dtype_of(value), low=1)
    weighted = draft.emit(relax.op.multiply(value, weights))
    return module_of(draft.function([draft.emit(relax.op.sum(weighted))], binds_the_call=True))
