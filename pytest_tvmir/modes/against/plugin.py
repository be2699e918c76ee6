"""Set up a run under --tvm-against, and say at its start and its end what was compared."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.check.running.quiet import one_collection, tamed_warnings
from pytest_tvmir.core.decision import State, Update
from pytest_tvmir.core.errors import Classified, UsageError
from pytest_tvmir.core.records import Compared, RunRecord
from pytest_tvmir.ir import overlay
from pytest_tvmir.modes.against.base import BaseSide
from pytest_tvmir.modes.against.cache import Cache
from pytest_tvmir.modes.against.comparing import Comparer
from pytest_tvmir.modes.against.nearness import Nearness
from pytest_tvmir.modes.against.patch import checkout_around, find_patch
from pytest_tvmir.modes.against.protocol import Start
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.tracing import Tracer
from pytest_tvmir.reporting.against import opening_lines
from pytest_tvmir.session.lifecycle import existing_test
from pytest_tvmir.session.options import OPTIONS, overlay_flag
from pytest_tvmir.session.run_end import AMENDMENTS, OBJECTIONS

__tracebackhide__ = True


class Against:
    def __init__(self, config: pytest.Config, argument: str) -> None:
        self._config, here = config, config.invocation_params.dir
        named = overlay_flag(config)
        around = None if named else checkout_around(here)
        self._is_in_a_checkout = around is not None
        self._patch = patch = find_patch(argument, named.checkout if named else around, here)
        self._reach = Reach(patch)
        self._failed: list[str] = []
        # The base gets the environment as it is before the change's Python is put in place.
        self._environment = {k: v for k, v in os.environ.items() if "PYTEST_XDIST" not in k}
        self._environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        if patch.change:
            overlay.install(patch.change)
        packages = [patch.package, *filter(None, [overlay.installed_package()])]
        self._tracer = Tracer(packages, by_line=self._reach.new_functions)
        with tamed_warnings(), one_collection():
            import torch  # noqa: F401  # It is not TVM's, and would be slow to trace.

            with self._tracer.tracing():
                load_tvm()
                self._at_import = self._tracer.take()

    def start(self) -> None:
        config, patch, options = self._config, self._patch, self._config.stash[OPTIONS]
        if options.update is not Update.NONE or config.getoption("tvm_prune"):
            raise UsageError(
                "it uses no snapshots, so --snapshot-update and --tvm-prune have no use"
            )
        has_paths = config.args_source is pytest.Config.ArgsSource.ARGS
        audits = config.getoption("tvm_audit") or config.getoption("tvm_audit_passes")
        self._only_sweeps = self._is_in_a_checkout and not (has_paths or audits)
        if self._only_sweeps:
            config.args = []
            config.option.tvm_sweep = config.getoption("tvm_sweep") or _with_variants(
                self._reach.sweeps()
            )
        self._base = self._base_side()
        config.add_cleanup(self._base.stop)
        if not (self._reach.changes_nothing and self._only_sweeps):
            _ = self._base.calls_at_import  # A base that does not fit is one error, and not many.
        nearness = Nearness(self._reach, self._base, self._origin_sweeps())
        self._comparer = Comparer(patch, self._reach, self._base, self._tracer, nearness)
        options.comparison = self._comparer
        config.pluginmanager.register(self, "tvmir-against")
        config.stash.setdefault(AMENDMENTS, []).append(self._with_the_patch)
        config.stash.setdefault(OBJECTIONS, []).append(self._objections)

    def _origin_sweeps(self) -> list[str]:
        """Name the plain sweeps whose cases are varied. The base runs them to see their reach."""
        chosen = self._config.getoption("tvm_sweep")
        return [sweep for sweep in self._reach.sweeps() if _variants_of(sweep) in chosen]

    def _base_side(self) -> BaseSide:
        config, base = self._config, self._patch.base
        has_xdist = config.pluginmanager.has_plugin("xdist")
        start = Start(
            str(base.folder),
            base.commit,
            str(base.built) if base.built else None,
            lowers=not self._patch.is_in_frontends,
            arguments=[*map(str, config.invocation_params.args), *["-n0"] * has_xdist],
            sweeps=[*config.getoption("tvm_sweep"), *self._origin_sweeps()],
            collects_files=not self._only_sweeps,
        )
        cache = Cache(_cache_folder(config), base, start.lowers)
        if not hasattr(config, "workerinput"):
            cache.forget_old_bases()
        return BaseSide(base.name, start, self._environment, config.invocation_params.dir, cache)

    @pytest.hookimpl(trylast=True)  # Unlike a report header, this shows under -q too.
    def pytest_sessionstart(self) -> None:
        config = self._config
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal and not hasattr(config, "workerinput"):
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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        with self._tracer.tracing():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """A test goes on after a wrong check, and may then trip over the Result."""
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

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed:
            self._failed.append(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    def _compared(self) -> Compared:
        patch = self._patch
        return Compared(patch.base.name, patch.change_name, patch.files, patch.has_other_libraries)

    def _with_the_patch(self, run: RunRecord) -> RunRecord:
        reached = {label for check in run.checks for label in check.reached}
        reached.update(self._reach.reached(self._at_import, (), differs=False))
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
        return replace(run, against=compared, versions=self._config.stash[OPTIONS].versions)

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
    return list(dict.fromkeys([*sweeps, *map(_variants_of, sweeps)]))


def _cache_folder(config: pytest.Config) -> Path | None:
    cache = getattr(config, "cache", None)
    try:
        return cache.mkdir("tvmir-against") if cache else None
    except OSError:
        return None
