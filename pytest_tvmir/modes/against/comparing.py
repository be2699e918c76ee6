"""Evaluate each case on the change, and hold the result against the base's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.decision import decide_change
from pytest_tvmir.core.effects import Effect, Pair, first_changed_pass, targets_lowered_otherwise
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.isolation.forking import CAN_FORK
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.cache import fingerprint
from pytest_tvmir.modes.against.observing import (
    as_the_test_expects,
    observation_of,
    with_lowering,
)
from pytest_tvmir.modes.against.patch import Patch
from pytest_tvmir.modes.against.protocol import Answer, Question, audit_key
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.tracing import Trace, Tracer
from pytest_tvmir.reporting.against import closing_lines, with_effect
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.reporting.verdicts import with_failures, with_findings
from pytest_tvmir.session.attachments import with_saved_files
from pytest_tvmir.session.callers import is_inside_raises
from pytest_tvmir.session.comparison import Evaluate
from pytest_tvmir.session.pending import PendingCheck, PendingTest, terminal_style

__tracebackhide__ = True


class Comparer:
    """The run's Comparison in the change's process."""

    def __init__(self, patch: Patch, reach: Reach, base: BaseSide, tracer: Tracer) -> None:
        self._patch, self._reach, self._base, self._tracer = patch, reach, base, tracer
        self.while_collecting = Trace()
        self._latest: tuple[PendingTest, Answer] | None = None

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        from pytest_tvmir.check.evaluate import evaluate

        record = CheckRecord(test.item.nodeid, "", "", name)
        settings = test.options.settings
        outcome = self._in_a_test(test, record, name or "", case, settings, evaluate)
        return as_the_test_expects(test, outcome)

    def of_a_call(
        self,
        test: PendingTest,
        record: CheckRecord,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
    ) -> None:
        self._in_a_test(test, record, audit_key(record), case, settings, evaluate)

    def of_an_operator(
        self,
        test: PendingTest,
        record: CheckRecord,
        cases: Callable[[], Mapping[str, Case]],
        settings: Settings,
    ) -> None:
        from pytest_tvmir.check.evaluate import evaluate

        reach = self._reach
        if reach.changes_nothing:
            self._conclude(test, record, [], Answer())
            return
        circumstances = f"{settings} {_circumstances(test.item.config)}"
        answer = self._base.ask(Question(test.item.nodeid), circumstances)
        # Without a fork for each case, a function that caches its result runs for the first alone.
        can_select = settings.isolate == "all" and CAN_FORK and answer.failure is None
        if can_select and not reach.may_affect(answer.calls, self._base.calls_at_import):
            pairs = [Pair(label, old, old) for label, old in answer.observations.items()]
            self._conclude(test, record, pairs, answer)
            return
        # If only a declaration in a frontend has changed, the same IR gives the same results.
        ir_settles_it = self._patch.is_in_frontends and not reach.calls_an_edit(answer.calls)
        pairs = []
        for label, case in cases().items():
            old = answer.observations.get(label)
            case = replace(case, verified_text=old.text if old and ir_settles_it else None)
            is_first = all(pair.effect is not Effect.BROKEN for pair in pairs)
            pair = self._pair(test, label, old, case, settings, evaluate, circumstances, is_first)
            pairs.append(pair)
        self._conclude(test, record, pairs, answer, self._tracer.take())

    def failed_on_the_base(self, test: PendingTest) -> bool:
        return bool(self._latest and self._latest[0] is test and self._latest[1].failure)

    def _in_a_test(
        self,
        test: PendingTest,
        record: CheckRecord,
        key: str,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
    ) -> Outcome:
        """A test may depend on anything, so the base runs it in every run, and once."""
        if self._latest is None or self._latest[0] is not test:
            self._latest = test, self._base.ask(Question(test.item.nodeid))
        answer = self._latest[1]
        pair = self._pair(test, key, answer.observations.get(key), case, settings, evaluate)
        assert pair.outcome is not None
        if record.is_audit or pair.outcome.status.reason is not Reason.UNAVAILABLE:
            trace = self._tracer.take() | self.while_collecting
            self._conclude(test, record, [pair], answer, trace)
        return pair.outcome

    def _pair(
        self,
        test: PendingTest,
        key: str,
        old: Observation | None,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
        circumstances: str | None = None,
        diagnoses: bool = True,
    ) -> Pair:
        def observe(base: Observation | None, settings: Settings, diagnoses: bool) -> Pair:
            def is_expected(failure: Failure) -> bool:
                return not (expects_an_error or (diagnoses and _is_new(failure, base)))

            outcome = evaluate(replace(case, is_expected=is_expected), settings)
            if base and outcome.status.reason is Reason.UNCHANGED:
                return Pair(key, base, base, outcome, case.call)
            return Pair(key, base, observation_of(outcome, settings.lowering), outcome, case.call)

        expects_an_error = is_inside_raises()
        if self._patch.is_in_frontends:
            return observe(old, settings, diagnoses)
        with_results = with_lowering(settings, Lowering.RESULT)
        pair = observe(old, with_results, diagnoses=False)
        is_broken, closer = pair.effect is Effect.BROKEN, None
        if targets := targets_lowered_otherwise(pair.base, pair.change):
            # Both sides go through the build again, pass by pass, and run what has changed.
            on_a_gpu = "cuda" in targets and not is_broken
            answer = self._base.ask(Question(test.item.nodeid, {key: on_a_gpu}), circumstances)
            closer = answer.observations.get(key)
        if closer is None:
            return observe(old, with_results, diagnoses) if is_broken and diagnoses else pair
        pair = observe(closer, with_lowering(settings, Lowering.EACH_PASS, on_a_gpu), diagnoses)
        changed = (first_changed_pass(closer, pair.change, target) for target in targets)
        return replace(pair, changed_pass=next(filter(None, changed), None))

    def _conclude(
        self,
        test: PendingTest,
        record: CheckRecord,
        pairs: list[Pair],
        answer: Answer,
        trace: Trace | None = None,
    ) -> None:
        """A broken check fails its test at the end, so that the later checks are compared too."""
        trace, verdict = trace or Trace(), decide_change(pairs)
        for outcome in (pair.outcome for pair in pairs if pair.outcome):
            record = with_findings(record, outcome)
        record = with_effect(record, pairs).but(verdict=verdict.state.value)
        differs = record.effect != Effect.NONE.value
        record = record.but(reached=self._reach.reached(trace, answer.calls, differs))
        if any(pair.base is None for pair in pairs):
            record = record.but(reason=answer.failure or "the base does not make this check")
        test.checks.append(check := PendingCheck(record, verdict))
        if not verdict.objection:
            return
        suspects = tuple(self._reach.suspects(trace, answer.calls))
        first, *others = (pair for pair in pairs if pair.effect is Effect.BROKEN)
        assert first.outcome is not None
        failures = [_blamed(failure, first, suspects) for failure in first.outcome.status.failures]
        failures.sort(key=lambda failure: not _is_new(failure, first.base))
        saved = with_saved_files(failures, test, test.identity.path(record.name).stem)
        check.record = with_failures(record, saved)
        closing = closing_lines(record, others, terminal_style(test.item.config))
        check.error = saved[0].kind(message(saved, closing))


def _is_new(failure: Failure, base: Observation | None) -> bool:
    """Only what the change has broken is worth a diagnosis."""
    if base is None:
        return True
    if failure.target is None:
        return bool(base.matched) or not base.symptoms
    return failure.target.name in base.matched


def _blamed(failure: Failure, pair: Pair, suspects: tuple[str, ...]) -> Failure:
    culprit = failure.culprit
    if culprit and pair.base and pair.base.text == pair.change.text:
        culprit = replace(culprit, converter=None)  # It gives the same IR as when it was right.
    return replace(failure, culprit=culprit, changed_code=suspects, sweep_sample=pair.call)


@cache
def _circumstances(config: pytest.Config) -> str:
    """A conftest or a plugin may add a frontend, or patch one."""
    modules = filter(inspect.ismodule, config.pluginmanager.get_plugins())
    files = (Path(getattr(module, "__file__", None) or "") for module in modules)
    return f"{config.getoption('tvm_sweep_samples')} {fingerprint(files)}"
