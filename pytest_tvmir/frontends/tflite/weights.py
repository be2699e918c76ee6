"""The constants of a TFLite model by name, in the layouts that TVM's importer has given them."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.frontends.tflite.model import TfliteModel, as_pairs
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.arrays import host_view
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.tensors.comparison import Array

# The importer transposes the kernels of convolutions in numpy, and reshapes depthwise ones.
_KERNEL_AXES = ((0, 1, 2, 3), (1, 2, 3, 0), (3, 0, 1, 2))


def named_weights(model: TfliteModel, module: Any) -> dict[str, Array]:
    constants = (n["value"] for n in walk(list(module.functions.values())) if n.kind == "Constant")
    tensors = (c for c in constants if isinstance(c, releases.Tensor) and len(c.shape) == 4)
    shapes = {host_view(tensor).tobytes(): host_view(tensor).shape for tensor in tensors}
    weights: dict[str, Array] = {}
    for name, array, _ in model.constants():
        for kernel in map(array.transpose, _KERNEL_AXES if array.ndim == 4 else ()):
            if shape := shapes.get(kernel.tobytes()):
                array = kernel.reshape(shape)
                break
        if name:
            weights[f"{name}#{len(weights)}" if name in weights else name] = as_pairs(array)
    return weights
