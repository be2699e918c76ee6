"""Oracles that run in Python: the source framework, or what a test gives as `reference=`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_tvmir.check.judging.oracle import Oracle, Outputs
from pytest_tvmir.check.judging.rounding import widened
from pytest_tvmir.check.running.budget import affordable
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failure, Stage, failure_of
from pytest_tvmir.core.foreign_errors import failing_as
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.samples import Sample, SampleId
from pytest_tvmir.frontends import torch_reference, values
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.tensors.comparison import compare, loosened

_RERUNS = 3  # Dropout on a few elements can give the same result twice by chance.


class Function(Oracle):
    """A callable that the test gave."""

    def __init__(self, frontend: Frontend, function: Callable[..., Any]) -> None:
        super().__init__(frontend)
        self.name, self._trouble = "the reference", "the reference raised"
        self._function = self._function_in_float64 = function
        self._may_reuse_its_arrays = True

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        return {key: self._run(self._function, sample) for key, sample in samples.items()}

    def try_outputs(
        self, samples: Sequence[Sample], on_budget: bool = False
    ) -> list[Outputs | None]:
        places: Iterable[int] = range(len(samples))
        if on_budget:
            places = affordable(places, lambda place: values.arrays_in(samples[place]))
        outputs = {place: self._try(self._function, samples[place]) for place in places}
        return list(map(outputs.get, range(len(samples))))

    def in_float64(self, sample: Sample) -> Outputs | None:
        can_answer = self.takes_any_inputs
        return self._try(self._function_in_float64, widened(sample)) if can_answer else None

    def own_fault(self, sample: Sample, expected: Outputs) -> Failure | None:
        is_given = self.frontend.case.reference is not None
        if is_given and len(expected) == 1 and isinstance(expected[0], str | None):
            cause = f"the reference gave {expected[0]!r}; it must return the expected outputs"
            return Failure(SourceError, Stage.SOURCE, cause=cause)
        for _ in range(_RERUNS):
            try:
                again = self._run(self._function, sample)
            except SourceError as error:
                return failure_of(error)
            if mismatch := compare(again, expected, self.tolerance):
                return Failure(SourceError, Stage.SOURCE, mismatch=mismatch, reason=Reason.RANDOM)
        return None

    def _try(self, function: Callable[..., Any], sample: Sample) -> Outputs | None:
        with suppress(SourceError), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about inputs that are not the user's.
            return self._run(function, sample)
        return None

    def _run(self, function: Callable[..., Any], sample: Sample) -> Outputs:
        with failing_as(SourceError, self._trouble):
            args, kwargs = values.copied((sample.args, dict(sample.kwargs)))
            returned = torch_reference.call(function, args, kwargs)
            outputs = values.flat_outputs(returned, copy=self._may_reuse_its_arrays)
            outputs = self.frontend.results(outputs)
            slack = self.frontend.slack(sample, outputs)
        return [loosened(output, slack.get(n, 0)) for n, output in enumerate(outputs)]


class Framework(Function):
    """The model, run by the framework that it comes from."""

    def __init__(self, frontend: Frontend) -> None:
        super().__init__(frontend, frontend.run)
        self.name, self._trouble = frontend.framework, f"{frontend.framework} cannot run the model"
        self._function_in_float64 = frontend.run_in_float64
        self._may_reuse_its_arrays = False

    def second_opinion(self, sample: Sample) -> tuple[str, Outputs] | None:
        name = self.frontend.other_framework
        outputs = self._try(self.frontend.run_in_other_framework, sample) if name else None
        return (name, outputs) if name and outputs else None


class Values(Function):
    """The expected outputs themselves."""

    takes_any_inputs = False

    def __init__(self, frontend: Frontend, outputs: Any) -> None:
        super().__init__(frontend, lambda *inputs, **keywords: outputs)


def python_oracle(frontend: Frontend) -> Oracle:
    """Choose by what the test gave as `reference=`."""
    reference = frontend.case.reference
    if reference is None:
        return Framework(frontend)
    return Function(frontend, reference) if callable(reference) else Values(frontend, reference)
