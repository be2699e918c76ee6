"""Models that TVM gets wrong. Each snapshot holds the wrong IR, so that a fix shows as a diff."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pytest_tvmir import BuildError, ConversionError, CrashError, ExecutionError, NumericsError

known_bug = pytest.mark.tvm_known_bug


@known_bug(
    "select does not wrap a negative index, and reads outside the row",
    raises=(NumericsError, ExecutionError),
)
def test_last_column(tvmir):
    tvmir.check(lambda x: x[:, -1], tvmir.portable(3, 4))


@known_bug("elu ignores the scale that selu decomposes into")
def test_selu(tvmir):
    tvmir.check(F.selu, tvmir.portable(3, 4))


@known_bug("add ignores alpha")
def test_add_with_alpha(tvmir):
    tvmir.check(lambda x, y: torch.add(x, y, alpha=3), tvmir.portable(4), tvmir.portable(4))


@known_bug("the grid is read as (N, 2, H, W), and PyTorch's is (N, H, W, 2)")
def test_grid_sample(tvmir):
    image, grid = tvmir.portable(1, 1, 4, 4), tvmir.portable(1, 3, 3, 2) / 2
    tvmir.check(F.grid_sample, image, grid, kwargs={"align_corners": False})


@known_bug("avg_pool2d ignores divisor_override")
def test_avg_pool_with_divisor(tvmir):
    tvmir.check(nn.AvgPool2d(2, divisor_override=3), tvmir.portable(1, 1, 4, 4))


@known_bug("fx omits Bessel's correction")
@pytest.mark.parametrize("op", ["std", "var"])
def test_spread_through_fx(tvmir, op):
    tvmir.check(lambda x: getattr(torch, op)(x, 1), tvmir.portable(3, 4), frontend="fx")


@known_bug("fx ignores norm's dim and keepdim")
def test_norm_with_keepdim_through_fx(tvmir):
    tvmir.check(lambda x: x.norm(dim=1, keepdim=True), tvmir.portable(3, 4), frontend="fx")


@known_bug("fx imports a BatchNorm2d in eval mode with training=True")
def test_batch_norm_through_fx(tvmir):
    model = tvmir.portable(nn.Sequential(nn.BatchNorm2d(3)).eval())
    tvmir.check(model, tvmir.portable(2, 3, 4, 4), frontend="fx")


@known_bug("legalization calls a topi function that does not exist", raises=BuildError)
def test_pixel_shuffle_through_fx(tvmir):
    tvmir.check(nn.Sequential(nn.PixelShuffle(2)), tvmir.portable(1, 4, 2, 2), frontend="fx")


@known_bug("a float scalar is truncated to the tensor's integer dtype (apache/tvm#20372)")
def test_integers_times_a_float(tvmir):
    tvmir.check(lambda x: x * 1.75, torch.tensor([4, -2, 9]))


@known_bug("the divisor gets another dtype than x (apache/tvm#20373)", raises=ConversionError)
def test_floor_division_by_a_scalar(tvmir):
    tvmir.check(lambda x: x // 3, torch.tensor([7, -7, 12]))


# A division by zero traps on x86, and gives a wrong number elsewhere.
@known_bug("int / int stays an integer division", raises=(CrashError, NumericsError))
def test_true_division_of_integers(tvmir):
    tvmir.check(torch.div, torch.tensor([6, -5, 8]), torch.tensor([4, 0, 2]))


@known_bug("mean ignores dtype (apache/tvm#20230)", release="<0.27")
def test_mean_with_dtype(tvmir):
    tvmir.check(lambda x: x.mean(0, dtype=torch.float64), tvmir.portable(4, 3))


@known_bug("argsort gives int32 indices", release="<0.27")
def test_argsort(tvmir):
    tvmir.check(lambda x: x.argsort(descending=True), tvmir.portable(3, 4))
