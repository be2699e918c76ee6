"""The interpreter computes what numpy, Python and llvm do."""

import functools
import operator
import random

import ml_dtypes
import numpy as np
import pytest
import tvm
from interpreting import answer, interpreted, kernel, on_llvm
from tvm import te

from pytest_tvmir.interpreter import Interpreter
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.releases import tir

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def truncated(a, b):
    quotient = a // b
    return quotient + ((quotient < 0) & (quotient * b != a)).astype(a.dtype)


def both(function):
    return function, function


# Each is a pair: how TIR and how numpy spell it.
FOR_ALL = [
    *map(both, (operator.add, operator.sub, operator.mul)),
    (tir.min, np.minimum),
    (tir.max, np.maximum),
    (lambda a, b: tir.Select(a < b, b, a - b), lambda a, b: np.where(a < b, b, a - b)),
]
FOR_INTEGERS = list(map(both, (operator.and_, operator.or_, operator.xor)))
DIVISIONS = [
    (tir.floordiv, operator.floordiv),
    (tir.floormod, operator.mod),
    (tir.truncdiv, truncated),
    (tir.truncmod, np.fmod),
]


def random_formula(rng, is_integer, depth):
    """Give a function of a spelling and three operands. The last operand is never zero."""
    if depth == 0:
        place = rng.randrange(3)
        return lambda spelling, operands: operands[place]
    left, right = (random_formula(rng, is_integer, depth - 1) for _ in range(2))
    if rng.random() < 0.4:
        pair = rng.choice(DIVISIONS) if is_integer else both(operator.truediv)
        return lambda spelling, operands: pair[spelling](left(spelling, operands), operands[2])
    pair = rng.choice(FOR_ALL + FOR_INTEGERS * is_integer)
    return lambda spelling, operands: pair[spelling](
        left(spelling, operands), right(spelling, operands)
    )


def elementwise(formulas, arrays):
    inputs = [te.placeholder(a.shape, str(a.dtype), name) for name, a in zip("abc", arrays)]  # noqa: B905

    def element(formula, i):
        return formula([operand[i] for operand in inputs])

    shape = arrays[0].shape
    outputs = [te.compute(shape, lambda i: element(f, i)) for f in formulas]  # noqa: B023
    return te.create_prim_func([*inputs, *outputs])


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "bfloat16", "float32", "float64"])
def test_random_formulas_agree_with_numpy_and_llvm(dtype):
    rng, is_integer = random.Random(dtype), dtype in INTEGERS
    formulas = [random_formula(rng, is_integer, depth=2) for _ in range(12)]
    values = np.random.default_rng(0).uniform(2, 11, (3, 64))
    if not dtype.startswith("u"):
        values *= np.random.default_rng(1).choice([-1, 1], values.shape)
    arrays = list(values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype))
    function = elementwise([functools.partial(formula, 0) for formula in formulas], arrays)
    expected = [formula(1, arrays) for formula in formulas]
    arguments = [*arrays, *map(np.zeros_like, expected)]

    np.testing.assert_array_equal(answer(function, *arguments)[3:], expected)
    # llvm computes 16-bit floats in float32, and rounds less often.
    if not dtype.endswith("float16"):
        np.testing.assert_allclose(on_llvm(function, *arguments)[3:], expected, atol=1e-4)


@pytest.mark.parametrize("source", ["int8", "uint8", "int64", "float32"])
def test_casts_agree_with_numpy_and_llvm(source):
    values = np.array([0, 1, 2.75, 100.5, 127] if source == "float32" else [0, 1, -3, 300, -70000])
    targets = [*INTEGERS, "bool", "float32", "float64"]
    array = values.astype(source)
    function = elementwise([lambda o, t=target: o[0].astype(t) for target in targets], [array])
    expected = [array.astype(target) for target in targets]
    for run in (answer, on_llvm):
        for got, wanted in zip(
            run(function, array, *map(np.zeros_like, expected))[1:], expected, strict=True
        ):
            np.testing.assert_array_equal(got, wanted, strict=True)


def random_statements(rng, counters, depth):
    """Give lines that are both Python and TVMScript. Their stores feed their loads."""

    def index():
        terms = [f"{rng.randint(-3, 3)} * {counter}" for counter in counters]
        return f"({' + '.join([*terms, str(rng.randrange(8))])}) // {rng.choice([1, 1, 2, -3])} % 8"

    def load():
        return f"{rng.choice('ab')}[{index()}]"

    lines = []
    for _ in range(rng.randint(1, 2)):
        if depth == 0 or (counters and rng.random() < 0.3):
            lines.append(f"{load()} = ({load()} * 3 + {load()}) % 101")
            continue
        if counters and rng.random() < 0.3:
            head, inner = f"if {rng.choice([load(), index()])} % 2 == 0:", counters
        else:
            stop = f"{counters[-1]} + 3" if counters and rng.random() < 0.3 else rng.randint(3, 6)
            head, inner = (
                f"for i{depth} in range({rng.randrange(3)}, {stop}):",
                [*counters, f"i{depth}"],
            )
        lines += [head, *(f"  {line}" for line in random_statements(rng, inner, depth - 1))]
    return lines


@pytest.mark.parametrize("seed", range(4))
def test_loops_that_run_side_by_side_give_what_they_give_in_order(seed):
    rng = random.Random(seed)
    for _ in range(15):
        body = "\n".join(random_statements(rng, [], depth=3))
        samples = np.random.default_rng(seed).integers(0, 100, (3, 2, 8), "int32")
        function = kernel(body, a=samples[0, 0], b=samples[0, 1])
        results = Interpreter({"main": function}, 2**28).run("main", list(map(list, samples)))
        for (a, b), result in zip(samples.tolist(), results, strict=True):
            exec(body, {"a": a, "b": b})
            assert [array.tolist() for array in result.arguments] == [a, b], body


def test_vector_lanes_and_reinterpret():
    a = np.arange(8, dtype="float32")
    body = """
        b[T.Ramp(0, 1, 4)] = T.reinterpret("int32x4", a[T.Ramp(7, -2, 4)] * T.Broadcast(a[2], 4))
    """
    _, b = interpreted(body, a=a, b=np.zeros(4, "int32"))
    np.testing.assert_array_equal(b, (a[7::-2] * 2).view("int32"))


def test_nan_differs_from_itself():
    a = np.array([1, np.nan], "float32")
    _, b = interpreted("for i in range(2):\n  b[i] = T.EQ(a[i], a[i])", a=a, b=np.zeros(2, bool))
    assert b.tolist() == [True, False]


def test_a_kernel_means_the_same_after_each_pass_of_its_build():
    a, b = te.placeholder((6, 10), name="a"), te.placeholder((10, 8), name="b")
    k = te.reduce_axis((0, 10), name="k")
    c = te.compute((6, 8), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([a, b, c]))
    i, j, k = schedule.get_loops("c")
    schedule.reorder(k, j)
    schedule.unroll(schedule.split(k, [None, 4])[1])
    schedule.reverse_compute_at(schedule.cache_write("c", 0, "local"), i)
    schedule.vectorize(j)
    schedule.parallel(i)
    with passes.watching_a_build(each_pass=True) as log:
        tvm.compile(schedule.mod, "llvm")

    x, y = np.arange(60, dtype="float32").reshape(6, 10), np.ones((10, 8), "float32")
    names = [releases.tir_name(name) for name, _ in log.changes]
    before_packing = log.changes[: names.index("tir.MakePackedAPI")]
    assert len(before_packing) > 8
    for name, module in before_packing:
        _, _, product = answer(module["main"], x, y, np.full((6, 8), 77, "float32"))
        np.testing.assert_array_equal(product, x @ y, name)
