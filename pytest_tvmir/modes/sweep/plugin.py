"""Add one pytest item for each operator of the suites that --tvm-sweep names."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest

from pytest_tvmir.core.errors import CheckError, UsageError
from pytest_tvmir.core.variants import Variants
from pytest_tvmir.session.identity import GeneratedItem, sweep_id
from pytest_tvmir.session.lifecycle import pending_test
from pytest_tvmir.snapshots.paths import SWEEPS


def load_suite(name: str) -> ModuleType:
    extra, _, kind = name.partition("-")
    module = f"{extra}_{kind}" if kind == "variants" else extra
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return importlib.import_module(f"pytest_tvmir.modes.sweep.{module}")
    except ModuleNotFoundError as error:
        raise pytest.UsageError(
            f"--tvm-sweep={name} needs {error.name}: install the extra [{extra}]"
        ) from None


class Suite(pytest.Collector):
    @property
    def snapshot_folder(self) -> tuple[str, str]:
        return SWEEPS, self.name.removeprefix("sweep-")

    def collect(self) -> Iterator[pytest.Item]:
        suite = self.snapshot_folder[1]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            operators = load_suite(suite).operators(suite)
        for name in sorted(operators):
            yield Operator.from_parent(self, name=name, suite=suite, operator=operators[name])


class Operator(GeneratedItem):
    def __init__(self, *, suite: str, operator: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.suite, self._operator = suite, operator
        self.snapshot_folder = SWEEPS, suite
        self.selecting_arguments = f"--tvm-sweep={suite}", "-k", self.name
        if isinstance(operator, Variants):
            self.variants = operator
            # `-k` then finds the variants by the names of their origins too.
            self.extra_keyword_matches.update(name for _, name in operator.plain_tests)

    def runtest(self) -> None:
        from pytest_tvmir.modes.sweep.operators import check_operator, check_variants

        test, most = pending_test(self), self.config.getoption("tvm_sweep_samples")
        test.require_targets()
        is_probing = test.options.settings.probe is not None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The suite's own operators warn by the hundred.
            if self.variants:
                check_variants(test, self.suite, self.variants, most)
            else:
                samples = load_suite(self.suite).samples_of(self._operator, most, is_probing)
                check_operator(test, self.suite, lambda: list(samples))

    def teardown(self) -> None:
        if self.variants:
            self.variants.forget()

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        if isinstance(excinfo.value, CheckError | UsageError):
            return f"{type(excinfo.value).__name__}: {excinfo.value}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.suite} sweep: {self.name}"


class Sweeps:
    def __init__(self, suites: list[str]) -> None:
        self._suites = list(dict.fromkeys(suites))

    def pytest_sessionstart(self) -> None:
        for suite in self._suites:
            load_suite(suite)

    # This must run before -k and other plugins choose among the items.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        for name in map(sweep_id, self._suites):
            items += session.genitems(Suite.from_parent(session, name=name, nodeid=name))
