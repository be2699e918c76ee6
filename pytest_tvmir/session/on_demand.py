"""A test's check under --tvm-against."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest

from pytest_tvmir.check.both import evaluate_both
from pytest_tvmir.check.evaluate import evaluate
from pytest_tvmir.core.case import Base, Case
from pytest_tvmir.core.decision import is_expected
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.outcome import Outcome, Result
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.reporting.failure import headline, message
from pytest_tvmir.session.effects import record_effect
from pytest_tvmir.session.pending import PendingTest, is_mentioned_by_the_test

__tracebackhide__ = True


def check_against(test: PendingTest, case: Case, name: str | None, base: Base) -> Result:
    settings = test.options.settings
    case = replace(
        case,
        frontends=test.frontends,
        seed=test.seed(f"check {name}"),
        is_expected=lambda failure: is_expected(failure, Stored(), test.bugs),
    )
    try:
        pair = evaluate_both(case, settings, base)
    except Unavailable as unavailable:
        test.skip_check(str(unavailable))
    record = CheckRecord(test.item.nodeid, "", "", name)
    if error := record_effect(test, record, {None: pair}, test.identity.path(name).stem):
        test.put_off(error)

    @functools.cache
    def whole() -> Outcome:
        return evaluate(case, settings) if pair.is_alike else pair.change

    if is_mentioned_by_the_test({"raises"}) and (failures := whole().failures):
        raise failures[0].kind(message(failures))
    return _ResultOnDemand(pair.change, whole)


class _ResultOnDemand(Result):
    """Most checks do not run, unless their tests ask for what that gives."""

    def __init__(self, known: Outcome, whole: Callable[[], Outcome]) -> None:
        vars(self).update(_whole=whole)
        if known.ir is not None:
            vars(self).update(ir=known.ir, ops=list(known.ops))

    def __getattr__(self, name: str) -> Any:
        if name not in ("ir", "ops", "outputs"):
            raise AttributeError(name)
        outcome = self._whole()
        if outcome.failures:
            pytest.xfail(
                f"wrong, and not known to be right before: {headline(outcome.failures[0])}"
            )
        return {"ir": outcome.ir, "ops": list(outcome.ops), "outputs": outcome.outputs}[name]
