"""Name the constants of a TFLite model, also where TVM's importer has rearranged them."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.frontends.tflite.model import TfliteModel, as_pairs
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.arrays import host_view
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.tensors.comparison import Array

# The importer transposes the kernels of convolutions in numpy, and reshapes depthwise ones.
_UNMOVED = (0, 1, 2, 3)
_KERNEL_AXES = (_UNMOVED, (1, 2, 3, 0), (3, 0, 1, 2))


def named_weights(model: TfliteModel, module: Any) -> dict[str, Array]:
    """A name says in which order the elements are, and the printed type gives their shape."""
    constants = (n["value"] for n in walk(list(module.functions.values())) if n.kind == "Constant")
    tensors = (c for c in constants if isinstance(c, releases.Tensor) and len(c.shape) == 4)
    shapes = {host_view(tensor).tobytes(): host_view(tensor).shape for tensor in tensors}
    weights: dict[str, Array] = {}
    taken: set[str] = set()
    for name, array, _ in model.constants():
        if not name:
            continue
        name = f"{name}#{len(taken)}" if name in taken else name
        taken.add(name)
        for axes in _KERNEL_AXES if array.ndim == 4 else ():
            if shape := shapes.get(array.transpose(axes).tobytes()):
                array = array.transpose(axes).reshape(shape)
                name += "" if axes == _UNMOVED else f".transpose{axes}"
                break
        weights[name] = as_pairs(array)
    return weights
