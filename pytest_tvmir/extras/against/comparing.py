"""Evaluate each case on the change, and hold the result against the base's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.failure import Failure, Reason
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.extras.against.base import BaseSide, circumstances
from pytest_tvmir.extras.against.effects import Pair, decide_change
from pytest_tvmir.extras.against.observing import as_the_test_expects, joined_trace
from pytest_tvmir.extras.against.protocol import Answer, Question, audit_key
from pytest_tvmir.extras.against.reach import Reach
from pytest_tvmir.extras.against.search import MOST_BREAKS, OperatorSearch
from pytest_tvmir.extras.against.sides import Sides, is_due_to_the_change
from pytest_tvmir.extras.against.survey import Survey, Surveyed
from pytest_tvmir.extras.against.tracing import Trace, Tracer
from pytest_tvmir.extras.against.words import closing_lines, with_effect
from pytest_tvmir.extras.sweep.items import SweepItem
from pytest_tvmir.extras.sweep.variants import Variants
from pytest_tvmir.report.records import CheckRecord, Effect, gravest
from pytest_tvmir.report.words import message
from pytest_tvmir.snapshot.messages import with_failures, with_findings
from pytest_tvmir.snapshot.pending import (
    Evaluate,
    PendingCheck,
    PendingTest,
    terminal_style,
    with_saved_files,
)

__tracebackhide__ = True

_BUILDS = 8  # A sweep's test gets so many, for each of --tvm-sweep-samples.
_ATTEMPTS = 3  # So many cases of one effect are tried, until one of them gives a witness.


class Comparer:
    """The run's Comparison in the change's process."""

    def __init__(self, reach: Reach, base: BaseSide, tracer: Tracer, survey: Survey) -> None:
        self._reach, self._base, self._tracer, self._survey = reach, base, tracer, survey
        self.while_collecting = Trace()
        self._latest: tuple[PendingTest, Answer] | None = None
        self._attempts = Counter[str]()

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        from pytest_tvmir.evaluate import evaluate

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

    def of_an_operator(self, test: PendingTest, record: CheckRecord, settings: Settings) -> None:
        item = test.item
        assert isinstance(item, SweepItem)
        if self._reach.changes_nothing:
            self._conclude(test, record, [], Answer())
            return
        surveyed = self._survey.of(item, settings)
        if surveyed and surveyed.change is None:
            pairs = [
                Pair(label, old, old, is_near=False, is_affected=False)
                for label, old in surveyed.base.observations.items()
            ]
            self._conclude(test, record, pairs, surveyed.base)
            return
        sides = self._sides_of(item, surveyed.cases if surveyed else item.cases(), settings)
        if surveyed and surveyed.change is not None:
            pairs = self._after_the_survey(item, sides, surveyed)
            record = record.but(variants_not_run=len(sides) - len(pairs))
            answer, trace = surveyed.base, joined_trace(surveyed.change.values())
        else:
            pairs = [each.run(self._reach.lowering) for each in sides.values()]
            answer, trace = Answer(), Trace()
        effect, typical = gravest(pair.effect for pair in pairs), None
        if effect and effect is not Effect.NONE:
            place = [pair.effect for pair in pairs].index(effect)
            typical = sides[pairs[place].label]
            pairs[place] = typical.explained(pairs[place])
        self._conclude(test, record, pairs, answer, trace | self._tracer.take(), typical)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        """An operator that is not searched gets no record, since nothing of it was compared."""
        item, reach = test.item, self._reach
        assert isinstance(item, SweepItem)
        allotment = None if reach.changes_nothing else self._survey.allotment(item)
        if allotment is None:
            return
        for variant in item.requested or ():
            if not variants.exists(variant):
                raise UsageError(f"{item.name} has no variant {variant.label!r}")

        def is_near(trace: Trace) -> bool:
            return reach.is_near(trace, self._survey.common_calls(item))

        search = OperatorSearch(test, variants, settings, reach, self._base, self._tracer, is_near)
        findings = list(search.findings(allotment, item.requested or ()))
        trace, answer = search.trace | self._tracer.take(), Answer(trace=search.base_trace)
        counted = record.but(
            variants_tried=search.tried,
            variants_not_run=search.not_run,
            reached=reach.reached_on_the_base(search.base_trace),
        )
        for place, (pairs, simplest) in enumerate(findings):
            own = (record if place else counted).but(name=simplest and simplest.key)
            self._conclude(test, own, pairs, answer, trace, simplest)

    def failed_on_the_base(self, test: PendingTest) -> bool:
        return bool(self._latest and self._latest[0] is test and self._latest[1].failure)

    def _sides_of(
        self, item: SweepItem, cases: Mapping[str, Case], settings: Settings
    ) -> dict[str, Sides]:
        from pytest_tvmir.evaluate import evaluate

        found = {}
        for label, case in cases.items():
            question = Question(item.nodeid, keys=[label])
            cached_for = circumstances(item.config)
            found[label] = Sides(self._base, question, cached_for, case, settings, evaluate)
        return found

    def _after_the_survey(
        self, item: SweepItem, sides: Mapping[str, Sides], surveyed: Surveyed
    ) -> list[Pair]:
        """Run the cases whose IR differs. Leave out those that are beyond the budget."""
        assert surveyed.change is not None
        samples = item.config.getoption("tvm_sweep_samples")
        most_builds = _BUILDS * samples
        if item.suite == "gradients" and self._reach.lowering is not Lowering.NONE:
            most_builds = samples  # Nearly every gradient uses the common legalizers.
        pairs, builds, breaks, looks = [], 0, 0, 0
        for label, (change, trace, call) in surveyed.change.items():
            pair = Pair(label, surveyed.base.observations.get(label), change, call=call)
            if pair.effect is not Effect.NONE:
                if builds >= most_builds or breaks >= MOST_BREAKS:
                    continue
                pair = sides[label].run_screened(pair)
                builds, breaks = builds + 1, breaks + (pair.effect is Effect.BROKEN)
            elif looks > samples + 1:  # The frameworks' suites have no more cases than that.
                pair = replace(pair, is_near=False)
            elif not self._reach.shows_in_ir:
                pair, looks = sides[label].run(Lowering.RESULT), looks + 1
            elif self._reach.is_near(trace, self._survey.common_calls(item)):
                pair, looks = sides[label].run_alike(pair), looks + 1
            else:
                pair = replace(pair, is_near=False)
            pairs.append(pair)
        return pairs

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
        lowering = Lowering.NONE if self._reach.lowering is Lowering.NONE else Lowering.RESULT
        if self._latest is None or self._latest[0] is not test:
            self._latest = test, self._base.ask(Question(test.item.nodeid, lowering=lowering))
        answer = self._latest[1]
        question = Question(test.item.nodeid, keys=[key])
        sides = Sides(self._base, question, None, case, settings, evaluate)
        is_final = lowering is Lowering.NONE
        pair = sides.against(answer.observations.get(key), lowering, diagnoses=is_final)
        if not is_final:
            pair = sides.explained(pair)
        assert pair.outcome is not None
        self._tracer.note_operators(*pair.outcome.ops)
        if record.is_audit or pair.outcome.status.reason is not Reason.UNAVAILABLE:
            trace = self._tracer.take() | self.while_collecting
            self._conclude(test, record, [pair], answer, trace, sides)
        return pair.outcome

    def _conclude(
        self,
        test: PendingTest,
        record: CheckRecord,
        pairs: Sequence[Pair],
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
        reached = self._reach.reached(trace, answer.trace, differs)
        record = record.but(reached=[*record.reached, *reached])
        if any(pair.base is None for pair in pairs):
            record = record.but(reason=answer.failure or "the base does not make this check")
        suspects = tuple(self._reach.suspects(trace, answer.trace)) if differs else ()
        if typical and record.effect in (Effect.FIXED.value, Effect.BROKEN.value):
            pair = next(pair for pair in pairs if pair.label == typical.key)
            record = self._with_a_witness(record, typical, pair, suspects)
        test.checks.append(check := PendingCheck(record, verdict))
        if not verdict.objection:
            return
        first, *others = (pair for pair in pairs if pair.effect is Effect.BROKEN)
        assert first.outcome is not None
        failures = [_blamed(failure, first, suspects) for failure in first.outcome.status.failures]
        failures.sort(key=lambda failure: not is_due_to_the_change(failure, first.base))
        saved = with_saved_files(failures, test, test.identity.path(record.name).stem)
        check.record = with_failures(record, saved)
        closing = closing_lines(record, first, others, terminal_style(test.item.config))
        check.error = saved[0].kind(message(saved, closing))

    def _with_a_witness(
        self, record: CheckRecord, sides: Sides, pair: Pair, suspects: Sequence[str]
    ) -> CheckRecord:
        """Cases count as one effect if they ran the same edits, and show the same symptoms."""
        symptoms = [list(side.symptoms) for side in (pair.base, pair.change) if side]
        group = ascii((record.effect, symptoms, suspects, sides.case.frontend))
        test = None
        if self._attempts[group] < _ATTEMPTS:
            test = sides.witness(pair)
            self._attempts[group] += _ATTEMPTS if test else 1
            self._tracer.take()  # The next check of the test has not run this.
        return record.but(group=group, witness_source=test)


def _blamed(failure: Failure, pair: Pair, suspects: tuple[str, ...]) -> Failure:
    culprit = failure.culprit
    if culprit and pair.base and pair.base.text == pair.change.text:
        culprit = replace(culprit, converter=None)  # It gives the same IR as when it was right.
    return replace(failure, culprit=culprit, changed_code=suspects, sweep_sample=pair.call)
