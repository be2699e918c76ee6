"""Oracles that run in Python: the source framework, or what a test gives as `reference=`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from pytest_tvmir.check.judge.oracle import Opinion, Oracle, Outputs
from pytest_tvmir.check.running.supervisor import Supervisor, map_in_a_child
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Failed, Failure, Reason, Stage, failure_of
from pytest_tvmir.core.samples import AGAIN, FIRST, Sample, SampleId
from pytest_tvmir.core.tracebacks import Attempt, failing_as
from pytest_tvmir.frontends import torch_reference, values
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.tensors.comparison import compare, loosened
from pytest_tvmir.tensors.effects import (
    WithEffects,
    has_the_same_bits,
    with_effects,
    written_inputs,
)
from pytest_tvmir.tensors.portable import seeded

_RERUNS = 3  # Dropout on a few elements can give the same result twice by chance.
_CHOICES = (0, 1, 100)  # For each of these, `run_with_choice` settles the open results another way.


def python_oracle(frontend: Frontend, supervisor: Supervisor) -> Oracle:
    """Choose the oracle by what the test gave as `reference=`."""
    reference = frontend.case.reference
    if reference is None:
        return Framework(frontend, supervisor)
    if callable(reference):
        return Function(frontend, reference)
    return Values(frontend, reference)


class Function(Oracle):
    """A callable that the test gave."""

    name = "the reference"
    is_the_tests_own = True
    _trouble = "the reference raised"
    _may_reuse_its_arrays = True

    def __init__(self, frontend: Frontend, function: Callable[..., Any]) -> None:
        super().__init__(frontend)
        self._function = self._function_in_float64 = function

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        outputs = {key: self._run(self._function, s) for key, s in samples.items() if key != AGAIN}
        return {key: outputs.get(key, outputs[FIRST]) for key in samples}

    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        return [self._try(self._function, sample) for sample in samples]

    def in_float64(self, sample: Sample) -> Outputs | None:
        if not self.takes_any_inputs:
            return None
        arrays = values.arrays_in(sample)
        wide = [a.astype("float64") if "float" in a.dtype.name else a for a in arrays]
        return self._try(self._function_in_float64, values.with_arrays(sample, wide))

    def computes_nan(self, sample: Sample) -> bool:
        """Run it again, and have numpy report each invalid operation."""
        errors: list[str] = []
        with (
            suppress(SourceError),
            np.errstate(all="ignore", invalid="call", call=lambda kind, _: errors.append(kind)),
        ):
            self._run(self._function, sample)
        return bool(errors)

    def own_fault(self, sample: Sample, expected: Outputs, actual: Outputs) -> Failure | None:
        is_given = self.frontend.case.reference is not None
        if is_given and len(expected) == 1 and isinstance(expected[0], str | None):
            cause = f"the reference gave {expected[0]!r}; it must return the expected outputs"
            return Failure(SourceError, Stage.SOURCE, cause=cause)
        for _ in range(_RERUNS):
            try:
                with _quietly():
                    again = self._run(self._function, sample)
            except SourceError as error:
                return failure_of(error)
            if mismatch := compare(again, expected, self.tolerance):
                return Failure(SourceError, Stage.SOURCE, mismatch=mismatch, reason=Reason.RANDOM)
        return None

    def _try(self, function: Callable[..., Any], sample: Sample) -> Outputs | None:
        with suppress(SourceError), _quietly():
            return self._run(function, sample)
        return None

    def _run(self, function: Callable[..., Any], sample: Sample) -> Outputs:
        with failing_as(SourceError, self._trouble):
            used = Sample(*values.copied((sample.args, dict(sample.kwargs))))
            returned = torch_reference.call(function, used.args, used.kwargs)
            outputs = self._as_outputs(returned, sample)
        if all(map(has_the_same_bits, values.arrays_in(sample), values.arrays_in(used))):
            return outputs
        with suppress(SourceError):  # It may have changed the shape of an input too.
            return with_effects(outputs, *map(self.frontend.arguments, (sample, used)))
        return outputs

    def _as_outputs(self, returned: Any, sample: Sample) -> Outputs:
        outputs = values.flat_outputs(returned, copy=self._may_reuse_its_arrays)
        outputs = self.frontend.results(outputs)
        slack = self.frontend.slack(sample, outputs)
        return [loosened(output, slack.get(n, 0)) for n, output in enumerate(outputs)]


class Framework(Function):
    """The model, run by the framework that it comes from."""

    _may_reuse_its_arrays = False

    def __init__(self, frontend: Frontend, supervisor: Supervisor) -> None:
        super().__init__(frontend, frontend.run)
        self.name = frontend.framework
        self.is_the_tests_own = frontend.runs_the_reference
        self._trouble = f"{frontend.framework} cannot run the model"
        self._function_in_float64 = frontend.run_in_float64
        self._supervisor = supervisor

    @property
    def checks_its_inputs(self) -> bool:
        return self.frontend.checks_its_inputs

    @property
    def has_effects(self) -> bool:
        return self.frontend.has_effects

    def outputs(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        if not self.frontend.may_crash:
            return self._with_a_second_call(samples)
        try:
            return self._supervisor.run_search(lambda: self._with_a_second_call(samples))
        except Failed:
            what = "crashed"
            if self._supervisor.is_overdue:
                what = "ran past the time limit (--tvm-timeout)"
            raise SourceError(f"{self._trouble}: it {what}") from None

    def try_outputs(self, samples: Sequence[Sample]) -> list[Outputs | None]:
        # Floats do no harm, but a framework may miss a bad index or divisor.
        arrays = values.arrays_in(samples[0]) if samples else []
        has_integers = any(array.dtype.kind in "iu" for array in arrays)
        frontend = self.frontend
        is_risky = frontend.may_crash or (has_integers and self.checks_its_inputs)
        if not (is_risky or frontend.forks_to_run):
            return super().try_outputs(samples)
        parent = os.getpid()

        def run(sample: Sample) -> Outputs | None:
            frontend.is_isolated = os.getpid() != parent
            return self._try(self._function, sample)

        return map_in_a_child(run, samples, self._supervisor)

    def under_other_choices(self, sample: Sample) -> list[Outputs]:
        def run(choice: int) -> Outputs | None:
            # Each run draws the same random numbers, which are no open result.
            with Attempt(), _quietly(), seeded("choices"):
                returned = self.frontend.run_with_choice(choice, sample)
                if returned is None:
                    returned = self._run(self._function, sample)
                return self.frontend.results(values.flat_outputs(returned))
            return None

        if not self.frontend.has_open_results:
            return []
        if self.frontend.may_crash:
            return list(filter(None, map_in_a_child(run, _CHOICES, self._supervisor)))
        return list(filter(None, map(run, _CHOICES)))

    def second_opinion(self, sample: Sample) -> Opinion | None:
        name = self.frontend.other_framework
        if not name:
            return None
        outputs = self._try(self.frontend.run_in_other_framework, sample)
        return Opinion(name, outputs) if outputs else None

    def _with_a_second_call(self, samples: Mapping[SampleId, Sample]) -> dict[SampleId, Outputs]:
        outputs = super().outputs(samples)
        with failing_as(SourceError, f"{self._trouble} a second time"):
            if second := self.frontend.run_twice(samples[FIRST]):
                returned, buffers = second
                again = self._as_outputs(returned, samples[FIRST])
                outputs[AGAIN] = WithEffects(again, written_inputs(outputs[FIRST]), buffers)
        return outputs


class Values(Function):
    """The expected outputs themselves."""

    takes_any_inputs = False

    def __init__(self, frontend: Frontend, outputs: Any) -> None:
        super().__init__(frontend, lambda *inputs, **keywords: outputs)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the warnings, which would be about inputs that are not the user's."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
