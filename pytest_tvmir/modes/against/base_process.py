"""The program that is the base: it loads the base's TVM, and runs each test that it is asked for.

Questions come on stdin and answers go to stdout, one line of JSON each. This process removes the
folder with the base's files when the change's process ends, however that ends.
"""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.check.running.quiet import one_collection, tamed_warnings
from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.errors import Misfit, PluginError, UsageError
from pytest_tvmir.core.failure import Death
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.records import CheckRecord
from pytest_tvmir.core.variants import Variants
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.overlay import PACKAGE_FOLDER, Overlay
from pytest_tvmir.modes.against.flags import BASE_PLUGIN
from pytest_tvmir.modes.against.git import Repository
from pytest_tvmir.modes.against.observing import (
    as_the_test_expects,
    observation_of,
    with_lowering,
    written_test,
)
from pytest_tvmir.modes.against.protocol import Answer, Question, Start, Task, audit_key
from pytest_tvmir.modes.against.screening import Screener
from pytest_tvmir.modes.against.tracing import Tracer
from pytest_tvmir.modes.against.witness import passes_here
from pytest_tvmir.session.callers import is_inside_raises
from pytest_tvmir.session.comparison import Evaluate
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.session.pending import PendingTest


class _Channel:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._messages = scratch, queue.SimpleQueue[Any]()
        self._questions, self._answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # What the tests print must not get among the answers.
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        return self._messages.get()

    def send(self, answer: Answer) -> None:
        try:
            print(json.dumps(answer.as_json()), file=self._answers, flush=True)
        except BrokenPipeError:
            self.end()

    def end(self) -> NoReturn:
        """Skip pytest's end of the session, which would overwrite the change's reports."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)

    def _listen(self) -> None:
        for line in self._questions:
            self._messages.put(json.loads(line))
        self.end()


class _Server:
    """A pytest plugin, which replaces the loop over the tests. It is also the run's Comparison."""

    __name__ = BASE_PLUGIN

    def __init__(self, channel: _Channel, start: Start, tracer: Tracer, first: Question) -> None:
        self._channel, self._start, self._tracer = channel, start, tracer
        self._question, self._answer = first, Answer()
        self._items: dict[str, pytest.Item] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.tvm_sweep = list(self._start.sweeps)
        config.option.usepdb = config.option.trace = False
        if not self._start.collects_files:
            config.args = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        session.config.stash[OPTIONS].comparison = self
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
                    self._answer.calls |= self._tracer.take().calls
            else:
                self._answer.failure = "the base cannot collect the test"
            self._channel.send(self._answer)
            self._question, self._answer = Question.from_json(self._channel.receive()), Answer()

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            error = call.excinfo.value
            if isinstance(error, Misfit | PluginError):
                self._answer.error = _complaint(error)
            cause = str(error).partition("\n")[0]
            self._answer.failure = f"on the base, the test raised {call.excinfo.typename}: {cause}"

    def of_a_check(self, test: PendingTest, name: str | None, case: Case) -> Outcome:
        from pytest_tvmir.check.evaluate import evaluate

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

    def of_an_operator(
        self,
        test: PendingTest,
        record: CheckRecord,
        cases: Callable[[], Mapping[str, Case]],
        settings: Settings,
    ) -> None:
        from pytest_tvmir.check.evaluate import evaluate

        for label, case in cases().items():
            if label in self._question.keys or not self._question.keys:
                self._observe(label, _undiagnosed(case), settings, evaluate)

    def of_variants(
        self, test: PendingTest, record: CheckRecord, variants: Variants[Any], settings: Settings
    ) -> None:
        from pytest_tvmir.check.evaluate import evaluate

        question, answer = self._question, self._answer
        # An option that only the change's importer has cannot be varied here.
        asked = list(filter(variants.exists, question.variants))
        if question.task not in (Task.SCOUT, Task.SCREEN):
            for variant in asked:
                case = test.automatic(variants.case(variant), variant.label)
                self._observe(variant.label, _undiagnosed(case), settings, evaluate)
            return
        is_scouting = question.task is Task.SCOUT
        screener = Screener(test, variants, settings, self._tracer)
        if is_scouting:
            asked = screener.valid(variants.scouts())
        answer.observations = screener.screen(asked, self._start.lowers and not is_scouting)
        answer.calls = screener.trace.calls

    def _observe(self, key: str, case: Case, settings: Settings, evaluate: Evaluate) -> Outcome:
        question = self._question
        is_asked = key in question.keys or not question.keys
        lowering = Lowering.RESULT if self._start.lowers else Lowering.NONE
        if is_asked and question.task is Task.FOLLOW:
            lowering = Lowering.EACH_PASS
        elif question.extent:
            lowering = Lowering.NONE
        settings = with_lowering(settings, lowering, is_asked and question.on_a_gpu)
        if is_asked and question.extent:
            self._answer.source = written_test(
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


def _overlay_of(start: Start, scratch: Path) -> Overlay:
    built = Path(start.built) if start.built else None
    if start.commit is None:
        return Overlay(Path(start.folder), built)
    base = Overlay(scratch / PACKAGE_FOLDER, built)
    Repository(Path(start.folder)).extract(start.commit, base.folder.relative_to(scratch), scratch)
    return base


def _serve(channel: _Channel, scratch: Path) -> None:
    start = Start(**channel.receive())
    try:
        overlay.install(base := _overlay_of(start, scratch))
        tracer = Tracer([base.package, *filter(None, [overlay.installed_package()])])
        with tamed_warnings(), one_collection():
            import torch  # noqa: F401  # It is not TVM's, and would be slow to trace.

            with tracer.tracing():
                load_tvm()
                at_import = tracer.take().calls
    except UsageError as error:
        channel.send(Answer(error=_complaint(error).replace(f"{scratch}{os.sep}", "")))
        return
    channel.send(Answer(calls=at_import))
    server = _Server(channel, start, tracer, Question.from_json(channel.receive()))
    own = [f"--basetemp={scratch / 'tmp'}", "-Wignore::pytest.PytestAssertRewriteWarning"]
    pytest.main([*start.arguments, *own], [server])


def main() -> None:
    scratch = Path(sys.argv[1])
    channel = _Channel(scratch)
    signal.signal(signal.SIGTERM, lambda number, frame: channel.end())
    try:
        _serve(channel, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
