"""Each of these fails on TVM 0.27. docs/tvm-defects.md says why."""

import textwrap

import pytest
import tvm
from tvm import s_tir, te, tirx

INNOCENT = tirx.transform.RemoveAssume()

# Each has a pass, the body of a loop over i, and perhaps the dtypes of a and b.
LOOPS = {
    "truncated_remainder": (INNOCENT, "b[i] = T.Select((i - 8) * -2 > T.truncmod(i - 8, 16), a[i], 0)"),
    "negative_divisor": (INNOCENT, "b[i] = a[i] + i % 3 // -3"),
    "truncated_index": (INNOCENT, "if i * 8 > 2:\n k: T.let[T.int32] = i * 8 + i\n b[T.truncdiv(i - k, 2) % 16] = a[i]"),
    "widened_let": (INNOCENT, 'wide: T.let[T.float32] = T.Cast("float32", a[i])\nb[i] = wide * wide', "bfloat16", "float32"),
    "hoisted_condition": (s_tir.transform.HoistExpression(), "j: T.let[T.int32] = i\nfor k in range(2):\n if j < 3:\n  b[i] = a[i] + k"),
    "zero_coefficient": (tirx.transform.FlattenBuffer(), "if i * -1 + i >= -2:\n b[i] = a[i]"),
    "one_lane": (tirx.transform.VectorizeLoop(), "for j in T.vectorized(1):\n b[i + j] = a[i + j]"),
}  # fmt: skip


def loop(body, a="int32", b="int32"):
    return tvm.script.from_source(
        "@T.prim_func(s_tir=True)\n"
        f'def main(a: T.Buffer((16,), "{a}"), b: T.Buffer((16,), "{b}")):\n'
        f" for i in range(16):\n{textwrap.indent(body, '  ')}",
        {"T": tvm.script.tirx},
    )


@pytest.mark.parametrize("name", LOOPS)
def test_loop(tvmir, name):
    the_pass, *program = LOOPS[name]
    tvmir.check_pass(loop(*program), the_pass)


def doubled(x):
    return te.compute(x.shape, lambda i, j: x[i, j] * 2, "c")


def padded(x):
    return te.compute((4, 6), lambda i, j: tirx.if_then_else(tirx.all(j >= 1, j < 5), x[i, j - 1], 0), "c")  # fmt: skip


def product(x):
    k = te.reduce_axis((0, 4), "k")
    return te.compute((4, 4), lambda i, j: te.sum(x[i, k] * x[j, k], k), "c")


def shared_lanes(s):
    s.compute_at("b", s.get_loops("c")[1])
    s.vectorize(s.get_loops("c")[1])


def inlined_index(s):
    s.compute_inline(s.cache_index("c", "global")[1])


# Each has the stage c, which reads the stage b, and a schedule.
SCHEDULES = {
    "dropped_padding": (padded, lambda s: s.reverse_compute_at("c", s.get_loops("b")[1])),
    "partitioned_sum": (product, lambda s: s.loop_partition(s.get_loops("c")[2], [3])),
    "merged_dependence": (product, lambda s: s.merge(s.get_loops("b")[0], s.get_loops("c")[0])),
    "shared_lanes": (doubled, shared_lanes),
    "inlined_index": (padded, inlined_index),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(tvmir, name):
    stage, apply = SCHEDULES[name]
    a = te.placeholder((4, 4), "int32", "a")
    function = te.create_prim_func([a, stage(te.compute(a.shape, lambda i, j: a[i, j] + 1, "b"))])
    schedule = s_tir.Schedule(function)
    apply(schedule)
    tvmir.check_pass(function, schedule)
