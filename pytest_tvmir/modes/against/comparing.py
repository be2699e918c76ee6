"""Evaluate each case on the change, and hold the result against the base's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.decision import decide_change
from pytest_tvmir.core.effects import Effect, Pair, gravest
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.core.variants import Variants
from pytest_tvmir.isolation.forking import CAN_FORK
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.cache import fingerprint
from pytest_tvmir.modes.against.nearness import Nearness
from pytest_tvmir.modes.against.observing import (
    as_the_test_expects,
)
from pytest_tvmir.modes.against.patch import Patch
from pytest_tvmir.modes.against.protocol import Answer, Question, audit_key
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.screening import Screener
from pytest_tvmir.modes.against.searching import OperatorSearch
from pytest_tvmir.modes.against.sides import Sides, is_due_to_the_change
from pytest_tvmir.modes.against.tracing import Trace, Tracer
from pytest_tvmir.reporting.against import closing_lines, with_effect
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.reporting.verdicts import with_failures, with_findings
from pytest_tvmir.session.attachments import saved_witness, with_saved_files
from pytest_tvmir.session.comparison import Evaluate
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.session.pending import PendingCheck, PendingTest, terminal_style

__tracebackhide__ = True


class Comparer:
    """The run's Comparison in the change's process."""

    def __init__(
        self, patch: Patch, reach: Reach, base: BaseSide, tracer: Tracer, nearness: Nearness
    ) -> None:
        self._nearness, self._lowers = nearness, not patch.is_in_frontends
        self._reach, self._base, self._tracer = reach, base, tracer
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
        circumstances = _circumstances(test.item.config)
        answer = self._base.ask(Question(test.item.nodeid), circumstances)
        # Without a fork for each case, a function that caches its result runs for the first alone.
        can_select = settings.isolate == "all" and CAN_FORK and answer.failure is None
        if can_select and not reach.may_affect(answer.calls, self._base.calls_at_import):
            pairs = [Pair(label, old, old) for label, old in answer.observations.items()]
            self._conclude(test, record, pairs, answer)
            return
        pairs, sides = list[Pair](), {}
        for label, case in cases().items():
            old = answer.observations.get(label)
            # If only frontends have changed, the same IR gives the same results.
            known = old.text if old and not self._lowers else None
            question = Question(test.item.nodeid, keys=[label])
            sides[label] = Sides(self._base, question, circumstances, case, settings, evaluate)
            is_first = all(pair.effect is not Effect.BROKEN for pair in pairs)
            own = replace(sides[label], case=replace(case, verified_text=known))
            pairs.append(own.thoroughly(old, self._lowers, diagnoses=is_first))
        effect = gravest(pair.effect for pair in pairs)
        typical = next((sides[pair.label] for pair in pairs if pair.effect is effect), None)
        self._conclude(test, record, pairs, answer, self._tracer.take(), typical)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        """An operator that is not searched gets no record, since nothing of it was compared."""
        circumstances = _circumstances(test.item.config)
        screener = Screener(test, variants, settings, self._tracer)
        if not (allotment := self._nearness.allotment(test.item, screener, circumstances)):
            return
        edited = self._reach.old_functions
        search = OperatorSearch(screener, self._base, circumstances, edited, self._lowers)
        findings = list(search.findings(allotment))
        trace, answer = screener.trace | self._tracer.take(), Answer(calls=search.base_trace.calls)
        counted = record.but(
            variants_tried=search.tried,
            variants_not_run=search.not_run,
            reached=self._reach.reached_on_the_base(search.base_trace),
        )
        for place, (pairs, simplest) in enumerate(findings):
            own = (record if place else counted).but(name=simplest and simplest.key)
            self._conclude(test, own, pairs, answer, trace, simplest)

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
        question = Question(test.item.nodeid, keys=[key])
        sides = Sides(self._base, question, None, case, settings, evaluate)
        pair = sides.thoroughly(answer.observations.get(key), self._lowers, diagnoses=True)
        assert pair.outcome is not None
        if record.is_audit or pair.outcome.status.reason is not Reason.UNAVAILABLE:
            trace = self._tracer.take() | self.while_collecting
            self._conclude(test, record, [pair], answer, trace, sides)
        return pair.outcome

    def _conclude(
        self,
        test: PendingTest,
        record: CheckRecord,
        pairs: list[Pair],
        answer: Answer,
        trace: Trace | None = None,
        typical: Sides | None = None,
    ) -> None:
        """A broken check fails its test at the end, so that the later checks are compared too.

        `typical` is the first of the cases that have the gravest effect.
        """
        trace, verdict = trace or Trace(), decide_change(pairs)
        for outcome in (pair.outcome for pair in pairs if pair.outcome):
            record = with_findings(record, outcome)
        record = with_effect(record, pairs).but(verdict=verdict.state.value)
        differs = record.effect != Effect.NONE.value
        record = record.but(
            reached=[*record.reached, *self._reach.reached(trace, answer.calls, differs)]
        )
        if any(pair.base is None for pair in pairs):
            record = record.but(reason=answer.failure or "the base does not make this check")
        if typical and record.effect in (Effect.FIXED.value, Effect.BROKEN.value):
            text = typical.witness(next(pair for pair in pairs if pair.label == typical.key))
            record = record.but(witness=text and saved_witness(text, test, record.name))
            self._tracer.take()  # The next check of the test has not run this.
        test.checks.append(check := PendingCheck(record, verdict))
        if not verdict.objection:
            return
        suspects = tuple(self._reach.suspects(trace, answer.calls))
        first, *others = (pair for pair in pairs if pair.effect is Effect.BROKEN)
        assert first.outcome is not None
        failures = [_blamed(failure, first, suspects) for failure in first.outcome.status.failures]
        failures.sort(key=lambda failure: not is_due_to_the_change(failure, first.base))
        saved = with_saved_files(failures, test, test.identity.path(record.name).stem)
        check.record = with_failures(record, saved)
        closing = closing_lines(record, others, terminal_style(test.item.config))
        check.error = saved[0].kind(message(saved, closing))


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
    options, samples = config.stash[OPTIONS], config.getoption("tvm_sweep_samples")
    return f"{options.settings} {options.timeout} {samples} {fingerprint(files)}"
