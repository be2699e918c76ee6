"""Find inputs that vary an output which the given ones leave constant, as `x == y` is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pytest_tvmir.check.inputs import edges
from pytest_tvmir.check.inputs.edges import Arrays
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.inputs.search import accepted
from pytest_tvmir.check.judging.oracle import Outputs
from pytest_tvmir.core.samples import FIRST, Sample
from pytest_tvmir.core.signature import InputUses
from pytest_tvmir.frontends import values
from pytest_tvmir.tensors.comparison import Array, differ_in_type, step_of
from pytest_tvmir.tensors.dtypes import is_inexact

_MOST_CANDIDATES, _AT_ONCE = 48, 8
_GLANCE = 64  # Nearly every output that varies does so within this many elements.
_LARGE = 256


def varying_samples(
    inputs: Inputs, constant: dict[int, Any], uses: InputUses, constants: Sequence[float]
) -> Iterator[tuple[Sample, Outputs]]:
    """Yield at most one sample for each constant output, with its expected outputs."""
    first, arguments = inputs.samples[FIRST], inputs.frontend.arguments
    candidates = _candidates(values.arrays_in(first), constants)
    samples, given = (values.with_arrays(first, c) for c in candidates), arguments(first)
    safe = (sample for sample in samples if _is_safe(arguments(sample), given, uses))
    for sample, outputs in accepted(
        itertools.islice(safe, _MOST_CANDIDATES), inputs.oracle, _AT_ONCE
    ):
        if differ_in_type(outputs, inputs.expected[FIRST]):
            continue
        if varied := [n for n, value in constant.items() if _varies(outputs[n], value)]:
            yield sample, outputs
            constant = {n: value for n, value in constant.items() if n not in varied}
            if not constant:
                return


def constant_outputs(samples: Sequence[Outputs]) -> dict[int, Any]:
    """Find the outputs that have one value throughout all samples, and give that value."""
    found = {}
    for index, arrays in enumerate(zip(*samples, strict=False)):
        if not all(isinstance(array, np.ndarray) and array.size for array in arrays):
            continue
        value = arrays[0].flat[0]
        # One number is no less telling than many, unless it is a flag or zero.
        is_telling = arrays[0].size == 1 and arrays[0].dtype.kind != "b" and value != 0
        if is_telling:
            continue
        if step_of(arrays[0]):
            is_constant = not any(_varies(array, value) for array in arrays)
        else:
            is_constant = all(
                (array.flat[:_GLANCE] == value).all() and (array == value).all() for array in arrays
            )
        if is_constant:
            found[index] = value
    return found


def _varies(output: Array, value: Any) -> bool:
    if step := step_of(output):  # A constant would be within a step of all the nearer values.
        return bool((abs(np.asarray(output, "float64") - float(value)) > 2 * step).any())
    return bool((np.isfinite(output) & (output != value)).any())


def _is_safe(arguments: Sequence[Any], given: Sequence[Any], uses: InputUses) -> bool:
    for position, pair in enumerate(zip(arguments, given, strict=True)):
        for new, old in zip(*(values.arrays_in(Sample((a,))) for a in pair), strict=True):
            is_float = is_inexact(new.dtype)
            if uses.restricts(position, is_float) and not np.array_equal(new, old):
                return False
            if position in uses.divisors and not is_float and not new.all():
                return False
    return True


def _candidates(given: Arrays, constants: Sequence[float]) -> Iterator[Arrays]:
    """Candidates that change half of the elements come first, as they give mixed outputs."""
    if any(map(math.isnan, constants)):  # The model looks for these, so TVM has to keep them.
        yield [_half(a, [np.nan, np.inf, -np.inf]) if is_inexact(a.dtype) else a for a in given]
    for (place, array), (_, other) in itertools.permutations(enumerate(given), 2):
        if array.size >= other.size > 0 and array.dtype == other.dtype:
            for equal in (_half(array, other), np.resize(other, array.shape)):
                yield edges.with_one(given, place, equal)
    if any(map(_may_be_quantized, given)):
        yield [_with_one_peak(array) if _may_be_quantized(array) else array for array in given]
    changes: list[Callable[[Array], Any]] = [np.zeros_like, np.ones_like]
    changes += [lambda a: a * -1.0, lambda a: a * float(_LARGE), lambda a: a / _LARGE]
    for number in edges.usable_constants(constants):
        changes.append(lambda a, n=number: [n, n + 1 + abs(n), n - 1 - abs(n)])  # type: ignore[misc]
    for change in changes:
        with np.errstate(all="ignore"):
            changed = [_half(array, change(array)) for array in given]
        yield changed
        for place, array in enumerate(changed if given[1:] else ()):
            yield edges.with_one(given, place, array)
    yield from ([np.asarray(a) for a in inputs] for inputs in edges.edge_values(given, ()))


def _half(array: Array, source: Any) -> Array:
    """Take every other element from `source`, which is repeated to fit."""
    mixed = array.copy()
    mixed.flat[::2] = np.resize(np.asarray(source), array.size)[::2].astype(array.dtype)
    return mixed


def _may_be_quantized(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.itemsize <= 2


def _with_one_peak(array: Array) -> Array:
    """This moves an output that shares a total among many elements, as a softmax does."""
    peaked = np.full_like(array, np.iinfo(array.dtype).min)
    peaked.flat[array.size // 2 : array.size // 2 + 1] = np.iinfo(array.dtype).max
    return peaked
