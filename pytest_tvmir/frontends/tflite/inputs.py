"""The inputs of a TFLite model: their names, their sizes, and values for them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.interface import nearest
from pytest_tvmir.frontends.tflite.model import TfliteModel, as_pairs, dtype_of, ints
from pytest_tvmir.ir.programs.base import sizes_of
from pytest_tvmir.tensors.signatures import Parameter, Size, candidate_samples

_PAIR_DTYPES = {"complex64": "float32", "complex128": "float64"}


class Inputs:
    def __init__(self, model: TfliteModel, options: Mapping[str, Any], first: Sample) -> None:
        self._model, self.options = model, dict(options)
        """For the importer, with the `first` inputs' sizes where the model leaves any open."""
        self._names = [model.name(index) for index in model.inputs]
        self._aliases = {
            alias: model.name(index)
            for alias, index in model.signature_names().items()
            if index in model.inputs and alias not in self._names
        }
        if first.args or first.kwargs:
            self._fix_sizes(first)
        self.parameters = [self._parameter(index) for index in model.inputs]

    def bind(self, sample: Sample) -> list[Any]:
        return values.bind(self.parameters, self._plain(sample))

    def made(self) -> list[Sample]:
        """A quantized input takes its dtype's whole range, which stands for a few units."""
        random, model = np.random.RandomState(0), self._model

        def spread(index: int, array: Any) -> Any:
            if not model.step(index) or array.dtype.kind not in "iu" or array.itemsize > 2:
                return array
            limits = np.iinfo(array.dtype)
            return np.asarray(random.randint(limits.min, limits.max + 1, array.shape), array.dtype)

        samples = candidate_samples(self.parameters, model.all_kinds())
        return [Sample(tuple(map(spread, model.inputs, sample.args))) for sample in samples]

    def _fix_sizes(self, first: Sample) -> None:
        """The importer reads the sizes that the file has in place of open ones, usually 1."""
        given, indices = self.options.get("shape_dict") or {}, self._model.inputs
        arrays = values.bind(
            [self._parameter(i, is_open=True) for i in indices], self._plain(first)
        )
        shapes = {}
        for name, index, array in zip(self._names, indices, arrays, strict=True):
            if name not in given and array.shape != self._parameter(index).sizes:
                is_complex = dtype_of(self._model.tensors[index]) in _PAIR_DTYPES
                shapes[name] = array.shape[:-1] if is_complex else array.shape
        if shapes:
            self.options["shape_dict"] = {**given, **shapes}

    def _parameter(self, index: int, is_open: bool = False) -> Parameter:
        name, tensor = self._model.name(index), self._model.tensors[index]
        sizes: tuple[Size, ...] = tuple(ints(tensor.shape))
        if is_open and (signature := ints(tensor.shapeSignature)):
            sizes = tuple(None if size < 0 else size for size in signature)
        if (given := self._option("shape_dict").get(name)) is not None:
            sizes = sizes_of(given) or ()
        dtype = str(self._option("dtype_dict").get(name, dtype_of(tensor)))
        if dtype in _PAIR_DTYPES:
            dtype, sizes = _PAIR_DTYPES[dtype], (*sizes, 2)
        return Parameter(name, "tensor", dtype, sizes)

    def _option(self, option: str) -> Mapping[str, Any]:
        """The importer passes over a name that it does not know."""
        by_name = self.options.get(option) or {}
        for name in by_name:
            if name not in self._names:
                raise UsageError(
                    f"{option} has no input {name!r}; {nearest(str(name), self._names)}"
                )
        return by_name

    def _plain(self, sample: Sample) -> Sample:
        """By the names of the tensors, and with complex values as pairs."""

        def plain(value: Any) -> Any:
            if type(value).__module__.startswith("tensorflow") or isinstance(value, complex):
                value = np.asarray(value, "complex64" if type(value) is complex else None)
            return as_pairs(values.to_numpy(value, copy=False)) if values.is_array(value) else value

        for name in sample.kwargs:
            if name not in (known := [*self._aliases, *self._names]):
                raise SourceError(f"the model has no input {name!r}; {nearest(str(name), known)}")
        kwargs = {self._aliases.get(name, name): plain(v) for name, v in sample.kwargs.items()}
        if len(kwargs) < len(sample.kwargs):
            raise SourceError(f"an input is given under both its names: {', '.join(sample.kwargs)}")
        return replace(sample, args=tuple(map(plain, sample.args)), kwargs=kwargs)
