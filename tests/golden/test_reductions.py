"""Reductions, scans and sorts."""

import pytest
import torch

REDUCTIONS = {
    "any": lambda x: (x > 1).any(1),
    "argmax": lambda x: x.argmax(-1),
    "argmin_keepdim": lambda x: x.argmin(0, keepdim=True),
    "cumsum": lambda x: x.cumsum(1),
    "max_with_indices": lambda x: x.max(1),
    "mean": lambda x: x.mean((0, 2)),
    "min": torch.min,
    "prod": torch.prod,
    "sum": torch.sum,
    "sum_keepdim": lambda x: x.sum(-1, keepdim=True),
    "topk": lambda x: x.topk(2),
    "var": lambda x: x.var(1),
}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(tvmir, op):
    tvmir.check(REDUCTIONS[op], tvmir.portable(2, 3, 4))
