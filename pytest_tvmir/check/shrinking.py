"""Give a failure of a generated program the repro of a smaller program that fails alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.known_bugs import symptom
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.status import Wrong

_MOST_TRIES = 40  # Each is a whole check.


def with_a_shrunk_repro(
    outcome: Outcome, case: Case, evaluate: Callable[[Case], Outcome]
) -> Outcome:
    status = outcome.status
    if not (case.simpler and isinstance(status, Wrong) and status.failures[0].repro):
        return outcome
    failure, *others = status.failures
    smallest = _smallest(case, failure, evaluate)
    own = evaluate(smallest).status.failures if smallest is not case else ()
    if not (own and own[0].repro and failure.repro):
        return outcome
    repro = replace(own[0].repro, longer_forms=(failure.repro.text,))
    return replace(
        outcome, status=replace(status, failures=(replace(failure, repro=repro), *others))
    )


def _smallest(case: Case, failure: Failure, evaluate: Callable[[Case], Outcome]) -> Case:
    tries, passed_over = 0, 0
    while case.simpler:
        # The candidates before the last one that was taken have failed already.
        for smaller in itertools.islice(case.simpler(), passed_over, None):
            passed_over += 1
            if smaller is None:
                continue
            tries += 1
            if tries > _MOST_TRIES:
                return case
            smaller = replace(
                case, model=smaller.model, passes=smaller.passes, simpler=smaller.simpler
            )
            found = evaluate(replace(smaller, is_expected=lambda failure: True)).status
            if isinstance(found, Wrong) and _signature(found.failures[0]) == _signature(failure):
                case, passed_over = smaller, passed_over - 1
                break
        else:
            break
    return case


def _signature(failure: Failure) -> tuple[str, object]:
    return symptom(failure), failure.culprit and failure.culprit.blame
