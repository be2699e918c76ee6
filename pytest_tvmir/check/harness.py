"""Run any version of a subject's function on the inputs, and compare it with the oracle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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

_EMULATED_WORK = WORK // 16  # The emulator is slow, so it gets only a share of the usual budget.
_FEWEST_EMULATED = 3  # A test's own model runs this many further inputs there, however large.


class Harness:
    """A subject with its oracle, its inputs and its targets.

    The verdict and the diagnosis both use it, so that the module before a pass, or after one step
    of the build, is run and judged just as the subject itself is.
    """

    def __init__(
        self, subject: Subject, oracle: Oracle, inputs: Inputs, targets: Sequence[Target]
    ) -> None:
        self.subject = subject
        self.oracle = oracle
        self.inputs = inputs
        self.supervisor = subject.supervisor
        self._asked = targets

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.oracle, self.subject.precision, self.dictionary, self.supervisor)

    @cached_property
    def dictionary(self) -> Dictionary:
        program = self.subject.program
        return Dictionary(program, self.subject.frontend.program or program)

    def targets(self) -> list[Target]:
        """Return the targets to build the subject for, which its IR may narrow or change."""
        if self.subject.case.kernels:
            return [self._in_mode(gpu_target(self._asked))]
        return [self._in_mode(each) for each in targets_for(self.subject.program, self._asked)]

    def is_asked_for(self, target: Target) -> bool:
        return target in self._asked

    def _in_mode(self, target: Target) -> Target:
        """Apply the test's `exec_mode`. An oracle keeps to bytecode, so as to be independent."""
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
        observed = self.oracle.observed(program)
        samples = {}
        for key, arguments in self._affordable(target):
            if key == before:
                break
            samples[key] = arguments
        return execute(observed, target, samples, self.supervisor, afterwards)

    def _affordable(self, target: Target) -> Iterator[tuple[SampleId, list[Any]]]:
        """Yield the arguments of each sample. The emulator gets only some of the further ones."""
        spent, count = 0, 0
        fewest = 0 if self.subject.case.is_automatic else _FEWEST_EMULATED
        for key, arguments in self.inputs.arguments().items():
            if target.is_emulated and key.is_further:
                work = self.dictionary.work(arguments)
                if count >= fewest and spent + work > _EMULATED_WORK:
                    continue
                spent += work
                count += 1
            yield key, arguments

    def counterexamples(self, execution: Execution) -> Iterator[Counterexample]:
        """Judge the outputs of one sample after another, and yield those that are wrong."""
        samples, expected = self.inputs.samples, self.inputs.expected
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
