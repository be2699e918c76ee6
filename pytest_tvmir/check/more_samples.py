"""Add the samples that a check runs beyond those that its test gave."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.passes.module_before import ModuleBefore
from pytest_tvmir.check.probes.constant_outputs import constant_outputs, varying_samples
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import InputUses, Parameter
from pytest_tvmir.ir.input_uses import input_uses
from pytest_tvmir.ir.programs.tir import with_outputs
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.further_inputs import further_samples, junk


def add_samples(reference: Reference, printed: NormalForm, is_for_a_gpu: bool) -> None:
    frontend, first = reference.frontend, reference.samples[FIRST]
    program = frontend.program
    if program is None or reference.case.has_fixed_reference:
        return
    parameters, samples = frontend.parameters() or [], list[Sample]()

    @functools.cache
    def uses() -> InputUses:
        found = input_uses(program.module, program.variables())
        bound = {place for place, parameter in enumerate(parameters) if parameter.value is not None}
        return replace(
            found,
            narrow_integers=found.narrow_integers | bound,
            narrow_floats=found.narrow_floats | bound,
        )

    is_before = isinstance(reference, ModuleBefore)
    if reference.has_made_inputs and parameters:
        samples += further_samples(
            parameters, first, uses(), program.size_bounds(), is_before, is_for_a_gpu
        )
    elif is_before and any(p.is_optional for p in parameters):
        samples.append(_with_junk(parameters, frontend.arguments(first), uses()))
    for sample, expected in zip(samples, reference.nearby(samples), strict=True):
        if expected is not None:
            reference.add(sample, expected)
    if constant := constant_outputs(
        [reference.own(outputs) for outputs in reference.expected.values()]
    ):
        constants = [*frontend.constants(), *(n for n in printed.numbers if math.isfinite(n))]
        for sample, expected in list(varying_samples(reference, constant, uses(), constants)):
            reference.add(sample, expected)


def _with_junk(
    parameters: Sequence[Parameter], arguments: Sequence[Any], uses: InputUses
) -> Sample:
    """Output buffers that start as zeros would hide a lost initialisation."""
    filled = with_outputs(parameters, arguments)
    for position, parameter in enumerate(parameters):
        array = filled[position]
        if parameter.is_optional and not uses.restricts(position, is_inexact(array.dtype)):
            filled[position] = junk(parameter, array.shape, seed=position)
    return Sample(tuple(filled))
