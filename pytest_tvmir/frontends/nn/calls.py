"""The reference for a sequence of calls of an nn module, such as a prefill and decode steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.frontends import torch_reference, values


def reference_for(case: Case) -> Any:
    """Turn what the test gave as `reference=` into a CallsReference, or expected outputs."""
    reference = case.reference
    if reference is None:
        return None
    if not isinstance(reference, list | tuple):
        # A method that the model lacks is reported later, with the nearest names.
        calls = zip(case.calls, case.inputs, strict=True)
        known = [(name, arguments) for name, arguments in calls if hasattr(case.model, name)]
        return CallsReference([_callee(reference, name, arguments) for name, arguments in known])
    given = [each for each in reference if each is not None]
    if len(reference) != len(case.calls) or len(set(map(callable, given))) > 1:
        raise UsageError(
            f"a list as reference= needs an entry for each of the {len(case.calls)} calls: "
            "all callables or all expected outputs, with None for a call that returns only state"
        )
    if any(map(callable, given)):
        return CallsReference(reference)
    if case.more_inputs:
        raise UsageError("with more_inputs=, the references must be callables")
    return given


class CallsReference:
    """Makes the calls in turn. Each run is on new copies, since the callees keep state."""

    def __init__(self, callees: Sequence[Any]) -> None:
        self.callees = list(callees)

    def __call__(self, *calls: Sequence[Any]) -> list[Any]:
        outputs = []
        for callee, given in zip(torch_reference.fresh_copies(self.callees), calls, strict=True):
            if callee is None:
                continue
            result = torch_reference.call_as_it_is(callee, given, {})
            if result is not None:
                outputs.append(values.flat_outputs(result))
        return outputs


def _callee(reference: Any, name: str, arguments: Sequence[Any]) -> Any:
    """Find what stands for one call in the reference."""
    method = getattr(reference, name, None)
    if name != "forward" and callable(method):
        return method
    if not values.arrays_in(Sample(tuple(arguments))):
        return None  # A call with no tensors, such as one that creates a cache, needs nothing.
    if callable(reference):
        return reference
    if not callable(method):
        raise UsageError(f"the reference has no method {name!r}, and is not callable itself")
    return method
