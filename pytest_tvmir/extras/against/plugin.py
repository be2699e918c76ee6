"""Set up a run under --tvm-against, and say at its start and its end what was compared."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_tvmir.core.errors import Classified, UsageError
from pytest_tvmir.extras.against.base import BaseSide, Cache
from pytest_tvmir.extras.against.comparing import Comparer
from pytest_tvmir.extras.against.patch import find_patch, registered_passes
from pytest_tvmir.extras.against.protocol import Start
from pytest_tvmir.extras.against.reach import Reach
from pytest_tvmir.extras.against.survey import Survey
from pytest_tvmir.extras.against.tracing import Trace, Tracer
from pytest_tvmir.extras.against.witness import with_witnesses
from pytest_tvmir.extras.sweep.items import EDITED_OPERATORS, GENERATED_SWEEPS
from pytest_tvmir.ir import overlay
from pytest_tvmir.report.against import opening_lines, summary_of
from pytest_tvmir.report.records import Compared, Effect, RunRecord, State
from pytest_tvmir.snapshot.decision import Update
from pytest_tvmir.snapshot.lifecycle import existing_test
from pytest_tvmir.snapshot.options import OPTIONS, overlay_flag
from pytest_tvmir.snapshot.pending import COMPARISON, saved_witnesses
from pytest_tvmir.snapshot.run_end import AMENDMENTS, OBJECTIONS, checks_in

__tracebackhide__ = True

_NO_COVERAGE = "--cov measures nothing under --tvm-against, which traces the tests itself"


class Against:
    """The pytest plugin in the change's process. It is made early, and started once configured."""

    def __init__(self, config: pytest.Config, argument: str) -> None:
        self._config = config
        here = config.invocation_params.dir
        named = overlay_flag(config)
        around = None if named else overlay.checkout_around(here)
        self._is_in_a_checkout = around is not None
        self._patch = patch = find_patch(argument, named.checkout if named else around, here)
        self._reach = Reach(patch)
        self._failed: list[str] = []
        # The base gets the environment as it is before the change's Python is put in place.
        self._environment = {k: v for k, v in os.environ.items() if "PYTEST_XDIST" not in k}
        self._environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        if patch.change:
            overlay.install(patch.change)
        self._tracer = Tracer(patch.package, by_line=self._reach.new_functions)
        self._is_traced_by_another = sys.gettrace() is not None
        self._at_import = self._tracer.load_tvm()

    def start(self) -> None:
        config = self._config
        self._is_xdist_worker = hasattr(config, "workerinput")
        if config.stash[OPTIONS].update is not Update.NONE or config.getoption("tvm_prune"):
            raise UsageError(
                "it uses no snapshots, so --snapshot-update and --tvm-prune have no use"
            )
        has_paths = config.args_source is pytest.Config.ArgsSource.ARGS and bool(config.args)
        audits = config.getoption("tvm_audit") or config.getoption("tvm_audit_passes")
        self._only_sweeps = self._is_in_a_checkout and not (has_paths or audits)
        if self._only_sweeps:
            config.args = []
            if not config.getoption("tvm_sweep"):
                config.option.tvm_sweep = _with_variants(self._reach.sweeps())
        self._reach.add_at_import(self._at_import)
        config.stash[EDITED_OPERATORS] = self._reach.edited_operators()
        self._base = self._base_side()
        config.add_cleanup(self._base.stop)
        if not (self._reach.changes_nothing and self._only_sweeps):
            if not config.getoption("numprocesses", None) and not self._is_xdist_worker:
                self._base.launch()  # It loads while this process collects the tests.
            # A base that does not fit is one error, and not many.
            self._reach.add_at_import(self._base.at_import)
        survey = Survey(config, self._reach, self._base, self._tracer, self._origin_sweeps())
        self._comparer = Comparer(self._reach, self._base, self._tracer, survey)
        config.stash[COMPARISON] = self._comparer
        config.pluginmanager.register(self, "tvmir-against")
        config.stash.setdefault(AMENDMENTS, []).append(self._with_the_patch)
        config.stash.setdefault(OBJECTIONS, []).append(self._objections)

    def _origin_sweeps(self) -> list[str]:
        """Name the plain sweeps whose cases are varied. The base runs them to see their reach."""
        chosen = self._config.getoption("tvm_sweep")
        return [sweep for sweep in self._reach.sweeps() if _variants_of(sweep) in chosen]

    def _base_side(self) -> BaseSide:
        config = self._config
        base = self._patch.base
        arguments = list(map(str, config.invocation_params.args))
        if config.pluginmanager.has_plugin("xdist"):
            arguments.append("-n0")
        start = Start(
            base,
            arguments=arguments,
            sweeps=[*config.getoption("tvm_sweep"), *self._origin_sweeps()],
            edited_operators=config.stash[EDITED_OPERATORS],
            collects_files=bool(config.args),
        )
        cache = Cache(_cache_folder(config), base)
        if not self._is_xdist_worker:
            cache.forget_old_bases()
        return BaseSide(start, self._environment, config.invocation_params.dir, cache)

    @pytest.hookimpl(trylast=True)  # Unlike a report header, this shows under -q too.
    def pytest_sessionstart(self) -> None:
        config = self._config
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal and not self._is_xdist_worker:
            sweeps = config.getoption("tvm_sweep")
            for line in opening_lines(self._compared(), sweeps, config.get_verbosity() > 0):
                terminal.write_line(line)
        if config.pluginmanager.has_plugin("dsession"):  # Each of xdist's workers has its own.
            self._base.stop()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.Module):
            return (yield)
        with self._tracer.tracing():  # A test module may make its models as it is imported.
            report = yield
            self._comparer.while_collecting |= self._tracer.take()
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Run first the passes that a changed C++ file registers, since C++ cannot be traced."""
        if self._only_sweeps:
            suspects = registered_passes(self._patch)
            items.sort(key=lambda item: item.name.rpartition(".")[2] not in suspects)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        with self._tracer.tracing():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Excuse a test that goes on after a check that is wrong on both sides, and then trips."""
        try:
            yield
        except Classified:
            raise
        except Exception:
            if test := existing_test(item):
                test.conclude()
                is_still_wrong = any(check.record.still_wrong for check in test.checks)
                if is_still_wrong and self._comparer.failed_on_the_base(test):
                    pytest.xfail("it uses the result of a check that is wrong on both sides")
            raise

    def pytest_collectreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed:
            self._failed.append(report.nodeid)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Print each break at once, since the run may go on for minutes."""
        self.pytest_collectreport(report)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None or self._is_xdist_worker:
            return
        for check in checks_in(report):
            if check.effect == Effect.BROKEN.value:
                terminal.write("\n")
                terminal.write_line(f"found broken: {summary_of(check)}", red=True)

    def _compared(self) -> Compared:
        patch = self._patch
        is_covering = self._is_traced_by_another or self._config.getoption("cov_source", None)
        return Compared(
            patch.base.name,
            patch.change_name,
            patch.files,
            patch.has_other_libraries,
            edits=len({edit.label for edit in self._reach.edits}),
            notes=[_NO_COVERAGE] if is_covering else [],
        )

    def _with_the_patch(self, run: RunRecord) -> RunRecord:
        reached = {label for check in run.checks for label in check.reached}
        reached.update(self._reach.reached(self._at_import, Trace(), differs=False))
        unreached, lines = self._reach.gaps(reached)
        explained = {check.test for check in run.checks if check.error}
        compared = replace(
            self._compared(),
            unreached=unreached,
            unreached_lines=lines,
            unreached_deletions=self._reach.deleted_gaps(reached),
            not_compared=self._reach.not_compared(reached),
            failed_tests=sorted(set(self._failed) - explained),
        )
        checks = with_witnesses(run.checks, lambda text: saved_witnesses(text, self._config))
        versions = self._config.stash[OPTIONS].versions
        return replace(run, checks=checks, against=compared, versions=versions)

    def _objections(self, run: RunRecord) -> Iterator[str]:
        assert run.against is not None
        if run.against.not_compared:
            yield "FAILED: some changed files of TVM were not compared"
            return
        has_compared = any(c.effect and c.verdict != State.SKIPPED.value for c in run.checks)
        if not (has_compared or (self._only_sweeps and self._reach.changes_nothing)):
            yield "FAILED: --tvm-against compared nothing. Add --tvm-sweep, --tvm-audit or a test"


AGAINST = pytest.StashKey[Against]()


def _variants_of(sweep: str) -> str:
    return f"{sweep.partition('-')[0]}-variants"


def _with_variants(sweeps: list[str]) -> list[str]:
    """Add each frontend's search after its last sweep, so that a break shows early."""
    last = {_variants_of(sweep): sweep for sweep in sweeps if sweep not in GENERATED_SWEEPS}
    order = []
    for sweep in sweeps:
        order.append(sweep)
        if sweep in last.values():
            order.append(_variants_of(sweep))
    return order


def _cache_folder(config: pytest.Config) -> Path | None:
    cache = getattr(config, "cache", None)
    try:
        return cache.mkdir("tvmir-against") if cache else None
    except OSError:
        return None
