"""Operators that move, pick or make elements."""

import pytest
import torch
import torch.nn.functional as F

from pytest_tvmir import ExecutionError, NumericsError

REARRANGEMENTS = {
    "cat": lambda x: torch.cat([x, -x], dim=1),
    "chunk": lambda x: x.chunk(2, dim=-1),
    "expand": lambda x: x[:, :1].expand(2, 5, 4),
    "flatten": lambda x: x.flatten(1),
    "flip": lambda x: x.flip(1),
    "pad_constant": lambda x: F.pad(x, (1, 2), value=0.5),
    "pad_reflect": lambda x: F.pad(x, (2, 1), mode="reflect"),
    "permute": lambda x: x.permute(2, 0, 1),
    "repeat": lambda x: x.repeat(1, 2, 1),
    "reshape": lambda x: x.reshape(4, -1),
    "roll": lambda x: x.roll(1, 2),
    "select": lambda x: x[:, 1],
    "slice_with_step": lambda x: x[:, 1:, ::2],
    "squeeze": lambda x: x[:1].squeeze(0),
    "stack": lambda x: torch.stack([x, -x], dim=2),
    "transpose": lambda x: x.transpose(0, 2),
    "tril": torch.tril,
    "unbind": lambda x: x.unbind(0),
    "unsqueeze": lambda x: x.unsqueeze(-2),
}
CREATIONS = {
    "arange": lambda x: x + torch.arange(4.0),
    "full_like": lambda x: torch.full_like(x, 2.5),
    "literal": lambda x: x * torch.tensor([1.0, -2.0, 0.5, 0.0]),
    "new_ones": lambda x: x.new_ones(2, 2),
    "zeros_like": torch.zeros_like,
}


@pytest.mark.parametrize("op", REARRANGEMENTS)
def test_rearrangement(tvmir, op):
    tvmir.check(REARRANGEMENTS[op], tvmir.portable(2, 3, 4))


@pytest.mark.parametrize("op", CREATIONS)
def test_creation(tvmir, op):
    tvmir.check(CREATIONS[op], tvmir.portable(3, 4))


def test_gather(tvmir):
    tvmir.check(lambda x, i: x.gather(1, i), tvmir.portable(2, 4), torch.tensor([[3, 0], [1, 1]]))


def test_index_select(tvmir):
    tvmir.check(lambda x, i: x.index_select(0, i), tvmir.portable(4, 3), torch.tensor([2, 0, 2]))


@pytest.mark.tvm_known_bug(
    "a negative index is not wrapped", raises=(NumericsError, ExecutionError)
)
def test_index_by_tensor(tvmir):
    tvmir.check(lambda x, i: x[i], tvmir.portable(4, 3), torch.tensor([3, 1]))
