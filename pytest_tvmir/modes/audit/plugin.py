"""Watch tests' calls to TVM's importers, and fail a test whose module computes something else."""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_tvmir.check import evaluate
from pytest_tvmir.check.quiet import no_trace_log
from pytest_tvmir.core.records import CheckRecord, Failure, Outcome
from pytest_tvmir.modes.audit.imports import audit
from pytest_tvmir.modes.audit.watching import watch
from pytest_tvmir.reporting.failure import message
from pytest_tvmir.session.lifecycle import open_ledger
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.session.pending import Entry
from pytest_tvmir.session.repro_files import with_saved_repro
from pytest_tvmir.session.verdicts import described
from pytest_tvmir.tensors.seeding import seeded

__tracebackhide__ = True

# The importer's package, its name, and how many of its parameters are not options.
_IMPORTERS = {
    "export": ("torch", "from_exported_program", 1),
    "fx": ("torch", "from_fx", 2),
    "onnx": ("onnx", "from_onnx", 1),
}


class Audit:
    def __init__(self, config: pytest.Config) -> None:
        self._options = config.stash[OPTIONS]
        self._item: pytest.Item | None = None
        self._failures: list[Failure] = []
        self._calls = 0
        for frontend, (package, name, _) in _IMPORTERS.items():
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    importer = getattr(
                        importlib.import_module(f"tvm.relax.frontend.{package}"), name
                    )
            except ImportError:  # Then no test can call it either.
                continue
            config.add_cleanup(watch(importer, functools.partial(self._on_call, frontend)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._failures, self._calls = item, [], 0

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        finally:
            self._item = None
        if self._failures:
            ledger = open_ledger(item, seeds=False)
            bugs = [next((b for b in ledger.bugs if b.explains(f)), None) for f in self._failures]
            if all(bugs) and bugs[0]:
                pytest.xfail(f"known bug: {bugs[0].description}")
            raise self._failures[0].error(message(self._failures))

    def _on_call(self, frontend: str, importer: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        item = self._item
        if item is None or evaluate.is_under_way():
            return importer(*args, **kwargs)
        self._calls += 1
        try:
            module = importer(*args, **kwargs)
        except Exception as error:
            self._record(item, f"the importer raised {type(error).__name__}")
            raise
        given = inspect.signature(importer).bind(*args, **kwargs).arguments
        options = dict(list(given.items())[_IMPORTERS[frontend][2] :])
        with warnings.catch_warnings(), no_trace_log(), seeded(item.name):
            warnings.simplefilter("ignore")
            try:
                model = next(iter(given.values()))
                verdict = audit(frontend, model, options, module, self._options.settings)
            except Exception as error:  # The audit must never be what breaks a test.
                verdict = str(error).partition("\n")[0] or type(error).__name__
        self._record(item, verdict)
        return module

    def _record(self, item: pytest.Item, verdict: Outcome | str) -> None:
        ledger = open_ledger(item, seeds=False)
        record = CheckRecord(item.nodeid, "", "not judged", is_audit=True)
        if isinstance(verdict, str):
            ledger.entries.append(Entry(record.but(reason=verdict)))
            return
        stem = ledger.identity.path(f"import{self._calls}").stem
        failures = [
            with_saved_repro(failure, ledger, stem).with_details(
                f"in import {self._calls} of the test"
            )
            for failure in verdict.failures
        ]
        self._failures += failures
        record = record.but(verdict="failed" if failures else "passed", notes=verdict.notes)
        ledger.entries.append(Entry(described(record, verdict, failures)))
