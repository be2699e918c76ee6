"""A race in a parallel loop is found whether or not a run shows it."""

import textwrap

import numpy as np
import pytest
import tvm
from building import parse
from pass_modules import graph, replacing
from tvm import te

from pytest_tvmir import ExecutionError

A, PLACES = np.ones(8, "float32"), np.array([0, 1, 2, 3, 4, 5, 6, 0], "int32")
RACES = {
    "a sum": "for i in T.parallel(8):\n  b[0] = b[0] + a[i]",
    "a scan": "for i in T.parallel(7):\n  b[i + 1] = b[i] + a[i]",
    "a shift in place": "for i in T.parallel(7):\n  b[i] = b[i + 1]",
    "the last write wins": "for i in T.parallel(8):\n  b[i // 2] = a[i]",
    "a histogram": "for i in T.parallel(8):\n  b[places[i]] = b[places[i]] + a[i]",
    "shared scratch": (
        "t = T.alloc_buffer((1,))\nfor i in T.parallel(8):\n  t[0] = a[i]\n  b[i] = t[0]"
    ),
    "a large nest": "for i in T.parallel(999):\n  for j, k in T.grid(999, 999):\n    b[0] += a[0]",
}
SOUND = {
    "inside a sum": "for k in range(8):\n  for i in T.parallel(8):\n    b[i] = b[i] + a[k]",
    "tiles that overlap": (
        "for i in T.parallel(7):\n  for j in range(2):\n    b[i + j] = a[i + j] * 2"
    ),
    "own scratch": "for i in T.parallel(8):\n  t = T.alloc_buffer((1,))\n  t[0] = a[i]\n  b[i] = t[0]",
    "one writer": "for i in T.parallel(8):\n  if i == 0:\n    b[0] = b[0] + a[i]",
    "two halves": "for i in T.parallel(4):\n  b[i] = b[i + 4]",
}


@pytest.mark.parametrize("name", RACES | SOUND)
def test_which_loops_race(name):
    head = 'def main(a: T.Buffer((8,)), places: T.Buffer((8,), "int32"), b: T.Buffer((8,))):'
    body = textwrap.indent((RACES | SOUND)[name], "  ")
    function = parse(f"@T.prim_func(s_tir=True)\n{head}\n{body}")
    assert bool(race_in("main", function, [A, PLACES, A])) == (name in RACES)


def blur(a):
    squares = te.compute((66,), lambda i: a[i] * a[i], "squares")
    return te.compute((64,), lambda i: squares[i] + squares[i + 2], "blur")


def test_a_schedule_that_computes_its_halo_twice_is_sound(check):
    def tile(module):
        schedule = tvm.s_tir.Schedule(module)
        outer, _ = schedule.split(schedule.get_loops("blur")[0], [None, 8])
        schedule.parallel(outer)
        schedule.compute_at("squares", outer)
        return schedule.mod

    a = te.placeholder((66,), name="a")
    assert check.passes(te.create_prim_func([a, blur(a)]), passes=tile)


def test_the_pass_that_brings_a_race_into_a_kernel_is_named(check):
    module = graph(lambda b, x: b.emit_te(tvm.topi.sum, x), x=[2])
    passes = [tvm.relax.transform.AnnotateTIROpPattern(), replacing("in range(", "in T.parallel(")]
    with pytest.raises(ExecutionError, match=r"(?s)parallel loop.* race.*pass: edit \(pass 2"):
        check(module, passes=passes)
