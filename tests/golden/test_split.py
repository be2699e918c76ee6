"""A bug that structural tests kept green: apache/tvm#20232, fixed in 0.27."""

import pytest
import torch

size_taken_for_count = pytest.mark.tvm_known_bug(
    "a split size is imported as a number of sections (apache/tvm#20232)", release="<0.27"
)


@size_taken_for_count
@pytest.mark.parametrize("size", [6, 7, 8, 9])
def test_uneven_size(tvmir, size):
    tvmir.check(lambda x: x.split(size), torch.arange(10.0), frontend="fx")


def test_size_that_gives_the_same_sections(tvmir):
    tvmir.check(lambda x: x.split(3), torch.arange(10.0), frontend="fx")


@size_taken_for_count
def test_second_axis(tvmir):
    tvmir.check(lambda x: x.split(5, dim=1), tvmir.portable(12, 8), frontend="fx")


@size_taken_for_count
def test_export_without_decomposition(tvmir):
    options = {"run_ep_decomposition": False}
    tvmir.check(lambda x: x.split(6), torch.arange(10.0), options=options)


@pytest.mark.parametrize("frontend", ["export", "fx"])
def test_list_of_sizes(tvmir, frontend):
    tvmir.check(lambda x: x.split([6, 4]), torch.arange(10.0), frontend=frontend)
