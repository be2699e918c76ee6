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

_DEEPER = 5  # Against a base, only the programs whose IR differs are built.


def load_suite(name: str) -> ModuleType:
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
        self.suite, self._operator = suite, operator
        self.snapshot_folder = SWEEPS, suite
        self.selecting_arguments = f"--tvm-sweep={suite}", "-k", self.name
        if isinstance(operator, Variants):
            self.variants = operator
            # `-k` then finds the variants by the names of their origins too.
            self.extra_keyword_matches.update(name for _, name in operator.plain_tests if name)
        if suite not in GENERATED_SWEEPS:
            self.extra_keyword_matches.update(load_suite(suite).keywords(operator))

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
                generator, most = self._operator, self.config.getoption("tvm_sweep_samples")
                labels = generator.labels(most * _DEEPER) if is_deep else generator.few(most)
            return labelled(test, self._samples(labels))

    def plain_neighbours(self, sweeps: Collection[str]) -> list[str]:
        assert isinstance(self.parent, Suite)
        if self.variants is None:
            return [sweep_id(self.suite, name) for name in self.parent.operators]
        tests = (test for each in self.parent.operators.values() for test in each.plain_tests)
        return sorted(sweep_id(sweep, name) for sweep, name in tests if name and sweep in sweeps)

    def _samples(self, labels: Collection[str] | None = None) -> list[SuiteSample]:
        options, most = self.config.stash[OPTIONS], self.config.getoption("tvm_sweep_samples")
        if self.variants:
            variants = filter(self.variants.exists, map(Variant.labelled, labels or ()))
            return [SuiteSample(each.label, self.variants.case(each)) for each in variants]
        if self.suite in GENERATED_SWEEPS:
            return list(
                self._operator.samples(self._operator.labels(most) if labels is None else labels)
            )
        is_probing = options.settings.probe is not None
        samples = load_suite(self.suite).samples_of(self._operator, most, is_probing)
        return [each for each in samples if labels is None or one_line(each.label) in labels]

    def runtest(self) -> None:
        from pytest_tvmir.extras.sweep.operators import check_operator, check_variants, show_samples

        test, most = pending_test(self), self.config.getoption("tvm_sweep_samples")
        test.require_targets()
        if self.variants:
            self.variants.is_searched = bool(test.comparison or self.requested)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The suite's own operators warn by the hundred.
            if self.requested and not test.comparison:
                labels = [each.label for each in self.requested]
                show_samples(test, self.suite, labels, self._samples(labels))
            elif self.variants:
                check_variants(test, self.suite, self.variants, most)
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


class Sweeps:
    def __init__(self, suites: list[str], named: Mapping[str, list[str]]) -> None:
        """`named` has the ids that the command line gives, each with the labels of variants."""
        self._suites, self._named = list(dict.fromkeys(suites)), named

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
        by_id, named = {test.nodeid: test for test in tests}, list[pytest.Item]()
        for nodeid, labels in self._named.items():
            if not nodeid.startswith(f"{sweep}::"):
                continue
            test = by_id.get(nodeid)
            if not isinstance(test, Operator):
                near = "".join(f". Did you mean {n}?" for n in get_close_matches(nodeid, by_id, 1))
                raise pytest.UsageError(f"not found: {nodeid}{near}")
            test.requested = list(map(Variant.labelled, labels))
            named.append(test)
        return named
