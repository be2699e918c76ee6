"""Watch tests' calls to importers, and fail a test whose module computes something else."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest
import tvm

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.failure import Failure, Stage, Step
from pytest_tvmir.core.foreign_errors import Attempt, Raised
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.modes.audit.base import Audit
from pytest_tvmir.modes.audit.imports import evaluate_import
from pytest_tvmir.modes.audit.watching import watch
from pytest_tvmir.session.pending import frontends_for

__tracebackhide__ = True


class ImportAudit(Audit):
    noun = "import"

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._watched: set[str] = set()
        self._frontends: list[type[Frontend]] = []

    def _before_fixtures(self, item: pytest.Item) -> None:
        self._frontends = frontends_for(item)  # Each folder's conftest may add its own.
        for frontend in self._frontends:
            if frontend.importer and frontend.importer not in self._watched:
                self._watched.add(frontend.importer)
                self._watch(frontend)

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
        if frontend not in self._frontends or (test := self._next_call()) is None:
            return importer(*args, **kwargs)
        given = list(inspect.signature(importer).bind(*args, **kwargs).arguments.items())
        case = Case(
            given[0][1],
            frontend=frontend.name,
            options=dict(given[frontend.model_parameters :]),
            frontends=self._frontends,
            seed=test.item.name,
            is_automatic=True,
        )
        with Attempt() as attempt:
            module = importer(*args, **kwargs)
        if attempt.error:
            raised = Raised.of(attempt.error)
            failure = Failure.at(Step(Stage.IMPORT, frontend.name), cause=raised)
            self._note_an_error(test, case, failure, f"the importer raised {raised.name}")
            raise attempt.error
        if case.options.get("default_image_layout", "NCHW") != "NCHW":
            self._leave(test, Reason.NO_REFERENCE, "default_image_layout changes what it means")
        else:
            imported = module.clone() if isinstance(module, tvm.IRModule) else module
            self._judge(
                test, replace(case, imported=imported), test.options.settings, evaluate_import
            )
        return module
