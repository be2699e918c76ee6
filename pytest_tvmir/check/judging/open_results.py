"""The rule for open results: an element is judged only as far as the reference's choices agree.

`ties` has the order of equal elements, which takes another run of TVM to settle.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.judging.rounding import nudged
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.tensors.comparison import Array, differ_in_type
from pytest_tvmir.tensors.dtypes import is_inexact

# One library's tanh reaches 1 at 8.7, and another's at 10.
_SATURATION_SHIFT = 1 / 4


def by_the_format(oracle: Oracle, sample: Sample, expected: Outputs) -> list[Array]:
    """Mark what depends on an undefined cast, a shift by the width or an index that repeats."""
    return disagreements(oracle.under_other_choices(sample), expected)


def by_saturation(oracle: Oracle, sample: Sample, expected: Outputs) -> list[Array]:
    """Mark the indices that depend on where a function saturates, and so makes ties."""
    shares = (_SATURATION_SHIFT, -_SATURATION_SHIFT)
    runs = oracle.try_outputs([nudged(sample, share, None) for share in shares])
    marks = disagreements([expected, *filter(None, runs)], expected)
    return [
        mark & (not is_inexact(np.asarray(output).dtype))
        for mark, output in zip(marks, expected, strict=True)
    ]


def disagreements(runs: Sequence[Outputs], expected: Outputs) -> list[Array]:
    alike = [run for run in runs if len(run) == len(expected) and not differ_in_type(run, expected)]
    marks = [np.zeros(np.shape(output), bool) for output in expected]
    for run in alike[1:]:
        for place, (first, other) in enumerate(zip(alike[0], run, strict=True)):
            are_both_nan = (first != first) & (other != other)
            marks[place] = marks[place] | ((first != other) & ~np.asarray(are_both_nan))
    return marks
