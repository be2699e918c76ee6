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

from pytest_tvmir.core.case import Base, Case
from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.modes.audit.base import Audit
from pytest_tvmir.modes.audit.imports import compare_import, evaluate_import
from pytest_tvmir.modes.audit.watching import watch
from pytest_tvmir.session.effects import record_effect
from pytest_tvmir.session.pending import PendingTest, frontends_for

__tracebackhide__ = True


class ImportAudit(Audit):
    noun = "import"

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._watched: set[str] = set()
        self._frontends: list[type[Frontend]] = []

    def _begin(self, item: pytest.Item) -> None:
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
            seeks_doubts=True,
        )
        if base := test.options.base:
            self._compare(
                test,
                replace(case, call_importer=lambda: importer_of(frontend)(*args, **kwargs)),
                base,
            )
            return importer(*args, **kwargs)
        try:
            module = importer(*args, **kwargs)
        except Exception as error:
            self._leave(test, f"the importer raised {type(error).__name__}")
            raise
        case = replace(
            case, imported=module.clone() if isinstance(module, tvm.IRModule) else module
        )
        if case.options.get("default_image_layout", "NCHW") != "NCHW":
            self._leave(test, "default_image_layout changes what it means")
        else:
            self._judge(test, lambda: evaluate_import(case, test.options.settings))
        return module

    def _compare(self, test: PendingTest, case: Case, base: Base) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                pair = compare_import(case, test.options.settings, base)
        except (SourceError, Unavailable) as error:
            self._leave(test, str(error).partition("\n")[0])
            return
        name = f"import{self._calls}"
        record = CheckRecord(test.item.nodeid, "", "", name, is_audit=True)
        if broken := record_effect(test, record, {None: pair}, test.identity.path(name).stem):
            self._broken.append(broken)
