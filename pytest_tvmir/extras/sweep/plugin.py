"""Add one pytest item for each operator of the suites that --tvm-sweep names."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import pytest

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import CheckError, UsageError
from pytest_tvmir.extras.sweep.items import (
    EDITED_OPERATORS,
    GENERATED_SWEEPS,
    SuiteSample,
    SweepItem,
    sweep_id,
)
from pytest_tvmir.extras.sweep.variants import Variant, Variants
from pytest_tvmir.report.words import one_line
from pytest_tvmir.snapshot.files import SWEEPS
from pytest_tvmir.snapshot.lifecycle import pending_test
from pytest_tvmir.snapshot.options import OPTIONS, blaming

# Against a base, only programs whose IR differs are built, so this many times more are tried.
_DEEPER = 5


class Sweeps:
    def __init__(self, suites: list[str], named: Mapping[str, list[str]]) -> None:
        """Take the suites, and the ids on the command line, each with its labels of variants."""
        self._suites = list(dict.fromkeys(suites))
        self._named = named

    def pytest_sessionstart(self) -> None:
        for suite in self._suites:
            load_suite(suite)

    # This must run before -k and other plugins choose among the items.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        for name in map(sweep_id, self._suites):
            tests = list(session.genitems(Suite.from_parent(session, name=name, nodeid=name)))
            items += self._named_among(tests, name) or tests

    def _named_among(self, tests: list[pytest.Item], sweep: str) -> list[pytest.Item]:
        """Return those of a sweep's tests whose ids are on the command line."""
        by_id = {test.nodeid: test for test in tests}
        named: list[pytest.Item] = []
        for nodeid, labels in self._named.items():
            if not nodeid.startswith(f"{sweep}::"):
                continue
            test = by_id.get(nodeid)
            if not isinstance(test, Operator):
                near = get_close_matches(nodeid, by_id, 1)
                hint = f". Did you mean {near[0]}?" if near else ""
                raise pytest.UsageError(f"not found: {nodeid}{hint}")
            test.requested = list(map(Variant.labelled, labels))
            named.append(test)
        return named


class Suite(pytest.Collector):
    operators: dict[str, Any]

    @property
    def snapshot_folder(self) -> tuple[str, str]:
        return SWEEPS, self.name.removeprefix("sweep-")

    def collect(self) -> Iterator[pytest.Item]:
        suite = self.snapshot_folder[1]
        with warnings.catch_warnings(), blaming("--tvm-sweep"):
            warnings.simplefilter("ignore")
            operators = load_suite(suite).operators(suite)
            edited = self.config.stash.get(EDITED_OPERATORS, None)
            if edited and suite.endswith("-variants"):
                operators = operators | load_suite(suite).from_schemas(edited, operators)
        self.operators = dict(sorted(operators.items()))
        for name, operator in self.operators.items():
            yield Operator.from_parent(self, name=name, suite=suite, operator=operator)


class Operator(SweepItem):
    def __init__(self, *, suite: str, operator: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.suite = suite
        self._operator = operator
        self.snapshot_folder = SWEEPS, suite
        self.selecting_arguments = f"--tvm-sweep={suite}", "-k", self.name
        if isinstance(operator, Variants):
            self.variants = operator
            # `-k` then finds the variants by the names of their origins too.
            self.extra_keyword_matches.update(name for _, name in operator.plain_tests if name)
        if suite not in GENERATED_SWEEPS:
            self.extra_keyword_matches.update(load_suite(suite).keywords(operator))

    @property
    def _most(self) -> int:
        return int(self.config.getoption("tvm_sweep_samples"))

    def cases(
        self, labels: Collection[str] | None = None, is_deep: bool = False
    ) -> dict[str, Case]:
        from pytest_tvmir.extras.sweep.operators import labelled
        from pytest_tvmir.snapshot.pending import PendingTest
        from pytest_tvmir.tensors.portable import seeded

        test = PendingTest(self)
        with seeded(test.seed("setup")), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if labels is None and self.suite in GENERATED_SWEEPS:
                if is_deep:
                    labels = self._operator.labels(self._most * _DEEPER)
                else:
                    labels = self._operator.few(self._most)
            return labelled(test, self._samples(labels))

    def plain_neighbours(self, sweeps: Collection[str]) -> list[str]:
        assert isinstance(self.parent, Suite)
        if self.variants is None:
            return [sweep_id(self.suite, name) for name in self.parent.operators]
        ids = []
        for variants in self.parent.operators.values():
            for sweep, name in variants.plain_tests:
                if name and sweep in sweeps:
                    ids.append(sweep_id(sweep, name))
        return sorted(ids)

    def _samples(self, labels: Collection[str] | None = None) -> list[SuiteSample]:
        if self.variants:
            variants = filter(self.variants.exists, map(Variant.labelled, labels or ()))
            return [SuiteSample(each.label, self.variants.case(each)) for each in variants]
        if self.suite in GENERATED_SWEEPS:
            if labels is None:
                labels = self._operator.labels(self._most)
            return list(self._operator.samples(labels))
        is_probing = self.config.stash[OPTIONS].settings.probe is not None
        samples = load_suite(self.suite).samples_of(self._operator, self._most, is_probing)
        return [each for each in samples if labels is None or one_line(each.label) in labels]

    def runtest(self) -> None:
        from pytest_tvmir.extras.sweep.operators import check_operator, check_variants, show_samples

        test = pending_test(self)
        test.require_targets()
        if self.variants:
            self.variants.is_searched = bool(test.comparison or self.requested)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The suite's own operators warn by the hundred.
            if self.requested and not test.comparison:
                labels = [each.label for each in self.requested]
                show_samples(test, self.suite, labels, self._samples(labels))
            elif self.variants:
                check_variants(test, self.suite, self.variants, self._most)
            else:
                check_operator(test, self.suite, self._samples)

    def teardown(self) -> None:
        if self.variants:
            self.variants.forget()

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        if isinstance(excinfo.value, CheckError | UsageError):
            return f"{type(excinfo.value).__name__}: {excinfo.value}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.suite} sweep: {self.name}"


def load_suite(name: str) -> ModuleType:
    """Import the module that has the operators of a sweep."""
    extra, _, kind = name.partition("-")
    module = f"{extra}_{kind}" if kind == "variants" else extra
    if name in GENERATED_SWEEPS:
        module = f"generated.{name}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return importlib.import_module(f"pytest_tvmir.extras.sweep.{module}")
    except ModuleNotFoundError as error:
        raise pytest.UsageError(
            f"--tvm-sweep={name} needs {error.name}: install the extra [{extra}]"
        ) from None
