"""Print constant tensors: a weight by its name, a small one in full, any other by its digest."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pytest_tvmir.ir.arrays import host_view
from pytest_tvmir.printer.base import call, listed, quoted, short_dtype
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.dtypes import is_inexact
from pytest_tvmir.tensors.literals import shortest_float

# A tensor with more elements prints as a digest, which says less but keeps its line short.
_PRINTED_IN_FULL = 16


class TensorPrinter:
    def __init__(self, weights: Mapping[str, Array], shares_storage: bool) -> None:
        """Index the weights. With `shares_storage`, the importer does not copy them."""
        self._shares_storage = shares_storage
        self._by_type: dict[Any, dict[str, Array]] = defaultdict(dict)
        self._by_address: dict[Any, list[str]] = defaultdict(list)
        self._by_digest: dict[Any, dict[str, list[str]]] = {}
        for name, array in weights.items():
            self._by_type[_type(array)][name] = array
            if array.size and array.flags.c_contiguous:
                self._by_address[_type(array), array.ctypes.data].append(name)

    def __call__(self, tensor: Any) -> str:
        array = host_view(tensor)
        dtype = short_dtype(str(tensor.dtype))
        ty = dtype + listed(str(int(size)) for size in tensor.shape)
        if names := self._weight_names(array):
            return call("weight", " | ".join(map(quoted, sorted(names))), ty)
        if array.size > _PRINTED_IN_FULL or array.dtype.name != str(tensor.dtype):
            return call("const", ty, f"sha256={quoted(_digest(array)[:16])}")
        return call("const", _nested(array), ty if array.ndim else dtype)

    def _weight_names(self, array: Array) -> list[str]:
        """Name the weights that are at the array's address, or else those that equal it."""
        ty = _type(array)
        if ty not in self._by_type or not array.size:
            return []
        if names := self._by_address.get((ty, array.ctypes.data)):
            return names
        # A whole number, or a tensor filled with one, may be the converter's own and equal a
        # weight by chance, as it does the ones of a fresh norm layer.
        is_plain = float(array.flat[0]).is_integer() and array.min() == array.max()
        if is_plain and (array.ndim == 0 or self._shares_storage):
            return []
        if ty not in self._by_digest:
            self._by_digest[ty] = defaultdict(list)
            for name, weight in self._by_type[ty].items():
                self._by_digest[ty][_digest(weight)].append(name)
        return self._by_digest[ty].get(_digest(array), [])


def _type(array: Array) -> tuple[str, tuple[int, ...]]:
    return array.dtype.name, array.shape


def _digest(array: Array) -> str:
    return hashlib.sha256(array.ravel().view("uint8").data).hexdigest()


def _nested(array: Array) -> str:
    if array.ndim:
        return listed(_nested(array[index, ...]) for index in range(len(array)))
    if not is_inexact(array.dtype):
        return str(array.item())
    if np.isnan(array):
        usual = np.array(np.nan, array.dtype).tobytes() == array.tobytes()
        return "nan" if usual else f"nan(0x{array.tobytes()[::-1].hex()})"
    return shortest_float(array)
