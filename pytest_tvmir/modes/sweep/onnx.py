"""The node test cases that come with onnx."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from pytest_tvmir.core.case import Case
from pytest_tvmir.modes.sweep.samples import SuiteSample


@functools.cache  # onnx makes them once, as it imports the modules that define them.
def operators(suite: str) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}


def samples_of(test: Any, most: int, is_probing: bool) -> Iterator[SuiteSample]:
    for index, pair in enumerate(test.data_sets[:most]):
        inputs, outputs = ([_array(value) for value in values] for values in pair)
        # The case's own tolerance is meant for float32; the narrow types keep ours.
        is_wide = all(
            str(getattr(output, "dtype", "")) not in ("float16", "bfloat16") for output in outputs
        )
        reference = None if is_probing else outputs
        case = Case(
            test.model, tuple(inputs), reference=reference, rtol=test.rtol if is_wide else None
        )
        yield SuiteSample(str(index), case)


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value
