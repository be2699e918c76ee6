"""Many inputs on which to tell a mutant from its original. They are not those of a check."""

import itertools

import numpy as np

from pytest_tvmir.check.dictionary import InputUses, Use
from pytest_tvmir.check.inputs.sizes import Resizer
from pytest_tvmir.tensors.dtypes import is_inexact

SCALES = (0.01, 0.3, 1, 3, 10, 30, 3000) * 3
LANDMARKS = (0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -3)
HARMLESS = Use.ORDERED | Use.AT_A_JUMP | Use.RANKED
HARMLESS_FOR_FLOATS = HARMLESS | Use.EXPONENT | Use.DIVISOR | Use.PART_OF_A_DIVISOR


def many_inputs(program, given, numbers):
    """Yield random values at several scales, edge values, and other sizes. Indices stay valid."""
    uses, random = InputUses(program.module, program.variables()), np.random.RandomState(0)

    def changed(change, arguments=given):
        new = list(arguments)
        for place, old in enumerate(arguments):
            if not isinstance(old, np.ndarray):
                continue
            harmless = HARMLESS_FOR_FLOATS if is_inexact(old.dtype) else HARMLESS
            if not uses.of_parameter(place)[0] & ~harmless:
                new[place] = np.asarray(change(old)).astype(old.dtype)
        return new

    def random_values(old, scale):
        values = random.standard_normal(old.shape) * scale
        if old.dtype.kind in "iu":
            return np.clip(values**3, np.iinfo(old.dtype).min / 2, np.iinfo(old.dtype).max / 2)
        return values

    for scale in SCALES:
        yield changed(lambda old, scale=scale: random_values(old, scale))
    for sign in (0, 1, -1):
        yield changed(lambda old, sign=sign: abs(old.astype("float64")) * sign)
    pool = [*LANDMARKS, *(sign * n for n in numbers if abs(n) < 1e6 for sign in (1, -1))]
    for _ in range(12):
        yield changed(lambda old: random.choice(pool, old.shape))
    resizer = Resizer(program.parameters(), given, program.size_bounds())
    for size, length in itertools.product((1, 16, 50, 130), set(resizer.first.values())):
        lengths = {each: size for each, old in resizer.first.items() if old == length}
        if np.isfinite(resizer.elements(lengths)):
            yield changed(lambda old: random_values(old, 1), resizer.arguments(lengths))
