"""Add the samples that every check runs, beyond those that its test gave."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.inputs.constant_outputs import constant_outputs, varying_samples
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.search import accepted
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import InputUses, Parameter
from pytest_tvmir.ir.input_uses import input_uses
from pytest_tvmir.ir.programs.tir import with_outputs
from pytest_tvmir.ir.text import NormalForm
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.further_inputs import further_samples, junk


def add_generated_samples(inputs: Inputs, printed: NormalForm, is_for_a_gpu: bool) -> None:
    oracle, frontend, first = inputs.oracle, inputs.frontend, inputs.samples[FIRST]
    program = frontend.program
    if program is None or not oracle.takes_any_inputs:
        return
    parameters, candidates = frontend.parameters() or [], list[Sample]()

    @functools.cache
    def uses() -> InputUses:
        found = input_uses(program.module, program.variables())
        bound = {place for place, parameter in enumerate(parameters) if parameter.value is not None}
        return replace(
            found,
            narrow_integers=found.narrow_integers | bound,
            narrow_floats=found.narrow_floats | bound,
        )

    if inputs.are_made and parameters:
        candidates += further_samples(
            parameters, first, uses(), program.size_bounds(), oracle.is_compiled, is_for_a_gpu
        )
    elif oracle.is_compiled and any(parameter.is_optional for parameter in parameters):
        candidates.append(_with_junk(parameters, frontend.arguments(first), uses()))
    for sample, expected in accepted(candidates, oracle, at_once=None):
        inputs.add(sample, expected)

    if constant := constant_outputs(list(map(oracle.own_outputs, inputs.expected.values()))):
        numbers = [*frontend.constants(), *filter(math.isfinite, printed.numbers)]
        for sample, expected in list(varying_samples(inputs, constant, uses(), numbers)):
            inputs.add(sample, expected)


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
