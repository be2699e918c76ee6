"""What a call writes is a result too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.core.failure import Mismatch
from pytest_tvmir.core.samples import Sample
from pytest_tvmir.tensors.effects import WithEffects, has_the_same_bits, tensors_in, written_inputs

_RETURN_IT = "If only the outputs matter, let the model work on a copy."


def lost_state(expected: Outputs) -> str | None:
    if not (isinstance(expected, WithEffects) and expected.buffers):
        return None
    return (
        f"the model writes to its own {', '.join(expected.buffers)}, and the IR cannot express "
        "that: it keeps nothing from one call to the next\n"
        "Call .eval() on a model with batch norm, or pass the state in and return the new one."
    )


def wrong_write(
    oracle: Oracle,
    sample: Sample,
    actual: Outputs,
    expected: Outputs,
    differs: Callable[[Any, Any], Mismatch | None],
) -> str | None:
    """Describe an input that TVM leaves otherwise than the reference does."""
    by_tvm, by_the_reference = written_inputs(actual), written_inputs(expected)
    if not (by_tvm or by_the_reference):
        return None
    arguments = oracle.frontend.arguments(sample)
    for place, (name, given) in enumerate(_named_tensors(oracle, arguments)):
        got, wanted = by_tvm.get(place, given), by_the_reference.get(place, given)
        if has_the_same_bits(got, wanted):
            continue
        if place not in by_the_reference:
            return f"TVM overwrites the input {name}, which {oracle.name} leaves alone"
        # A function that is only a reference may use its copy of an input as scratch space.
        if place not in by_tvm and not oracle.has_effects:
            continue
        if place not in by_tvm:
            return (
                f"the model writes to its input {name}, and the IR loses that write\n{_RETURN_IT}"
            )
        if mismatch := differs(got, wanted):
            return f"TVM writes other values to the input {name}\n{mismatch.details[0]}"
    return None


def _named_tensors(oracle: Oracle, arguments: Sequence[Any]) -> list[tuple[str, Any]]:
    names = dict(enumerate(parameter.name for parameter in oracle.frontend.parameters() or ()))
    return [
        (names.get(position, str(position)), tensor)
        for position, argument in enumerate(arguments)
        for tensor in tensors_in([argument])
    ]
