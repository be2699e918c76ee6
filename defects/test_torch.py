"""Each of these fails on TVM 0.27. docs/tvm-defects.md says why."""

import pytest
import torch
from torch import tensor
from torch.nn import functional as F

NAN, INF = float("nan"), float("inf")
ONE, SQUARE = tensor([1.0]), torch.arange(1.0, 5).reshape(2, 2)
IMAGE, INTEGERS = torch.arange(16.0).reshape(1, 1, 4, 4), tensor([2, 3])
BOOLS = tensor([True, False])

EXPORT = {
    "alpha": (lambda x: torch.add(x, x, alpha=3), ONE),
    "negative_index": (lambda x: x[-1], tensor([1.0, 2.0])),
    "selu_scale": (F.selu, ONE),
    "divisor_override": (lambda x: F.avg_pool2d(x, 2, divisor_override=1), IMAGE),
    "grid_layout": (lambda x, grid: F.grid_sample(x, grid, align_corners=False), IMAGE, torch.zeros(1, 3, 3, 2)),
    "pool_indices": (lambda x: F.max_pool1d(x, 2, return_indices=True)[1], IMAGE[0]),
    "any_dtype": (lambda x: x.any(0), SQUARE),
    "dropout_training": (lambda x: F.dropout(x, 1.0), ONE),
    "norm_statistics": (lambda x: torch.native_layer_norm(x, [2], None, None, 1e-5)[1], SQUARE[:1]),
    "interpolate_antialias": (lambda x: F.interpolate(x, 2, mode="bilinear", antialias=True), IMAGE),
    "log1p_small": (torch.log1p, tensor([2e-11])),
    "nan_unequal": (lambda x: x.nanmean(), tensor([1, NAN, 3])),
    "times_zero": (lambda x: x * 0, tensor([NAN])),
    "expm1_small": (torch.expm1, tensor([4e-9])),
    "clamp_crossed": (lambda x: x.clamp(3, 2), ONE),
    "scalar_cast": (lambda x: x >= 2.5, INTEGERS),
    "true_division": (lambda x: x / (x + 1), INTEGERS),
    "product_dtype": (lambda x: x @ x, SQUARE.half()),
    "norm_overflow": (lambda x: torch.linalg.vector_norm(x, 6), tensor([4, 8, 12, 16]).half()),
    "prod_int32": (lambda x: x.prod(), INTEGERS.int()),
    "cumsum_int32": (lambda x: x.cumsum(0), INTEGERS.int()),
    "one_pass_variance": (F.instance_norm, tensor([[[1024.1, 1024.2, 1024.4]]])),
    "lost_write": (lambda x: x.add_(1) * 2, ONE),
    "remainder_infinity": (torch.remainder, tensor([3.0]), tensor([INF])),
    "argmax_least": (lambda x: x.argmax(), tensor([-3.4028235e38] * 2)),
    "dilated_transpose": (lambda x, w: F.conv_transpose1d(x, w, dilation=2), tensor([[[INF]]]), torch.ones(1, 1, 2)),
    "bool_sum": (lambda x: x + x, BOOLS),
    "clamp_broadcast": (lambda x, y: x.clamp(min=y), torch.ones(2, 1), torch.zeros(2)),
    "where_promotion": (torch.heaviside, SQUARE, SQUARE + 1),
    "zero_norm": (lambda x: x.norm(p=0), SQUARE),
    "scalar_axis": (lambda x: x.max(0), tensor(1.0)),
    "several_indices": (lambda x: F.unfold(x, 2), IMAGE),
    "partial_index_put": (lambda x, i: x.index_put([i], x[:1]), SQUARE, tensor([1])),
    "integer_sine": (torch.sin, INTEGERS),
    "bool_max": (lambda x: x.max(), BOOLS),
    "infinite_bound": (lambda x: x.clamp(min=2), INTEGERS),
    "div_scalar": (lambda x: torch.div(x, 3, rounding_mode="trunc"), INTEGERS),
    "cat_promotion": (lambda x: torch.cat([x, x.long()]), SQUARE),
    "bool_sign": (torch.sign, BOOLS),
    "backward_slice": (lambda x: x[3:1], torch.arange(4.0)),
}  # fmt: skip
FX = {
    "conv_keywords": (lambda x, w: F.conv2d(x, w, padding=1), IMAGE, torch.ones(1, 1, 3, 3)),
    "dtype_keyword": (lambda x: torch.zeros_like(x, dtype=torch.float64), ONE),
    "narrow_length": (lambda x: x.narrow(0, 2, 2), torch.arange(4.0)),
    "int_index": (lambda x: x[0], SQUARE),
    "biased_std": (lambda x: torch.std(x, dim=1, unbiased=True), SQUARE),
    "unbiased_axis": (lambda x: torch.std(x, True), SQUARE),
    "norm_axis": (lambda x: torch.norm(x, 2, 1, True), SQUARE),
    "max_along": (lambda x: torch.max(x, 1), SQUARE),
    "scatter_reduce": (lambda x, i: torch.scatter(x, 0, i, x, reduce="add"), SQUARE[0], tensor([1, 0])),
    "circular_crop": (lambda x: F.pad(x, (-1, 1), "circular"), torch.arange(6.0).reshape(1, 1, 6)),
    "interpolate_rank": (lambda x: F.interpolate(x, scale_factor=2.0), IMAGE[0]),
}  # fmt: skip
CUDA = {
    "unguarded_gemv": (torch.mv, torch.ones(5, 10), torch.ones(10)),
    "empty_launch": (torch.cos, torch.ones(0, 3)),
    "scan_scratch": (lambda x: x.cumprod(0), SQUARE),
    "scan_barrier": (lambda x: x.cumsum(1), torch.ones(2, 40)),
    "negative_power": (torch.square, -ONE),
    "scan_rows": (lambda x: x.cumsum(1), torch.ones(70_000, 2)),
    "fused_sum": (F.mse_loss, SQUARE, -SQUARE),
    "packed_median": (torch.median, SQUARE),
    "host_indices": (lambda x: x.masked_select(x > 2), SQUARE),
}


@pytest.mark.parametrize("name", EXPORT)
def test_export(tvmir, name):
    tvmir.check(*EXPORT[name])


@pytest.mark.parametrize("name", FX)
def test_fx(tvmir, name):
    tvmir.check(*FX[name], frontend="fx")


@pytest.mark.parametrize("name", CUDA)
def test_cuda(tvmir, name):
    """These fail only with --tvm-target=emulated-cuda."""
    tvmir.check(*CUDA[name])
