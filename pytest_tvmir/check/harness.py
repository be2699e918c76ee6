"""Run any version of a subject's function on the inputs, and compare it with the oracle."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pytest_tvmir.check.dictionary import Dictionary
from pytest_tvmir.check.inputs.further import WORK
from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judge.judge import Judge
from pytest_tvmir.check.judge.oracle import Counterexample, Oracle, Outputs
from pytest_tvmir.check.running.execution import Afterwards, Execution, execute
from pytest_tvmir.check.running.targets import gpu_target, targets_for
from pytest_tvmir.check.subjects import Subject
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.samples import SampleId
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.ir.programs.base import Program

_EMULATED_WORK, _FEWEST_EMULATED = WORK // 16, 3


class Harness:
    def __init__(
        self, subject: Subject, oracle: Oracle, inputs: Inputs, targets: Sequence[Target]
    ) -> None:
        self.subject, self.oracle, self.inputs = subject, oracle, inputs
        self.supervisor, self._asked = subject.supervisor, targets

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.oracle, self.subject.precision, self.dictionary, self.supervisor)

    @cached_property
    def dictionary(self) -> Dictionary:
        program = self.subject.program
        return Dictionary(program, self.subject.frontend.program or program)

    def targets(self) -> list[Target]:
        if self.subject.case.kernels:
            return [self._in_mode(gpu_target(self._asked))]
        return list(map(self._in_mode, targets_for(self.subject.program, self._asked)))

    def is_asked_for(self, target: Target) -> bool:
        return target in self._asked

    def _in_mode(self, target: Target) -> Target:
        """The module before some passes keeps to bytecode as an oracle, so as to be independent."""
        return replace(target, exec_mode=self.subject.case.exec_mode)

    def target_like(self, failure: Failure, program: Program) -> Target:
        """Choose where to run another version. One from before a GPU's schedule runs on llvm."""
        is_asked = failure.target in self._asked or self.subject.case.kernels
        wanted = failure.target if failure.target and is_asked else LLVM
        return self._in_mode(targets_for(program, [wanted])[0])

    def execute(
        self,
        program: Program,
        target: Target,
        afterwards: Afterwards | None = None,
        before: SampleId | None = None,
    ) -> Execution:
        """Run all the samples, or only those that come before one of them."""
        pairs = itertools.takewhile(lambda pair: pair[0] != before, self._affordable(target))
        return execute(
            self.oracle.observed(program), target, dict(pairs), self.supervisor, afterwards
        )

    def _affordable(self, target: Target) -> Iterator[tuple[SampleId, list[Any]]]:
        """The emulator is slow, so it gets only some of the further inputs."""
        spent, count = 0, 0
        fewest = 0 if self.subject.case.is_automatic else _FEWEST_EMULATED
        for key, arguments in self.inputs.arguments().items():
            if target.is_emulated and key.is_further:
                work = self.dictionary.work(arguments)
                if count >= fewest and spent + work > _EMULATED_WORK:
                    continue
                spent, count = spent + work, count + 1
            yield key, arguments

    def counterexamples(
        self, execution: Execution, expected: Mapping[SampleId, Outputs] | None = None
    ) -> Iterator[Counterexample]:
        samples, expected = self.inputs.samples, expected or self.inputs.expected
        for key, actual in execution.outputs.items():
            found = self.judge.counterexample(
                execution.target, key, samples[key], actual, expected[key]
            )
            if found and self.inputs.is_valid(key):
                yield found

    def without_outputs(self, failure: Failure, expected: Outputs) -> Counterexample:
        """Make a counterexample of a failure that happened before TVM had any outputs."""
        sample = self.inputs.samples[failure.sample]
        return Counterexample(failure, sample, [], expected, self.oracle.tolerance)
