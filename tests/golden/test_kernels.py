"""CUDA schedules. The kernels run on a device if there is one, and else emulated."""

import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import te
from tvm.s_tir import dlight

# Each is a model, and the sizes of its inputs.
MODELS = {
    "matmul": (torch.matmul, (32, 16), (16, 24)),
    "gemv": (F.linear, (1, 128), (64, 128)),
    "reduction": (lambda x: x.sum(1), (8, 300)),
    "softmax": (lambda x: x.softmax(-1), (4, 100)),
    "conv2d": (F.conv2d, (1, 3, 8, 8), (4, 3, 3, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_model(tvmir, name):
    model, *sizes = MODELS[name]
    tvmir.check(model, *map(tvmir.portable, sizes), kernels="cuda")


def row_sums():
    a, k = te.placeholder((8, 100), name="a"), te.reduce_axis((0, 100))
    return te.create_prim_func([a, te.compute((8,), lambda i: te.sum(a[i, k], k), "sums")])


def test_a_dlight_rule(tvmir):
    def reduction_rule(module):
        with tvm.target.Target("nvidia/nvidia-a100"):
            return dlight.ApplyDefaultSchedule(dlight.gpu.Reduction())(module)

    assert "threadIdx.x" in tvmir.check_pass(row_sums(), reduction_rule).ir


def test_binding_by_hand(tvmir):
    def a_thread_for_each_row(module):
        schedule = tvm.s_tir.Schedule(module)
        schedule.bind(schedule.get_loops("sums")[0], "threadIdx.x")
        return schedule.mod

    tvmir.check_pass(row_sums(), a_thread_for_each_row)
