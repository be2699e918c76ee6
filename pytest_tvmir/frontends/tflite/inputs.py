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

# TVM has no complex dtype, so its importer takes pairs of floats.
_PAIR_DTYPES = {"complex64": "float32", "complex128": "float64"}


class TfliteInputs:
    def __init__(self, model: TfliteModel, options: Mapping[str, Any], first: Sample) -> None:
        self._model = model
        self.options = dict(options)
        """The importer's options, with the `first` inputs' sizes where the model has open ones."""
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
        """Make inputs. A quantized one takes its dtype's whole range, which is a few units."""
        random = np.random.RandomState(0)
        model = self._model

        def spread(index: int, array: Any) -> Any:
            if not model.step(index) or array.dtype.kind not in "iu" or array.itemsize > 2:
                return array
            limits = np.iinfo(array.dtype)
            return np.asarray(random.randint(limits.min, limits.max + 1, array.shape), array.dtype)

        samples = candidate_samples(self.parameters, model.all_kinds())
        return [Sample(tuple(map(spread, model.inputs, sample.args))) for sample in samples]

    def _fix_sizes(self, first: Sample) -> None:
        """Add the open sizes to `shape_dict`, or the importer would take the file's, usually 1."""
        given = self.options.get("shape_dict") or {}
        parameters = [self._parameter(index, is_open=True) for index in self._model.inputs]
        arrays = values.bind(parameters, self._plain(first))
        shapes = {}
        for name, index, array in zip(self._names, self._model.inputs, arrays, strict=True):
            if name not in given and array.shape != self._parameter(index).sizes:
                is_complex = dtype_of(self._model.tensors[index]) in _PAIR_DTYPES
                shapes[name] = array.shape[:-1] if is_complex else array.shape
        if shapes:
            self.options["shape_dict"] = {**given, **shapes}

    def _parameter(self, index: int, is_open: bool = False) -> Parameter:
        name = self._model.name(index)
        tensor = self._model.tensors[index]
        sizes: tuple[Size, ...] = tuple(ints(tensor.shape))
        signature = ints(tensor.shapeSignature)
        if is_open and signature:
            sizes = tuple(None if size < 0 else size for size in signature)
        if (given := self._option("shape_dict").get(name)) is not None:
            sizes = sizes_of(given) or ()
        dtype = str(self._option("dtype_dict").get(name, dtype_of(tensor)))
        if dtype in _PAIR_DTYPES:
            return Parameter(name, "tensor", _PAIR_DTYPES[dtype], (*sizes, 2))
        return Parameter(name, "tensor", dtype, sizes)

    def _option(self, option: str) -> Mapping[str, Any]:
        """Return an option by input. Reject an unknown name, which the importer would ignore."""
        by_name = self.options.get(option) or {}
        for name in by_name:
            if name not in self._names:
                raise UsageError(
                    f"{option} has no input {name!r}; {nearest(str(name), self._names)}"
                )
        return by_name

    def _plain(self, sample: Sample) -> Sample:
        """Restate a sample with the names of the tensors, and with complex values as pairs."""

        def plain(value: Any) -> Any:
            if type(value).__module__.startswith("tensorflow") or isinstance(value, complex):
                value = np.asarray(value, "complex64" if type(value) is complex else None)
            return as_pairs(values.to_numpy(value, copy=False)) if values.is_array(value) else value

        known = [*self._aliases, *self._names]
        for name in sample.kwargs:
            if name not in known:
                raise SourceError(f"the model has no input {name!r}; {nearest(str(name), known)}")
        kwargs = {self._aliases.get(name, name): plain(v) for name, v in sample.kwargs.items()}
        if len(kwargs) < len(sample.kwargs):
            raise SourceError(f"an input is given under both its names: {', '.join(sample.kwargs)}")
        return replace(sample, args=tuple(map(plain, sample.args)), kwargs=kwargs)
