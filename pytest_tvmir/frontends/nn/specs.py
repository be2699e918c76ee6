"""The spec that `export_tvm` needs for a method, from the inputs of a check."""

from __future__ import annotations

import copy
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import values

# No spec describes an argument of these types, so it is baked into the exported function.
_CONSTANTS = (bool, float, str, type(None))


class Method:
    """A method of an nn module, whose arguments are inputs, constants or objects."""

    def __init__(self, method: Callable[..., Any], given: Mapping[str, Any] | None = None) -> None:
        """Take `given` as the spec if the test wrote one, and then nothing is a constant."""
        self._method = method
        self._signature = inspect.signature(method)
        self._constant_types: tuple[type, ...] = _CONSTANTS if given is None else ()
        self._objects = _object_types(method, given)

    @property
    def objects(self) -> list[str]:
        """Name the parameters that take an object such as a paged cache, and not an input."""
        return list(self._objects)

    def inputs(self, sample: Sample) -> tuple[Any, ...]:
        """Return the arguments that the exported function takes, in its order."""
        return tuple(self._split(sample)[0].values())

    def constants(self, sample: Sample) -> dict[str, Any]:
        """Give the arguments that are baked into the exported function, by name."""
        return self._split(sample)[1]

    def with_fixed_ints(self, samples: Sequence[Sample]) -> Method | None:
        """Return a copy whose ints are constants, if there are any and all samples agree."""
        fixed = copy.copy(self)
        fixed._constant_types += (int,)
        first, *others = (fixed._split(sample)[1] for sample in samples)
        is_new = first != self._split(samples[0])[1]
        return fixed if is_new and all(other == first for other in others) else None

    def spec(self, samples: Sequence[Sample]) -> Any:
        """Make the method's spec. A size that differs between the samples becomes symbolic."""
        spec = importlib.import_module("tvm.relax.frontend.nn.spec")
        (first, constants), *others = map(self._split, samples)
        if any(list(inputs) != list(first) or fixed != constants for inputs, fixed in others):
            raise SourceError(
                "all calls of a method, as in more_inputs, must have the same arguments and the "
                "same floats, bools, strings and Nones, which become constants"
            )
        symbols: dict[tuple[int, ...], str] = {}
        made = {}
        for name, value in first.items():
            alike = [value, *(inputs[name] for inputs, _ in others)]
            made[name] = _input_spec(name, alike, symbols)
        made |= {name: spec.Object(kind) for name, kind in self._objects.items()}
        specs = {name: made[name] for name in self._signature.parameters if name in made}

        def method(*traced: Any) -> Any:
            call = self._signature.bind_partial()
            call.arguments.update(constants, **dict(zip(specs, traced, strict=True)))
            return self._method(*call.args, **call.kwargs)

        return spec.MethodSpec(method, list(specs), list(specs.values()), "plain", "plain")

    def _split(self, sample: Sample) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the inputs of the exported function and the constants, each by name."""
        own = [p for name, p in self._signature.parameters.items() if name not in self._objects]
        try:
            given = inspect.Signature(own).bind(*sample.args, **sample.kwargs).arguments
        except TypeError as error:
            names = ", ".join(parameter.name for parameter in own)
            raise SourceError(f"wrong inputs: the method takes ({names}); {error}") from None
        fixed = {n: v for n, v in given.items() if type(v) in self._constant_types}
        return {name: value for name, value in given.items() if name not in fixed}, fixed


def _input_spec(name: str, alike: Sequence[Any], symbols: dict[tuple[int, ...], str]) -> Any:
    """Describe an input by its value in each sample. Sizes that vary alike share a symbol."""
    spec = importlib.import_module("tvm.relax.frontend.nn.spec")
    forms = dict.fromkeys(map(_form, alike))
    if len(forms) > 1:
        raise SourceError(f"input {name} is {' and '.join(forms)}; only its sizes may vary")
    value = alike[0]
    if isinstance(value, tuple | list):
        items = enumerate(zip(*alike, strict=True))
        fields = [_input_spec(f"{name}_{place}", item, symbols) for place, item in items]
        return spec.Tuple(name, fields if isinstance(value, list) else tuple(fields))
    if type(value) is int:
        return spec.Int()
    if not values.is_array(value):
        raise SourceError(f"input {name} is {_form(value)}, which no spec can describe")
    arrays = [values.to_numpy(array, copy=False) for array in alike]
    shape = [
        sizes[0] if len(set(sizes)) == 1 else symbols.setdefault(sizes, f"{name}_{axis}")
        for axis, sizes in enumerate(zip(*(array.shape for array in arrays), strict=True))
    ]
    return spec.Tensor(shape, arrays[0].dtype.name)


def _object_types(method: Callable[..., Any], given: Mapping[str, Any] | None) -> dict[str, type]:
    """Find the parameters that take objects, by the test's spec or else by the annotations."""
    if given is not None:
        return {name: s.object_type for name, s in given.items() if hasattr(s, "object_type")}
    base = importlib.import_module("tvm.relax.frontend.nn").Object
    found = {}
    for name, parameter in inspect.signature(method).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, str):
            first, *path = kind.split(".")
            kind = getattr(method, "__globals__", {}).get(first)
            for attribute in path:
                kind = getattr(kind, attribute, None)
        if inspect.isclass(kind) and base in kind.__mro__:
            found[name] = kind
    return found


def _form(value: Any) -> str:
    if values.is_array(value):
        array = values.to_numpy(value, copy=False)
        return f"a tensor of {array.dtype.name} and rank {array.ndim}"
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"a {type(value).__name__}{length}"
