"""Compare outputs with a reference: count, shape, dtype, then values."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_tvmir.core.failure import Aspect, Mismatch
from pytest_tvmir.tensors.dtypes import is_inexact

Array = NDArray[Any]

# (rtol, atol). float32's pass pretrained ResNet-50, where 1e-5 for both does not. The narrow
# types get about four units in the last place, since frameworks accumulate them in float32.
_TOLERANCES = {
    "float64": (1e-7, 1e-9),
    "float32": (1e-4, 1e-5),
    "float16": (4e-3, 1e-3),
    "bfloat16": (3e-2, 8e-3),
    "complex128": (1e-7, 1e-9),
    "complex64": (1e-4, 1e-5),
}
_EIGHT_BIT_TOLERANCE = (0.125, 2e-3)  # The rtol is one unit in the last place of float8_e4m3.
# At its own scale, an output may differ by this share of its largest value.
_OWN_SCALE = {"float64": 1e-6, "float32": 2e-3, "float16": 2e-2, "bfloat16": 0.1}
_LOOSEST_SHARE = 0.02  # The allowance for float32's epsilon never exceeds this share.
# A long sum may differ by this share of its largest result, whatever the size of the others.
_ROUNDING = {"float64": 1e-14, "float32": 4e-6, "float16": 2e-3, "bfloat16": 1.6e-2}
_CHUNK = 2**16  # Elements. Comparing widens them, which must not multiply the memory needed.
_LONG_ROW = 64  # Shorter rows may be small by chance.
_LISTED_OUTPUTS = 12  # A message lists no more, so that it stays readable.
_PICTURE_SIZE = (24, 48)  # The most rows and columns in a picture of the wrong elements.


class Shape(tuple[int, ...]):
    """A shape that is one output, not a tuple of them."""


class Loose(np.ndarray[Any, Any]):
    """An expected output that may be missed by `slack`, beyond the tolerance."""

    slack: Any = 0
    """A number, or one for each element. Where it is infinite, the element is not judged."""

    def __reduce__(self) -> tuple[Any, ...]:
        return loosened, (np.asarray(self), self.slack)


class Steps(np.ndarray[Any, Any]):
    """Slack for a quantized value that may have been rounded the other way. `atol=0` ends it."""


@dataclass(frozen=True)
class Tolerance:
    """The user's tolerances. None stands for the default of each output's dtype."""

    rtol: float | None = None
    atol: float | None = None

    def for_dtype(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """Return rtol and atol."""
        rtol, atol = _TOLERANCES.get(dtype.name, _EIGHT_BIT_TOLERANCE)
        return (rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol)

    def own_scale_atol(self, expected: Any) -> float | None:
        """Return a lower atol, if an output is so small that the default would hide its errors."""
        if self.atol is not None or not isinstance(expected, np.ndarray):
            return None
        if np.any(slack_of(expected)) or expected.dtype.name not in _OWN_SCALE:
            return None
        largest = largest_value(expected)
        if not largest:
            return None
        rtol, atol = self.for_dtype(expected.dtype)
        own = max(rtol, _OWN_SCALE[expected.dtype.name]) * largest + _underflow(expected.dtype)
        if expected.dtype.name == "float32":  # Digits are lost beside a 1, as in TVM's expm1.
            own = max(own, min(float(np.finfo("float32").eps), _LOOSEST_SHARE * largest))
        return own if own < atol else None


FULL_FLOAT64 = Tolerance(1e-11, 1e-13)
"""The usual tolerance of float64 leaves room for a constant that was rounded to float32."""


def compare(
    actual: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance
) -> Mismatch | None:
    """Compare two flat lists of outputs, with no broadcasting and no conversion of dtypes."""
    if len(actual) != len(expected):
        # A framework may return a shape as its sizes where TVM returns it whole.
        if len(_spread_shapes(actual)) != len(_spread_shapes(expected)):
            count = f"{len(actual)} outputs, expected {len(expected)}"
            return Mismatch((), (count, *_signatures(actual, expected)))
        actual, expected = _spread_shapes(actual), _spread_shapes(expected)

    problems: dict[int, str] = {}
    wrong: list[tuple[int, Aspect]] = []
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        found = _type_problems(got, wanted) or _value_problem(got, wanted, tolerance)
        if found:
            problems[index] = "; ".join(found.values())
            wrong += ((index, aspect) for aspect in found)
    if not problems:
        return None
    (first, problem), *others = problems.items()
    details = [problem, *(f"output {i}: {text}" for i, text in others[:_LISTED_OUTPUTS])]
    if len(others) > _LISTED_OUTPUTS:
        details.append(f"and {len(others) - _LISTED_OUTPUTS} more outputs differ")
    picture: tuple[str, ...] = ()
    if all(aspect is Aspect.VALUES for _, aspect in wrong):
        picture = _picture(wrong_elements(actual[first], expected[first], tolerance))
    elif len(actual) > 1:
        details += _signatures(actual, expected)
    return Mismatch(tuple(wrong), tuple(details), picture)


def differ_in_type(actual: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Say whether the count, a shape or a dtype differs."""
    if len(actual) != len(expected):
        actual, expected = _spread_shapes(actual), _spread_shapes(expected)
    return len(actual) != len(expected) or any(map(_type_problems, actual, expected))


def passing_atol(
    actual: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance
) -> float | None:
    """Return the least round atol under which these outputs match, if there is one."""

    def passes(atol: float) -> bool:
        return compare(actual, expected, Tolerance(tolerance.rtol, atol)) is None

    atols = [float(f"{digit}e{exponent}") for exponent in range(-16, 39) for digit in (1, 2, 5)]
    step = max(map(step_of, expected), default=0)
    atols = [atol for atol in atols if atol >= step]
    place = bisect.bisect_left(atols, True, key=passes)
    return atols[place] if place < len(atols) else None


def weakness(
    expected: Sequence[Any], tolerance: Tolerance, at_own_scale: bool = False
) -> str | None:
    """Say why matching these outputs would prove little, if that is so."""
    arrays = {i: a for i, a in enumerate(map(as_array, expected)) if a is not None and a.size}
    judged = {i: a for i, a in arrays.items() if not np.isinf(slack_of(expected[i])).all()}
    if arrays and not judged:
        return "every value is random or unspecified, so only shapes and dtypes were compared"
    arrays = judged
    for index, array in arrays.items():
        step = 0 if tolerance.atol == 0 else step_of(expected[index])
        if step and array.size > 1 and np.ptp(widened(array)) <= 2 * step:
            return (
                f"output {index} varies by no more than it may be off, so a constant would pass; "
                "choose inputs that move it, or pass atol=0"
            )
    inexact = {i: a for i, a in arrays.items() if is_inexact(a.dtype)}
    if arrays and len(inexact) == len(arrays) and all(np.isnan(a).all() for a in inexact.values()):
        return "every output of the reference is NaN; choose inputs in the model's domain"
    for index, array in inexact.items():
        rtol, atol = tolerance.for_dtype(array.dtype)
        if at_own_scale:
            atol = tolerance.own_scale_atol(array) or atol
        largest = largest_value(array)
        if 0 < largest <= atol + rtol * largest:
            return (
                f"the tolerance (rtol {_short(rtol)}, atol {_short(atol)}) is wider than the "
                f"values of output {index} (at most {largest:.3g}), so zeros would pass; "
                "lower it or scale the inputs"
            )
    return None


def wrong_elements(actual: Any, expected: Any, tolerance: Tolerance) -> Array:
    """Mark the elements that are off by more than the tolerance and the slack."""
    got, wanted = np.asarray(as_array(actual)), np.asarray(as_array(expected))
    wrong = _beyond_tolerance(got, wanted, tolerance)
    slack = _slack_under(tolerance, expected)
    if not (np.any(slack) and wrong.any()):
        return wrong
    if is_inexact(got.dtype):
        allowed = tolerated(expected, tolerance)
    else:  # An integer with slack stands for a rounded number, so `atol=` applies to it.
        allowed = np.where(slack > 0, np.maximum(slack, tolerance.atol or 0), -1)
    with np.errstate(all="ignore"):
        is_near = np.isfinite(wanted) & (np.abs(widened(got) - widened(wanted)) <= allowed)
    return np.asarray(wrong & ~is_near & ~np.isinf(slack))


def tolerated(expected: Any, tolerance: Tolerance) -> Array:
    """Give how far each element of a float output may be off, with its slack."""
    wanted = np.asarray(expected)
    rtol, atol = tolerance.for_dtype(wanted.dtype)
    return np.asarray(_slack_under(tolerance, expected) + atol + rtol * np.abs(widened(wanted)))


def small_rows(output: Array, tolerance: Tolerance) -> Array:
    """Mark the rows of small values if there are large ones too, and else everything."""
    has_rows = output.ndim > 1 and output.shape[-1] >= _LONG_ROW and output.size
    if has_rows and output.dtype.name in _OWN_SCALE:
        largest = np.maximum(output.max(-1, keepdims=True), -output.min(-1, keepdims=True))
        limit = tolerance.for_dtype(output.dtype)[1] / _OWN_SCALE[output.dtype.name]
        is_small = (largest > 0) & (largest < limit)
        if is_small.any():
            return is_small
    return np.asarray(True)


def as_steps(slack: Any) -> Steps:
    return np.asarray(slack, "float64").view(Steps)


def step_of(expected: Any) -> float:
    """Give the step by which every element of an output may be off, or else 0."""
    slack = slack_of(expected)
    return float(slack) if isinstance(slack, Steps) and not slack.ndim and slack < np.inf else 0


def loosened(expected: Any, slack: Any) -> Any:
    """Attach slack to an expected output, if there is any."""
    if not np.any(slack):
        return expected
    loose = np.asarray(expected).view(Loose)
    loose.slack = slack
    return loose


def slack_of(expected: Any) -> Any:
    return expected.slack if isinstance(expected, Loose) else 0


def as_array(leaf: Any) -> Array | None:
    if leaf is None:
        return None
    return np.asarray(leaf, dtype="int64" if isinstance(leaf, Shape) else None)


def widened(array: Array) -> Array:
    return array.astype("complex128" if array.dtype.kind == "c" else "float64")


def largest_value(array: Array) -> float:
    """Return the largest magnitude among the finite elements, or 0 if there are none."""
    chunks = (np.abs(widened(chunk)) for _, chunk in _chunks(array))
    return max((float(c[np.isfinite(c)].max(initial=0)) for c in chunks), default=0.0)


def rounding_of(array: Array) -> float:
    """Return how far rounding may move the results of a long sum."""
    if array.dtype.name not in _ROUNDING:
        return 0
    return _ROUNDING[array.dtype.name] * largest_value(array)


def _slack_under(tolerance: Tolerance, expected: Any) -> Any:
    """Return the slack of an output. With `atol=0`, that for a quantized step is dropped."""
    slack = slack_of(expected)
    if not isinstance(slack, Steps):
        return slack
    return np.where(np.isinf(slack) | (tolerance.atol != 0), np.asarray(slack), 0)


def _underflow(dtype: np.dtype[Any]) -> float:
    """Return the error near 0. Hardware may flush subnormal numbers, except those of float16."""
    if dtype.name == "float16":
        return 4 * 2.0**-24
    return 2.0**-1022 if dtype.itemsize == 8 else 2.0**-126


def _chunks(*arrays: Array) -> Iterator[tuple[Any, ...]]:
    """Yield a flat position, and the chunk of each array that starts there."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _CHUNK):
        yield start, *(array[start : start + _CHUNK] for array in flat)


def _spread_shapes(outputs: Sequence[Any]) -> list[Any]:
    """Replace each shape among the outputs by its sizes."""
    spread: list[Any] = []
    for output in outputs:
        spread += output if isinstance(output, Shape) else [output]
    return spread


def _signatures(actual: Sequence[Any], expected: Sequence[Any]) -> tuple[str, str]:
    def listed(outputs: Sequence[Any]) -> str:
        more = ", ..." if len(outputs) > _LISTED_OUTPUTS else ""
        return ", ".join(map(_describe, outputs[:_LISTED_OUTPUTS])) + more or "nothing"

    return f"got:      {listed(actual)}", f"expected: {listed(expected)}"


def _describe(leaf: Any) -> str:
    array = as_array(leaf)
    return "None" if array is None else f"{array.dtype.name} {array.shape}"


def _family(dtype: np.dtype[Any]) -> str:
    if is_inexact(dtype):
        return "inexact"
    return "bool" if dtype.kind == "b" else "integer"


def _type_problems(actual: Any, expected: Any) -> dict[Aspect, str]:
    got, wanted = as_array(actual), as_array(expected)
    if got is None or wanted is None:
        text = f"{_describe(actual)}, expected {_describe(expected)}"
        return {} if got is wanted else {Aspect.SHAPE: text}
    problems = {}
    if got.shape != wanted.shape:
        problems[Aspect.SHAPE] = f"shape {got.shape}, expected {wanted.shape}"
    if type(expected) in (bool, int, float, complex):  # A Python number has no width to match.
        same_dtype = _family(got.dtype) == _family(wanted.dtype)
    else:
        same_dtype = got.dtype.name == wanted.dtype.name
    if not same_dtype:
        problems[Aspect.DTYPE] = f"dtype {got.dtype.name}, expected {wanted.dtype.name}"
    return problems


def _beyond_tolerance(got: Array, wanted: Array, tolerance: Tolerance) -> Array:
    if not is_inexact(got.dtype):
        return np.asarray(got != wanted)
    rtol, atol = tolerance.for_dtype(got.dtype)
    wrong = np.empty(got.size, bool)
    with np.errstate(all="ignore"):
        for start, ours, theirs in _chunks(got, wanted):
            is_close = np.isclose(widened(ours), widened(theirs), rtol, atol, equal_nan=True)
            wrong[start : start + _CHUNK] = ~is_close
    return wrong.reshape(got.shape)


def _picture(wrong: Array) -> tuple[str, ...]:
    """Draw the last axis across and the others down. A cell is marked if any of it is wrong."""
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    for axis, most in enumerate(_PICTURE_SIZE):
        starts = np.unique(np.arange(most) * grid.shape[axis] // most)
        grid = np.logical_or.reduceat(grid, starts, axis)
    return tuple("".join("#" if cell else "." for cell in row) for row in grid)


def _value_problem(actual: Any, expected: Any, tolerance: Tolerance) -> dict[Aspect, str]:
    got, wanted = as_array(actual), as_array(expected)
    if got is None or wanted is None:
        return {}
    wrong = wrong_elements(got, expected, tolerance)
    if not wrong.any():
        return {}
    if is_inexact(got.dtype):
        rtol, atol = tolerance.for_dtype(got.dtype)
        rule = f"rtol {_short(rtol)}, atol {_short(float(f'{atol:.3g}'))}"
    else:
        rtol, atol = 0.0, 1.0  # The worst integer is the one that is farthest off.
        rule = f"{got.dtype.name} must match exactly"
    if slack := largest_value(np.asarray(_slack_under(tolerance, expected))):
        allowed = f"it may differ by {max(slack, tolerance.atol or 0):g}"
        rule = f"{rule}, plus {slack:.3g}" if is_inexact(got.dtype) else allowed
    worst = _worst_element(wrong, got, wanted, rtol, atol)
    place = [int(i) for i in np.unravel_index(worst, got.shape)]
    return {
        Aspect.VALUES: f"{np.count_nonzero(wrong)} of {got.size} values differ; worst at {place}: "
        f"{got.flat[worst]!s}, expected {wanted.flat[worst]!s} ({rule})"
    }


def _worst_element(wrong: Array, got: Array, wanted: Array, rtol: float, atol: float) -> int:
    """Return the flat position of the wrong element that exceeds its tolerance the most."""
    worst, most = 0, -1.0
    for start, is_wrong, ours, theirs in _chunks(wrong, got, wanted):
        with np.errstate(all="ignore"):
            ours, theirs = widened(ours), widened(theirs)
            excess = np.abs(ours - theirs) / (atol + rtol * np.abs(theirs) + 1e-300)
        excess = np.where(is_wrong, np.where(np.isnan(excess), np.inf, excess), -1.0)
        if excess.max() > most:
            worst, most = start + int(excess.argmax()), excess.max()
    return worst


def _short(number: float) -> str:
    if 0 < number < 0.01:
        return np.format_float_scientific(number, trim="-", exp_digits=1)
    return f"{number:g}"
