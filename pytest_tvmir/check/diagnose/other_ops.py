"""After the first fault of a model, check each of its other ops by itself.

An op alone is a model like any other, whose inputs are the values that the reference computes for
its operands. So it is judged, blamed and given a repro by the rules of every check.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.subjects import Subject
from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.failure import Blame, Culprit, Failure, Stage
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Wrong
from pytest_tvmir.core.samples import FIRST, Origin
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.graph import Graph, LoneOp
from pytest_tvmir.process import clock

Evaluate = Callable[[Case, Settings], Outcome]

# The check must be able to hand in its first fault before its own time limit.
_SECONDS_IN_RESERVE = 2.0
_LARGE = 1e4  # It stands for an infinity: it masks a softmax as well, and float16 can hold it.


def with_other_wrong_ops(
    outcome: Outcome, subject: Subject, inputs: Inputs, evaluate: Evaluate
) -> Outcome:
    case, status = subject.case, outcome.status
    if not isinstance(status, Wrong) or subject.source_graph is None:
        return outcome
    first, *others = status.failures
    if case.is_automatic or case.is_a_part or case.witness or case.is_expected(first):
        return outcome
    search = _Search(subject, first, evaluate)
    # A generated input may have shown the first fault, and the test's own may show others.
    for key in dict.fromkeys([first.sample, FIRST]):
        if key in inputs.samples and key.origin is not Origin.AGAIN:
            with Attempt():  # The reference may be unable to give the values inside the model.
                search.check_ops(subject.source_graph.graph(inputs.samples[key]))
    first = replace(first, other_ops=search.failures())
    return replace(outcome, status=replace(status, failures=(first, *others)))


class _Search:
    def __init__(self, subject: Subject, first: Failure, evaluate: Evaluate) -> None:
        self._case, self._supervisor, self._evaluate = subject.case, subject.supervisor, evaluate
        self._first = first
        self._found: dict[int, Failure] = {}
        self._wrong_calls: set[Hashable] = set()

    def failures(self) -> tuple[Failure, ...]:
        """Give one for each op that can be told apart by its name, in the order of the model."""
        by_name: dict[str | None, Failure] = {}
        for _, failure in sorted(self._found.items()):
            by_name.setdefault(failure.culprit_name(Blame.OP), failure)
        by_name.pop(self._first.culprit_name(Blame.OP), None)
        return tuple(by_name.values())

    def check_ops(self, graph: Graph) -> None:
        if len(graph) < 2:
            return
        calls: dict[Hashable, list[LoneOp]] = defaultdict(list)
        for lone in _lone_ops(graph):
            calls[lone.call].append(lone)
        for call, alike in calls.items():
            if any(self._is_the_first(lone.op) for lone in alike):
                self._wrong_calls.add(call)
            # An op that cannot be parted from a wrong one would fail whether or not it is wrong.
            if call in self._wrong_calls or self._includes_a_wrong_op(alike[0]):
                continue
            settings = self._settings()
            if settings is None:
                self._supervisor.note(
                    "the time limit (--tvm-timeout) has cut short the list of a model's wrong ops"
                )
                return
            if failure := self._failure_of(alike, settings):
                self._wrong_calls.add(call)
                op = alike[failure.sample.number].op
                self._found[op] = _blamed_on(failure, *graph.describe(op))

    def _includes_a_wrong_op(self, lone: LoneOp) -> bool:
        return any(op in self._found or self._is_the_first(op) for op in lone.needed_ops)

    def _is_the_first(self, op: int) -> bool:
        return self._first.culprit is not None and self._first.culprit.op == op

    def _settings(self) -> Settings | None:
        """Give None if no time is left. An importer that crashes must not end the search."""
        settings, deadline = self._supervisor.settings, self._supervisor.deadline
        if settings.isolate == "run":
            settings = replace(settings, isolate="all")
        if self._first.target in settings.targets:
            settings = replace(settings, targets=(self._first.target,))
        settings = replace(settings, probe=None, lowering=Settings.lowering)
        if deadline is None:
            return settings
        left = deadline - clock.now() - _SECONDS_IN_RESERVE
        return replace(settings, timeout=left) if left > 0 else None

    def _failure_of(self, alike: Sequence[LoneOp], settings: Settings) -> Failure | None:
        """Build the call once, and run it on the operands of each op that makes it."""
        first, *others = alike
        case = replace(
            first.case,
            inputs=_finite(first.case.inputs),
            more_inputs=tuple(_finite(other.case.inputs) for other in others),
            further_inputs=False,
            exec_mode=self._case.exec_mode,
            frontends=self._case.frontends,
            seed=self._case.seed,
            is_a_part=True,
        )
        only_converted = replace(case, more_inputs=(), unverified="it has no reference")
        try:
            status = None
            if not self._case.unverified:
                status = self._evaluate(case, settings).status
            # An op that cannot be judged, such as a random one, may still lack a converter.
            if status is None or isinstance(status, Inconclusive):
                status = self._evaluate(only_converted, settings).status
        except UsageError:  # An option of the importer may be about the whole model.
            return None
        if not isinstance(status, Wrong) or self._settings() is None:
            return None
        failure = status.failures[0]
        # An op that works in place writes to an input only because it stands alone.
        if failure.stage is Stage.COMPARE and failure.mismatch is None:
            return None
        if first.may_be_a_size and failure.mismatch and not failure.is_in_values:
            return None
        return failure


def _finite(operands: Sequence[Any]) -> tuple[Any, ...]:
    """TVM does not promise to propagate NaN and infinities, and a model may well discard them."""
    finite = []
    for operand in operands:
        if isinstance(operand, torch.Tensor) and operand.is_floating_point():
            operand = torch.nan_to_num(operand, 0, _LARGE, -_LARGE)
        elif isinstance(operand, np.ndarray) and operand.dtype.kind == "f":
            operand = np.asarray(np.nan_to_num(operand, nan=0, posinf=_LARGE, neginf=-_LARGE))
        finite.append(operand)
    return tuple(finite)


def _lone_ops(graph: Graph) -> Iterator[LoneOp]:
    for op in range(len(graph)):
        lone = None
        with Attempt():
            lone = graph.alone(op)
        if lone is not None:
            yield lone


def _blamed_on(failure: Failure, name: str, converter: str) -> Failure:
    """Name the op as it stands in the whole model."""
    culprit = Culprit(Blame.OP, name, converter)
    own = failure.culprit
    if own and own.legalizer:
        culprit = replace(culprit, converter=None, legalizer=own.legalizer)
    elif own and own.blame in (Blame.BUILD, Blame.LOWERING):
        culprit = replace(culprit, converter=None, legalizer=own.name)
    return replace(failure, culprit=culprit, sample=FIRST)
