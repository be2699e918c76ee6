"""A race in a parallel loop is found whether or not a run shows it."""

import pytest
import tvm
from pass_modules import graph, replacing
from tvm import te

from pytest_tvmir import ExecutionError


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
