"""The program that is the base: it loads the base's TVM, and runs each test that it is asked for.

Questions come on stdin and answers go to stdout, as pickles. This process removes the
folder with the base's files when the change's process ends, however that ends.
"""

from __future__ import annotations

import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import Misfit, PluginError, UsageError
from pytest_tvmir.core.failure import Death
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.extras.against.flags import BASE_PLUGIN
from pytest_tvmir.extras.against.observing import (
    as_the_test_expects,
    joined_trace,
    observation_of,
    screen,
    with_lowering,
    written_tests,
)
from pytest_tvmir.extras.against.patch import Base
from pytest_tvmir.extras.against.protocol import Answer, Question, Start, Task, audit_key
from pytest_tvmir.extras.against.survey import by_test, cases_of, flattened
from pytest_tvmir.extras.against.tracing import Tracer
from pytest_tvmir.extras.against.witness import passes_here
from pytest_tvmir.extras.callers import is_inside_raises
from pytest_tvmir.extras.sweep.items import EDITED_OPERATORS, SweepItem
from pytest_tvmir.extras.sweep.variants import Variants
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.checkout import Repository
from pytest_tvmir.ir.overlay import PACKAGE_FOLDER, Overlay
from pytest_tvmir.report.records import CheckRecord
from pytest_tvmir.snapshot.options import OPTIONS
from pytest_tvmir.snapshot.pending import COMPARISON, Evaluate, PendingTest


class _Channel:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._messages = scratch, queue.SimpleQueue[Any]()
        self._questions, self._answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # What the tests print must not get among the answers.
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        return self._messages.get()

    def send(self, answer: Answer) -> None:
        try:
            pickle.dump(answer, self._answers)
            self._answers.flush()
        except BrokenPipeError:
            self.end()

    def end(self) -> NoReturn:
        """Skip pytest's end of the session, which would overwrite the change's reports."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)

    def _listen(self) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(self._questions))
        self.end()


class _Server:
    """A pytest plugin, which replaces the loop over the tests. It is also the run's Comparison."""

    __name__ = BASE_PLUGIN

    def __init__(self, channel: _Channel, start: Start, tracer: Tracer) -> None:
        self._channel, self._start, self._tracer = channel, start, tracer
        self._question, self._answer = Question(""), Answer()
        self._items: dict[str, pytest.Item] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.tvm_sweep = list(self._start.sweeps)
        config.stash[EDITED_OPERATORS] = self._start.edited_operators
        config.option.usepdb = config.option.trace = False
        if not self._start.collects_files:
            config.args = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        session.config.stash[COMPARISON] = self
        while True:
            if self._question.task is Task.RUN_A_TEST:
                is_right = passes_here(
                    self._question.source, session.config.stash[OPTIONS].settings
                )
                self._answer.failure = None if is_right else "the test fails on the base"
            elif item := self._items.get(self._question.test):
                self._tracer.by_line = set(self._question.lines_in)
                with self._tracer.tracing():
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
                    self._answer.trace |= self._tracer.take()
            else:
                self._answer.failure = "the base cannot collect the test"
            self._channel.send(self._answer)
            self._question, self._answer = self._channel.receive(), Answer()

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            error = call.excinfo.value
            if isinstance(error, Misfit | PluginError):
                self._answer.error = _complaint(error)
            cause = str(error).partition("\n")[0]
            self._answer.failure = f"on the base, the test raised {call.excinfo.typename}: {cause}"

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        from pytest_tvmir.evaluate import evaluate

        case = case if is_inside_raises() else _undiagnosed(case)
        outcome = self._observe(name or "", case, test.options.settings, evaluate)
        return as_the_test_expects(test, outcome)

    def of_a_call(
        self,
        test: PendingTest,
        record: CheckRecord,
        case: Case,
        settings: Settings,
        evaluate: Evaluate,
    ) -> None:
        self._observe(audit_key(record), _undiagnosed(case), settings, evaluate)

    def of_an_operator(self, test: PendingTest, record: CheckRecord, settings: Settings) -> None:
        from pytest_tvmir.evaluate import evaluate

        if self._question.task is Task.SURVEY:
            self._survey(settings)
            return
        assert isinstance(test.item, SweepItem)
        for label, case in test.item.cases(self._question.keys).items():
            self._observe(label, _undiagnosed(case), settings, evaluate)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        from pytest_tvmir.evaluate import evaluate

        question, answer = self._question, self._answer
        # An option that only the change's importer has cannot be varied here.
        asked = filter(variants.exists, question.variants)
        cases = {each.label: test.automatic(variants.case(each), each.label) for each in asked}
        if question.task is Task.SCREEN:
            screened = screen(cases, settings, question.lowering, self._tracer)
            answer.observations = {label: each.observation for label, each in screened.items()}
            answer.trace = joined_trace(screened.values())
            return
        for label, case in cases.items():
            self._observe(label, _undiagnosed(case), settings, evaluate)

    def _survey(self, settings: Settings) -> None:
        items = map(self._items.get, self._question.keys)
        cases = cases_of(
            (item for item in items if isinstance(item, SweepItem)), self._question.is_deep
        )
        screened = by_test(
            screen(flattened(cases), settings, self._question.lowering, self._tracer)
        )
        for test in cases:
            observations = {label: each.observation for label, each in screened[test].items()}
            self._answer.surveyed[test] = Answer(
                observations, joined_trace(screened[test].values())
            )

    def _observe(self, key: str, case: Case, settings: Settings, evaluate: Evaluate) -> Outcome:
        question = self._question
        if key in question.keys or not question.keys:
            settings = with_lowering(settings, question.lowering, question.on_a_gpu)
            if question.extent:
                self._answer.sources = written_tests(
                    case, settings, evaluate, question.extent, question.right_on
                )
        outcome = evaluate(case, settings)
        self._answer.observations[key] = observation_of(outcome, settings.lowering)
        # A timeout or a kill may be due to a busy machine.
        causes = (failure.cause for failure in outcome.status.failures)
        if any(isinstance(c, Death) and c.exit_code in (None, -signal.SIGKILL) for c in causes):
            self._answer.may_be_cached = False
        return outcome


def _complaint(error: Exception) -> str:
    trouble = "does not fit the installed TVM" if isinstance(error, Misfit) else "cannot be used"
    return f"{trouble}: {error}"


def _undiagnosed(case: Case) -> Case:
    return replace(case, is_expected=lambda failure: True)


def _overlay_of(base: Base, scratch: Path) -> Overlay:
    if base.commit is None:
        return Overlay(base.folder, base.built)
    extracted = Overlay(scratch / PACKAGE_FOLDER, base.built)
    Repository(base.folder).extract(base.commit, extracted.folder.relative_to(scratch), scratch)
    if base.built and (base.built / "include").is_dir():  # TVM compiles C code with its headers.
        (extracted.package / "include").symlink_to(base.built / "include")
    return extracted


def _serve(channel: _Channel, scratch: Path) -> None:
    start: Start = channel.receive()
    try:
        overlay.install(base := _overlay_of(start.base, scratch))
        tracer = Tracer([base.package, *filter(None, [overlay.installed_package()])])
        at_import = tracer.load_tvm()
    except UsageError as error:
        channel.send(Answer(error=_complaint(error).replace(f"{scratch}{os.sep}", "")))
        return
    channel.send(Answer(trace=at_import))
    # With the change's cache, --cache-clear would delete it, and --lf would choose other tests.
    own = [f"--basetemp={scratch / 'tmp'}", f"--override-ini=cache_dir={scratch / 'cache'}"]
    quiet = "-Wignore::pytest.PytestAssertRewriteWarning"
    pytest.main([*start.arguments, *own, quiet], [_Server(channel, start, tracer)])


def main() -> None:
    scratch = Path(sys.argv[1])
    channel = _Channel(scratch)
    signal.signal(signal.SIGTERM, lambda number, frame: channel.end())
    try:
        _serve(channel, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
