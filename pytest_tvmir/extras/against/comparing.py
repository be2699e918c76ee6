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
from pytest_tvmir.extras.against.base import BaseSide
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

# A sweep's test gets this many builds for each of --tvm-sweep-samples. More find more, slowly.
_BUILDS_PER_SAMPLE = 8
# This many cases of one effect are tried for a witness. Each try builds and runs on both sides.
_WITNESS_ATTEMPTS = 3


class Comparer:
    """The run's Comparison in the change's process."""

    def __init__(self, reach: Reach, base: BaseSide, tracer: Tracer, survey: Survey) -> None:
        self._reach = reach
        self._base = base
        self._tracer = tracer
        self._survey = survey
        self.while_collecting = Trace()
        self._latest: tuple[PendingTest, Answer] | None = None
        """The latest test that the base has run, with its answer."""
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
                Pair(label, old, old, runs_an_edit=False, is_affected=False)
                for label, old in surveyed.base.observations.items()
            ]
            self._conclude(test, record, pairs, surveyed.base)
            return
        cases = surveyed.cases if surveyed else item.cases()
        sides = {
            label: Sides.in_a_sweep(self._base, item, label, case, settings)
            for label, case in cases.items()
        }
        if surveyed and surveyed.change is not None:
            pairs = self._after_the_survey(item, sides, surveyed)
            record = record.but(variants_not_run=len(sides) - len(pairs))
            answer = surveyed.base
            trace = joined_trace(surveyed.change.values())
        else:
            pairs = [each.run(self._reach.lowering) for each in sides.values()]
            answer = Answer()
            trace = Trace()
        effects = [pair.effect for pair in pairs]
        effect = gravest(effects)
        typical = None
        if effect and effect is not Effect.NONE:
            place = effects.index(effect)
            typical = sides[pairs[place].label]
            pairs[place] = typical.explained(pairs[place])
        self._conclude(test, record, pairs, answer, trace | self._tracer.take(), typical)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        item = test.item
        assert isinstance(item, SweepItem)
        share = None if self._reach.changes_nothing else self._survey.budget_share(item)
        if share is None:
            return  # The operator gets no record, since nothing of it is compared.
        requested = item.requested or ()
        for variant in requested:
            if not variants.exists(variant):
                raise UsageError(f"{item.name} has no variant {variant.label!r}")

        def runs_an_edit(trace: Trace) -> bool:
            return self._reach.runs_an_edit(trace, self._survey.common_calls(item))

        search = OperatorSearch(
            test, variants, settings, self._reach, self._base, self._tracer, runs_an_edit
        )
        groups = search.run(share, requested)
        trace = search.trace | self._tracer.take()
        answer = Answer(trace=search.base_trace)
        # Only the operator's first record has the totals, so that they count once.
        own = record.but(
            variants_tried=search.tried,
            variants_not_run=search.not_run,
            reached=self._reach.reached_on_the_base(search.base_trace),
        )
        for pairs, simplest in groups:
            name = simplest.key if simplest else None
            self._conclude(test, own.but(name=name), pairs, answer, trace, simplest)
            own = record

    def failed_on_the_base(self, test: PendingTest) -> bool:
        return bool(self._latest and self._latest[0] is test and self._latest[1].failure)

    def _after_the_survey(
        self, item: SweepItem, sides: Mapping[str, Sides], surveyed: Surveyed
    ) -> list[Pair]:
        """Run the cases whose IR differs. Leave out those that are beyond the budget."""
        assert surveyed.change is not None
        samples = item.config.getoption("tvm_sweep_samples")
        most_builds = _BUILDS_PER_SAMPLE * samples
        if item.suite == "gradients" and self._reach.lowering is not Lowering.NONE:
            most_builds = samples  # Nearly every gradient uses the common legalizers.
        pairs = []
        builds = breaks = runs_of_same_ir = 0
        for label, screened in surveyed.change.items():
            pair = screened.paired_with(surveyed.base.observations.get(label), label)
            if pair.effect is not Effect.NONE:
                if builds >= most_builds or breaks >= MOST_BREAKS:
                    continue
                pair = sides[label].run_screened(pair)
                builds += 1
                if pair.effect is Effect.BROKEN:
                    breaks += 1
            elif runs_of_same_ir > samples + 1:  # The frameworks' suites have no more cases.
                pair = replace(pair, runs_an_edit=False)
            elif not self._reach.shows_in_ir:
                pair = sides[label].run(Lowering.RESULT)
                runs_of_same_ir += 1
            elif self._reach.runs_an_edit(screened.trace, self._survey.common_calls(item)):
                pair = sides[label].run_alike(pair)
                runs_of_same_ir += 1
            else:
                pair = replace(pair, runs_an_edit=False)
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
        """Compare one check or audited call of a test that a user has written.

        Such a test may depend on anything, so the base runs it once in every run, with no cache.
        """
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
        """Record the effect of the change on some cases.

        A broken check fails its test only at the end, so that the later checks are compared too.
        `typical` is the first of the cases that have the gravest effect.
        """
        trace = trace or Trace()
        verdict = decide_change(pairs)
        for pair in pairs:
            if pair.outcome:
                record = with_findings(record, pair.outcome)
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
        check = PendingCheck(record, verdict)
        test.checks.append(check)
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
        """Add a test for TVM. One serves all cases that have the same edits and symptoms."""
        symptoms = [list(side.symptoms) for side in (pair.base, pair.change) if side]
        group = ascii((record.effect, symptoms, suspects, sides.case.frontend))
        test = None
        if self._attempts[group] < _WITNESS_ATTEMPTS:
            test = sides.witness(pair)
            self._attempts[group] += _WITNESS_ATTEMPTS if test else 1  # A success ends the tries.
            self._tracer.take()  # The next check of the test has not run this.
        return record.but(group=group, witness_source=test)


def _blamed(failure: Failure, pair: Pair, suspects: tuple[str, ...]) -> Failure:
    culprit = failure.culprit
    if culprit and pair.base and pair.base.text == pair.change.text:
        culprit = replace(culprit, converter=None)  # It gives the same IR as when it was right.
    return replace(failure, culprit=culprit, changed_code=suspects, sweep_sample=pair.call)
