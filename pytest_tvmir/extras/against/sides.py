"""Evaluate one case on the base and on the change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest

from pytest_tvmir.core.case import Case, Extent, Lowering, Settings
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.extras.against import witness
from pytest_tvmir.extras.against.base import BaseSide, circumstances
from pytest_tvmir.extras.against.effects import (
    Observation,
    Pair,
    first_changed_pass,
    targets_lowered_otherwise,
)
from pytest_tvmir.extras.against.observing import (
    is_new,
    observation_of,
    with_lowering,
    written_tests,
)
from pytest_tvmir.extras.against.protocol import Answer, Question, Task
from pytest_tvmir.extras.callers import is_inside_raises
from pytest_tvmir.extras.sweep.variants import Variant
from pytest_tvmir.report.records import Effect
from pytest_tvmir.snapshot.pending import Evaluate

__tracebackhide__ = True


@dataclass(frozen=True)
class Sides:
    """One case, with all that it takes to run it on either side."""

    base: BaseSide
    question: Question
    """It asks the base for this case alone."""
    circumstances: str | None
    """What else the base's answer depends on, or None if it may not be cached."""
    case: Case
    settings: Settings
    evaluate: Evaluate

    @classmethod
    def in_a_sweep(
        cls,
        base: BaseSide,
        item: pytest.Item,
        label: str,
        case: Case,
        settings: Settings,
        variants: Sequence[Variant] = (),
    ) -> Sides:
        """Prepare a case that the base can make again from its label, or else from its variant."""
        from pytest_tvmir.evaluate import evaluate

        question = Question(item.nodeid, keys=[label], variants=variants)
        return cls(base, question, circumstances(item.config), case, settings, evaluate)

    @property
    def key(self) -> str:
        return self.question.keys[0]

    def run(self, lowering: Lowering, on_a_gpu: bool = False) -> Pair:
        """Run the case on both sides, and diagnose nothing."""
        answer, pair = self.base.ask_during(
            lambda: self.against(None, lowering, on_a_gpu),
            replace(self.question, lowering=lowering, on_a_gpu=on_a_gpu),
            self.circumstances,
        )
        return replace(pair, base=answer.observations.get(self.key))

    def run_screened(self, screened: Pair, on_a_gpu: bool = False) -> Pair:
        """Run a case whose IR differs, and keep what the screening has found of its lowering."""
        if screened.base and screened.base.text is None and screened.change.text is None:
            return screened
        on_a_gpu |= targets_lowered_otherwise(screened.base, screened.change) == ["cuda"]
        pair = self.run(Lowering.NONE, on_a_gpu)
        if pair.base is None or screened.base is None:
            return pair
        base = pair.base.lowered_as(screened.base)
        change = pair.change.lowered_as(screened.change)
        return replace(pair, base=base, change=change, on_a_gpu=on_a_gpu)

    def run_alike(self, screened: Pair) -> Pair:
        """Run a case whose IR is the same on both sides. The base's verdict is that of both."""
        found = self._ask().observations.get(self.key)
        if found is None or screened.change.text is None:
            return screened
        found = found.lowered_as(screened.change)
        return replace(screened, base=found, change=found)

    def explained(self, pair: Pair) -> Pair:
        """Diagnose a broken case, and find the pass at which the two sides part."""
        is_broken = pair.effect is Effect.BROKEN
        targets = targets_lowered_otherwise(pair.base, pair.change)
        if targets and not pair.change.passes:
            # Both sides go through the build again, pass by pass, and run what has changed.
            on_a_gpu = pair.on_a_gpu or ("cuda" in targets and not is_broken)
            answer = self._ask(lowering=Lowering.EACH_PASS, on_a_gpu=on_a_gpu)
            if closer := answer.observations.get(self.key):
                pair = self.against(closer, Lowering.EACH_PASS, on_a_gpu, diagnoses=True)
        elif is_broken:
            outcome = self.against(pair.base, Lowering.NONE, pair.on_a_gpu, diagnoses=True).outcome
            # What a read outside a buffer gives may be right by chance.
            if outcome and outcome.status.failures:
                pair = replace(pair, outcome=outcome)
        if pair.base is None:
            return pair
        for target in targets:
            if changed_pass := first_changed_pass(pair.base, pair.change, target):
                return replace(pair, changed_pass=changed_pass)
        return pair

    def against(
        self,
        base: Observation | None,
        lowering: Lowering,
        on_a_gpu: bool = False,
        diagnoses: bool = False,
    ) -> Pair:
        """Run the case on the change, and pair that with what the base gave."""
        expects_an_error = is_inside_raises()

        def is_expected(failure: Failure) -> bool:
            """Say whether a failure can do without a diagnosis."""
            if expects_an_error:
                return False
            return not (diagnoses and is_due_to_the_change(failure, base))

        settings = with_lowering(self.settings, lowering, on_a_gpu)
        outcome = self.evaluate(replace(self.case, is_expected=is_expected), settings)
        change = observation_of(outcome, lowering)
        return Pair(self.key, base, change, outcome, self.case.call, on_a_gpu=on_a_gpu)

    def witness(self, pair: Pair) -> str | None:
        """Return the source of a test that fails on the wrong side and passes on the right one."""
        is_fixed = pair.effect is Effect.FIXED
        if pair.base is None:
            return None
        right, wrong = (pair.change, pair.base) if is_fixed else (pair.base, pair.change)
        own_targets = [target.name for target in self.settings.targets]
        if pair.is_newly_wrong:  # Neither side is right, so the test is for the mended patch.
            right_on = own_targets
        else:
            partly = set(right.right_on_own_inputs) - set(wrong.right_on_own_inputs)
            right_on = sorted((set(right.matched) - set(wrong.matched)) | partly)
        on_a_gpu = set(own_targets).isdisjoint(right_on)
        settings = with_lowering(self.settings, Lowering.NONE, on_a_gpu)
        # A sweep's model is one call, which says more than an op that it decomposes to.
        extents = [Extent.WRONG_OP, Extent.WHOLE]
        if self.case.call:
            extents.reverse()
        for extent in extents:
            if is_fixed:
                tests = self._ask(
                    task=Task.WRITE_TESTS, extent=extent, right_on=right_on, on_a_gpu=on_a_gpu
                ).sources
            else:
                tests = written_tests(self.case, settings, self.evaluate, extent, right_on)
            for test in map(witness.in_tvms_style, tests):
                if pair.is_newly_wrong or self._passes(test, on_the_base=not is_fixed):
                    return test
        return None

    def _passes(self, test: str, on_the_base: bool) -> bool:
        if not on_the_base:
            return witness.passes_here(test, self.settings)
        question = Question("", Task.RUN_A_TEST, source=test)
        return self.base.ask(question, self.circumstances).failure is None

    def _ask(self, **changes: Any) -> Answer:
        return self.base.ask(replace(self.question, **changes), self.circumstances)


def is_due_to_the_change(failure: Failure, base: Observation | None) -> bool:
    """Say whether the base is free of this failure. Only then is it worth a diagnosis."""
    if base is None or base.is_refused:
        return True
    was_right = base.matched if failure.sample.is_further else base.right_on_own_inputs
    return is_new(failure, was_right) and bool(was_right or not base.symptoms)
