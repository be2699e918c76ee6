"""A `relax.frontend.nn` module to Relax. It runs in TVM alone, so the test gives the reference."""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.locations import is_ours
from pytest_tvmir.core.raising import Raised
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import signatures, twins, values
from pytest_tvmir.frontends.interface import Frontend, check_options, nearest
from pytest_tvmir.frontends.nn.specs import Method
from pytest_tvmir.frontends.nn.weights import bound, portable_weights
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import relax_program


class Nn(Frontend):
    name = "nn"

    def __init__(self, case: Case) -> None:
        # A callable is called through `run`, which shows it the weights.
        super().__init__(replace(case, reference=None) if callable(case.reference) else case)
        self._reference = case.reference
        if not self.accepts(self.model):
            given = type(self.model).__name__
            raise SourceError(f"the nn frontend takes a relax.frontend.nn.Module, not a {given}")
        check_options(self.options, self.model.export_tvm, skipped=0)
        if case.reference is None and not case.unverified:
            raise UsageError(
                "an nn module has no framework to be compared with. Pass reference= (a torch "
                'module, a callable or the expected outputs), or unverified="reason"'
            )

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return any(
            (base.__module__, base.__name__) == ("tvm.relax.frontend.nn.core", "Module")
            for base in type(model).__mro__
        )

    @property
    def framework(self) -> str:
        return "the reference"

    @property
    def caveat(self) -> str | None:
        twin = twins.module_of(self._reference)
        theirs = {} if twin is None else twins.weights_of(twin)
        for (name, _), array in zip(self._named, self._weights, strict=True):
            if name in theirs and not np.array_equal(array, theirs[name]):
                return f"The weight {name} was set, and differs from the reference's."
        return None

    def capture(self) -> None:
        self._function = self._chosen_method()
        self._method = Method(getattr(self.model, self._function), "spec" in self.options)
        if "spec" not in self.options:
            self._spec = {self._function: self._method.spec(self.samples)}
        self._named = list(self.model.named_parameters())
        if self.case.unverified:
            self._weights = []
        elif (twin := twins.module_of(self._reference)) is None:
            self._weights = portable_weights(self._named)
        else:
            self._weights = twins.weights_for(self._named, twin)
            if twin is self._reference and self._function != "forward":
                self._reference = getattr(twin, self._function, twin)

    def _chosen_method(self) -> str:
        spec, kind = self.options.get("spec"), type(self.model)
        if spec is None:
            methods = inspect.getmembers(self.model, inspect.isroutine)
            base = next(base for base in kind.__mro__[::-1] if "export_tvm" in vars(base))
            names = [name for name, _ in methods if name[0] != "_" and not hasattr(base, name)]
        else:
            names = list(getattr(spec, "method_names", spec))
        name = self.case.function or (names[0] if len(names) == 1 else "forward")
        if name not in names or not hasattr(self.model, name):
            owner = kind.__name__ if spec is None or name in names else "the spec"
            raise UsageError(
                f"{owner} has no method {name!r}, so pass another as function=; "
                + nearest(name, names)
            )
        return name

    def convert(self) -> Program:
        options = {**self.options, "allow_extern": True}
        if isinstance(spec := options.get("spec"), dict):  # The exporter pops from its entries.
            options["spec"] = {name: copy.copy(entry) for name, entry in spec.items()}
        elif spec is None:
            options["spec"] = self._spec
        with _blaming_the_model():
            module, _, external = self.model.export_tvm(**options)
        if external and not self.case.unverified:
            raise Unavailable("the plugin cannot link an nn.ExternModule")
        return relax_program(module, self._function, self._weights)

    def arguments(self, sample: Sample) -> list[Any]:
        return signatures.bind(self.parameters() or [], Sample(self._method.inputs(sample)))

    def made_inputs(self) -> list[Sample] | None:
        return super().made_inputs() if "spec" in self.options else [Sample(())]

    def run(self, /, *inputs: Any, **keywords: Any) -> Any:
        if self.case.needs_made_inputs:  # A spec's int is a shape in the IR.
            inputs = tuple(map(_int_for_shape, self.parameters() or [], inputs))
        with bound(self._named, self._weights):
            # The callable may fill the same array each time.
            return values.flat_outputs(twins.call(self._reference, inputs, keywords))


def _int_for_shape(parameter: Any, value: Any) -> Any:
    return value[0] if parameter.kind == "shape" else value


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    """Exporting runs the model's own Python, whose errors are no fault of TVM's."""
    try:
        yield
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames]
        if packages[-1] in ("tvm", "tvm_ffi") or is_ours(frames[-1].f_code.co_filename):
            raise
        raise SourceError(f"the module's own code raised: {Raised.of(error)}") from None
