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
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import Misfit, PluginError, UsageError
from pytest_tvmir.core.failure import Death, Reason
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.extras.against.flags import BASE_PLUGIN
from pytest_tvmir.extras.against.observing import (
    Screened,
    as_the_test_expects,
    joined_trace,
    observation_of,
    screen,
    with_lowering,
    written_tests,
)
from pytest_tvmir.extras.against.patch import Base
from pytest_tvmir.extras.against.protocol import Answer, Question, Start, Task, audit_key
from pytest_tvmir.extras.against.survey import cases_of, screen_tests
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


def main() -> None:
    scratch = Path(sys.argv[1])
    channel = _Channel(scratch)
    signal.signal(signal.SIGTERM, lambda number, frame: channel.end())
    try:
        _serve(channel, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _serve(channel: _Channel, scratch: Path) -> None:
    start: Start = channel.receive()
    try:
        base = _overlay_of(start.base, scratch)
        overlay.install(base)
        tracer = Tracer(base.package)
        at_import = tracer.load_tvm()
    except UsageError as error:
        channel.send(Answer(error=_complaint(error).replace(f"{scratch}{os.sep}", "")))
        return
    channel.send(Answer(trace=at_import))
    # With the change's cache, --cache-clear would delete it, and --lf would choose other tests.
    own = [f"--basetemp={scratch / 'tmp'}", f"--override-ini=cache_dir={scratch / 'cache'}"]
    quiet = "-Wignore::pytest.PytestAssertRewriteWarning"
    pytest.main([*start.arguments, *own, quiet], [_Server(channel, start, tracer)])


class _Channel:
    """The pipes to the change's process. A thread listens, so that their end shows at once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._messages = queue.SimpleQueue[Any]()
        self._questions = os.fdopen(os.dup(0), "rb")
        self._answers = os.fdopen(os.dup(1), "wb")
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
        self._channel = channel
        self._start = start
        self._tracer = tracer
        self._question = Question("")  # The answer to this one says that the tests are collected.
        self._answer = Answer()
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
                if not passes_here(self._question.source, session.config.stash[OPTIONS].settings):
                    self._answer.failure = "the test fails on the base"
            elif item := self._items.get(self._question.test):
                self._tracer.by_line = set(self._question.lines_in)
                with self._tracer.tracing():
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
                    self._answer.trace |= self._tracer.take()
            else:
                self._answer.failure = "the base cannot collect the test"
            self._channel.send(self._answer)
            self._question = self._channel.receive()
            self._answer = Answer()

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            error = call.excinfo.value
            if isinstance(error, Misfit | PluginError):
                self._answer.error = _complaint(error)
            cause = str(error).partition("\n")[0]
            self._answer.failure = f"on the base, the test raised {call.excinfo.typename}: {cause}"

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        from pytest_tvmir.evaluate import evaluate

        if not is_inside_raises():
            case = _undiagnosed(case)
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
        if self._question.task is Task.SURVEY:
            self._survey(settings)
        else:
            assert isinstance(test.item, SweepItem)
            self._observe_each(test.item.cases(self._question.keys), settings)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        # An option that only the change's importer has cannot be varied here.
        asked = filter(variants.exists, self._question.variants)
        cases = {each.label: test.automatic(variants.case(each), each.label) for each in asked}
        if self._question.task is Task.SCREEN:
            screened = screen(cases, settings, self._question.lowering, self._tracer)
            self._answer = _with_screened(self._answer, screened)
        else:
            self._observe_each(cases, settings)

    def _survey(self, settings: Settings) -> None:
        question = self._question
        items = map(self._items.get, question.keys)
        cases = cases_of((item for item in items if isinstance(item, SweepItem)), question.is_deep)
        for test, screened in screen_tests(
            cases, settings, question.lowering, self._tracer
        ).items():
            self._answer.surveyed[test] = _with_screened(Answer(), screened)

    def _observe_each(self, cases: Mapping[str, Case], settings: Settings) -> None:
        from pytest_tvmir.evaluate import evaluate

        for label, case in cases.items():
            self._observe(label, _undiagnosed(case), settings, evaluate)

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
        died = any(isinstance(c, Death) and c.exit_code in (None, -signal.SIGKILL) for c in causes)
        if died or outcome.status.reason is Reason.TOO_LARGE:
            self._answer.may_be_cached = False
        return outcome


def _overlay_of(base: Base, scratch: Path) -> Overlay:
    if base.commit is None:
        return Overlay(base.folder, base.built)
    extracted = Overlay(scratch / PACKAGE_FOLDER, base.built)
    Repository(base.folder).extract(base.commit, extracted.folder.relative_to(scratch), scratch)
    if base.built and (base.built / "include").is_dir():  # TVM compiles C code with its headers.
        (extracted.package / "include").symlink_to(base.built / "include")
    return extracted


def _complaint(error: Exception) -> str:
    trouble = "does not fit the installed TVM" if isinstance(error, Misfit) else "cannot be used"
    return f"{trouble}: {error}"


def _with_screened(answer: Answer, screened: Mapping[str, Screened]) -> Answer:
    observations = {label: each.observation for label, each in screened.items()}
    return replace(answer, observations=observations, trace=joined_trace(screened.values()))


def _undiagnosed(case: Case) -> Case:
    """Mark every failure as expected, so that no time goes into explaining it."""
    return replace(case, is_expected=lambda failure: True)
