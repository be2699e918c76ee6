"""Watch tests' calls to importers, and fail a test whose module computes something else."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import pytest
import tvm

from pytest_tvmir.check import evaluate
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.decision import AUDIT, State, Verdict, decide
from pytest_tvmir.core.entries import Stored
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.modes.audit.imports import evaluate_import
from pytest_tvmir.modes.audit.watching import watch
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.reporting.verdicts import why_not_judged, with_failures, with_findings
from pytest_tvmir.session.attachments import with_saved_files
from pytest_tvmir.session.lifecycle import pending_test
from pytest_tvmir.session.pending import PendingCheck, PendingTest, frontends_for

__tracebackhide__ = True


class Audit:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._watched: set[str] = set()
        self._frontends: list[type[Frontend]] = []
        self._item: pytest.Item | None = None
        self._verdicts: list[Verdict] = []
        self._calls = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._verdicts, self._calls = item, [], 0
        self._frontends = frontends_for(item)  # Each folder's conftest may add its own.
        for frontend in self._frontends:
            if frontend.importer and frontend.importer not in self._watched:
                self._watched.add(frontend.importer)
                self._watch(frontend)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        finally:
            self._item = None
        if failures := [f for v in self._verdicts if v.objection for f in v.failures]:
            raise failures[0].kind(message(failures))
        if bugs := [bug for verdict in self._verdicts for bug in verdict.bugs]:
            pytest.xfail(f"known bug: {bugs[0].description}")

    def _watch(self, frontend: type[Frontend]) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importer = importer_of(frontend)
        except UsageError:
            if str(frontend.importer).startswith("tvm."):
                return  # Its framework is not installed, so no test can call it either.
            raise
        self._config.add_cleanup(watch(importer, functools.partial(self._on_call, frontend)))

    def _on_call(
        self, frontend: type[Frontend], importer: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        item = self._item
        if item is None or evaluate.is_under_way() or frontend not in self._frontends:
            return importer(*args, **kwargs)
        self._calls += 1
        test = pending_test(item, seeds=False)
        try:
            module = importer(*args, **kwargs)
        except Exception as error:
            _record(test, State.NOT_JUDGED, reason=f"the importer raised {type(error).__name__}")
            raise
        given = list(inspect.signature(importer).bind(*args, **kwargs).arguments.items())
        case = Case(
            given[0][1],
            frontend=frontend.name,
            options=dict(given[frontend.model_parameters :]),
            imported=module.clone() if isinstance(module, tvm.IRModule) else module,
            frontends=self._frontends,
            seed=item.name,
            seeks_doubts=True,
        )
        self._audit(test, case)
        return module

    def _audit(self, test: PendingTest, case: Case) -> None:
        if case.options.get("default_image_layout", "NCHW") != "NCHW":
            _record(test, State.NOT_JUDGED, reason="default_image_layout changes what it means")
            return
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                outcome = evaluate_import(case, test.options.settings)
        except Exception as error:  # The audit must never be what breaks a test.
            reason = str(error).partition("\n")[0] or type(error).__name__
            _record(test, State.NOT_JUDGED, reason=reason)
            return
        verdict = decide(outcome, Stored(), test.bugs, AUDIT)
        if verdict.state in (State.NOT_JUDGED, State.NO_DEVICE):
            _record(test, State.NOT_JUDGED, reason=why_not_judged(verdict, outcome))
            return
        stem = test.identity.path(f"import{self._calls}").stem
        saved = with_saved_files(verdict.failures, test, stem)
        failures = tuple(replace(failure, import_number=self._calls) for failure in saved)
        self._verdicts.append(replace(verdict, failures=failures))
        check = _record(test, verdict.state)
        check.record = with_findings(check.record, outcome)
        if failures:
            check.record = with_failures(check.record, failures)


def _record(test: PendingTest, state: State, reason: str | None = None) -> PendingCheck:
    record = CheckRecord(test.item.nodeid, "", state.value, reason=reason, is_audit=True)
    test.checks.append(PendingCheck(record))
    return test.checks[-1]
