import pytest

from pytest_tvmir import ExecutionError

SHARED_CELL = pytest.mark.tvm_known_bug(
    "the threads of a scan share one scratch cell", raises=ExecutionError, target="emulated-cuda"
)
# Single cases of the suite's tables that TVM gets wrong on CUDA alone.
CUDA_BUGS = {
    "test_reductions.py::test_reduction[cumsum]": SHARED_CELL,
    "test_onnx.py::test_on_one_input[cumsum]": SHARED_CELL,
    "test_elementwise.py::test_unary[square]": pytest.mark.tvm_known_bug(
        "under fast math, powf of a negative number is NaN", target="cuda"
    ),
}


def pytest_itemcollected(item):
    if marker := CUDA_BUGS.get(f"{item.path.name}::{item.name}"):
        item.add_marker(marker)
