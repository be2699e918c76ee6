"""Evaluate one case on the base and on the change."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_tvmir.core.case import Case, Extent, Lowering, Settings
from pytest_tvmir.core.effects import Effect, Pair, first_changed_pass, targets_lowered_otherwise
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.modes.against import witness
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.observing import is_new, observation_of, with_lowering, written_test
from pytest_tvmir.modes.against.protocol import Answer, Question, Task
from pytest_tvmir.session.callers import is_inside_raises
from pytest_tvmir.session.comparison import Evaluate

__tracebackhide__ = True


@dataclass(frozen=True)
class Sides:
    base: BaseSide
    question: Question
    """It asks the base for this case alone."""
    circumstances: str | None
    """As for `BaseSide.ask`."""
    case: Case
    settings: Settings
    evaluate: Evaluate

    @property
    def key(self) -> str:
        return self.question.keys[0]

    def quickly(self, lowers: bool, on_a_gpu: bool) -> Pair:
        """Run the case on both sides, and diagnose nothing."""
        lowering = Lowering.RESULT if lowers else Lowering.NONE
        settings = with_lowering(self.settings, lowering, on_a_gpu)
        answer, pair = self.base.ask_during(
            lambda: self._observe(None, settings, diagnoses=False),
            replace(self.question, on_a_gpu=on_a_gpu),
            self.circumstances,
        )
        return replace(pair, base=answer.observations.get(self.key))

    def thoroughly(self, old: Observation | None, lowers: bool, diagnoses: bool) -> Pair:
        """Hold the change against what the base gave, and find the pass at which they part."""
        if not lowers:
            return self._observe(old, self.settings, diagnoses)
        with_results = with_lowering(self.settings, Lowering.RESULT)
        pair = self._observe(old, with_results, diagnoses=False)
        is_broken, closer = pair.effect is Effect.BROKEN, None
        if targets := targets_lowered_otherwise(pair.base, pair.change):
            # Both sides go through the build again, pass by pass, and run what has changed.
            on_a_gpu = "cuda" in targets and not is_broken
            closer = self._ask(task=Task.FOLLOW, on_a_gpu=on_a_gpu).observations.get(self.key)
        if closer is None:
            return self._observe(old, with_results, diagnoses) if is_broken and diagnoses else pair
        settings = with_lowering(self.settings, Lowering.EACH_PASS, on_a_gpu)
        pair = self._observe(closer, settings, diagnoses)
        changed = (first_changed_pass(closer, pair.change, target) for target in targets)
        return replace(pair, changed_pass=next(filter(None, changed), None))

    def witness(self, pair: Pair) -> str | None:
        """The wrong side writes a test that fails there, and the right side must pass it."""
        if pair.base is None:
            return None
        is_fixed = pair.effect is Effect.FIXED
        right, wrong = (pair.change, pair.base) if is_fixed else (pair.base, pair.change)
        partly = {*right.right_on_own_inputs} - {*wrong.right_on_own_inputs}
        right_on = sorted(({*right.matched} - {*wrong.matched}) | partly)
        on_a_gpu = not {target.name for target in self.settings.targets} & set(right_on)
        settings = with_lowering(self.settings, Lowering.NONE, on_a_gpu)
        # A sweep's model is one call, which says more than an op that it decomposes to.
        for extent in list(Extent)[:: -1 if self.case.call else 1]:
            if is_fixed:
                how = {"extent": extent, "right_on": right_on, "on_a_gpu": on_a_gpu}
                test = self._ask(task=Task.WRITE_A_TEST, **how).source
            else:
                test = written_test(self.case, settings, self.evaluate, extent, right_on)
            if test and self._passes(text := witness.as_file(test, pair), on_the_base=not is_fixed):
                return text
        return None

    def _passes(self, test: str, on_the_base: bool) -> bool:
        if not on_the_base:
            return witness.passes_here(test, self.settings)
        question = Question("", Task.RUN_A_TEST, source=test)
        return self.base.ask(question, self.circumstances).failure is None

    def _ask(self, **changes: object) -> Answer:
        return self.base.ask(replace(self.question, **changes), self.circumstances)  # type: ignore[arg-type]

    def _observe(self, base: Observation | None, settings: Settings, diagnoses: bool) -> Pair:
        def is_expected(failure: Failure) -> bool:
            return not (expects_an_error or (diagnoses and is_due_to_the_change(failure, base)))

        expects_an_error, call = is_inside_raises(), self.case.call
        outcome = self.evaluate(replace(self.case, is_expected=is_expected), settings)
        if base and outcome.status.reason is Reason.UNCHANGED:
            return Pair(self.key, base, base, outcome, call)
        return Pair(self.key, base, observation_of(outcome, settings.lowering), outcome, call)


def is_due_to_the_change(failure: Failure, base: Observation | None) -> bool:
    """Only what the change has broken is worth a diagnosis."""
    if base is None:
        return True
    was_right = base.matched if failure.sample.is_further else base.right_on_own_inputs
    return is_new(failure, was_right) and bool(was_right or not base.symptoms)
